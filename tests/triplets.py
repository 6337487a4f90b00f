"""Small triplets with scripted votes, for the tests that score, label or train."""

import numpy as np
import pytest
from PIL import Image
from skimage import data

import bapps

SIZE = 32


def as_batch(patches):
    import torch

    return torch.from_numpy(patches).permute(0, 3, 1, 2)


@pytest.fixture(scope="session")
def make_triplets():
    """Patches of a photo, each side with a random blend of noise and a colour cast."""
    from bapps.photos.finding import sample_photos

    photo = bapps.read_photo(sample_photos()[0])

    def make(count, seed=0, size=SIZE):
        random = np.random.default_rng(seed)
        corners = random.integers(100, 300, size=(count, 2))
        ref = np.stack([photo[y : y + size, x : x + size] for y, x in corners])

        def distorted():
            noise, cast = random.random((2, count, 1, 1, 1))
            side = ref + 20 * noise * random.normal(size=ref.shape)
            side += 20 * cast * random.normal(size=(count, 1, 1, 3))
            return side.clip(0, 255).astype(np.uint8)

        return {"ref": ref, "p0": distorted(), "p1": distorted()}

    return make


@pytest.fixture(scope="session")
def judged(make_triplets):
    """Triplets with scripted votes, which go to the side that `metric` finds nearer."""

    def make(count, seed=0, metric=None):
        rows = make_triplets(count, seed)
        d0, d1 = (metric or bapps.metric("l2")).triplet(*map(as_batch, rows.values()))
        return rows | {"judge": (d1 < d0).float().numpy()}

    return make


@pytest.fixture(scope="session")
def small(tmp_path_factory, make_store, judged):
    """A labelled dataset that no test changes."""
    subsets = {"2afc/train/mix": judged(24), "2afc/val/mix": judged(12, seed=1)}
    return make_store(tmp_path_factory.mktemp("small"), subsets).root


def built(folder, rows, distortion, suffixes=("bmp",)):
    """Build `2afc/val/a` from six photos, each saved once for every suffix."""
    (folder / "photos").mkdir()
    for name in ("astronaut", "chelsea", "coffee", "rocket", "camera", "coins"):
        for suffix in suffixes:
            Image.fromarray(getattr(data, name)()[::2, ::2]).save(
                folder / f"photos/{name}.{suffix}"
            )
    table = f"rows = {rows}\nsize = {SIZE}\ndistortion = {distortion}"
    (folder / "manifest.toml").write_text(f'[subsets."2afc/val/a"]\n{table}')
    return bapps.build(
        folder / "manifest.toml", folder / "data", photos=folder / "photos", workers=1
    )
