from pathlib import Path

import numpy as np
import pytest
import torch

from bapps.metrics import Metric

ALGORITHMS = ("superres", "deblur", "color", "frameinterp")
RELEASE_2 = Path(__file__).parent / "version_2_labels"
"""Written by release 0.2.0, and never again. Of 16 triplets and 16 pairs, it labelled the first 6
and then the next 6 with l2, psnr, ssim, mini, `Lp(1)` and `gap` (as `mine`). `model:scripted` has
scripted votes on the triplets on which l2 and ssim disagree."""


def gap(x, y):
    return (x - y).abs().mean(dim=(1, 2, 3))


class Lp(Metric):
    def __init__(self, p):
        super().__init__("lp")
        self.p = p

    def distances(self, images):
        powers = [(x - images[0]).abs().pow(self.p).mean(dim=(1, 2, 3)) for x in images[1:]]
        return torch.stack(powers) ** (1 / self.p)


def greys(levels):
    return np.broadcast_to(np.uint8(levels)[:, None, None, None], (len(levels), 12, 12, 3)).copy()


def triplets(gaps0, gaps1, judge=None):
    """Flat patches, so that every distance follows from a row's two gaps in grey level."""
    columns = {"ref": np.full(len(gaps0), 100), "p0": np.add(gaps0, 100), "p1": np.add(gaps1, 100)}
    labels = {} if judge is None else {"judge": judge}
    return {**{name: greys(levels) for name, levels in columns.items()}, **labels}


@pytest.fixture(scope="session")
def flat(make_store, tmp_path_factory):
    """Test data on which a metric that grows with the gap scores 0.7, 0.5, 4 × 0.25 and mAP 5/6."""
    subsets = {
        "2afc/val/traditional": triplets([1, 9, 5, 2], [9, 1, 5, 3], [0, 0.8, 1, 0.5]),
        "2afc/val/cnn": triplets([1, 1], [2, 2], [0, 1]),
        **{f"2afc/val/{name}": triplets([3], [1], [0.25]) for name in ALGORITHMS},
        "2afc/train/mix": triplets([1, 2, 3], [3, 2, 1]),
        "jnd/val/cnn": {"p0": greys([0, 0, 0]), "p1": greys([1, 2, 3]), "same": [1, 0, 1]},
    }
    return make_store(tmp_path_factory.mktemp("flat"), subsets).root
