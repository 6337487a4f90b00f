import functools

import numpy as np
import pytest
import torch

import bapps
from bapps.metrics import WeightsUnavailable
from tests.conftest import needed


def as_batch(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]


@pytest.fixture(scope="session")
def built(shared):
    """Metrics for `uint8` and for floats on [0, 1], each built once. Do not alter them."""
    from benchmarks.metrics import lpips_metric

    @functools.cache
    def build(name):
        try:
            if name == "lpips-squeeze":
                return lpips_metric("squeeze", (0, 1))
            return bapps.metric(name, value_range=(0, 1))
        except WeightsUnavailable as error:
            return needed(str(error))

    return build


@pytest.fixture(scope="session")
def known(shared):
    return lambda name: as_batch(bapps.read_photo(shared / "data" / "metric-pairs" / name))


@pytest.fixture(scope="session")
def patches(kodak):
    """Cut a batch of references from a photo, with a noisy and a shifted copy."""
    photo = as_batch(bapps.read_photo(kodak / sorted(kodak.glob("*.png"))[4].name))[0]

    def cut(count, height, width):
        stream = np.random.default_rng([count, height, width])
        corners = stream.integers(0, (510 - height, 766 - width), (count, 2))
        ref, shifted = (
            torch.stack([photo[:, y : y + height, x : x + width] for y, x in corners + shift])
            for shift in (0, 1)
        )
        noise = torch.from_numpy(stream.normal(0, 12, ref.shape))
        return ref, (ref + noise).clamp(0, 255).to(torch.uint8), shifted

    return cut
