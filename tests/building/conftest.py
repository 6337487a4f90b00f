import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from skimage import data

from bapps.building.executors import Workers
from bapps.store.folder import Store

MANIFEST = """
size = 32
splits = { train = 2, val = 1 }

[subsets."2afc/train/traditional"]
rows = 60
distortion = "traditional"

[subsets."2afc/val/traditional"]
rows = 30
distortion = "traditional"

[subsets."jnd/val/traditional"]
rows = 20
distortion = "traditional_jnd"
"""


def write_photos(folder, numbers):
    """Different parts of real photos, as small files."""
    folder.mkdir(parents=True, exist_ok=True)
    wholes = data.astronaut(), data.coffee(), data.chelsea(), data.immunohistochemistry()
    for number in numbers:
        left, top = 140 * (number // 4 % 3), 150 * (number // 12)
        part = wholes[number % 4][top : top + 120, left : left + 140]
        Image.fromarray(part).save(folder / f"{number:02d}.png")
    return folder


def contents(root, pattern="*"):
    """Every row by id: its provenance, and its pixels by column."""
    store, found = Store(root), {}
    for subset in store.subsets(pattern):
        rows = store.rows(subset)
        every = np.arange(len(rows))
        pixels = rows.pixels(every)
        for at, row, told in zip(every, rows.ids(every), rows.provenance(every), strict=True):
            found[row] = told, {column: pixels[column][at].tobytes() for column in pixels}
    return found


def photos_by_split(root):
    splits = {}
    for row, (told, _) in contents(root).items():
        splits.setdefault(row.split("/")[1], set()).add(told["photo"])
    return splits


def manifest_of(rows, size=16, **settings):
    """A manifest with these rows, by subset, of a quick distortion."""
    subsets = {
        name: {"rows": count, "distortion": "gaussian_noise"} for name, count in rows.items()
    }
    return {"size": size, "subsets": subsets} | settings


@pytest.fixture
def in_process(monkeypatch):
    """Run a build's tasks on a thread, since starting a worker takes longer than a small build."""

    @contextlib.contextmanager
    def one_thread(_):
        with ThreadPoolExecutor(1) as thread:
            yield Workers(thread, lambda: 1)

    for module in ("run", "executors"):
        monkeypatch.setattr(f"bapps.building.{module}.local_workers", one_thread)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), range(9))


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    path = tmp_path_factory.mktemp("manifest") / "small.toml"
    path.write_text(MANIFEST)
    return path


@pytest.fixture(scope="session")
def built(tmp_path_factory, manifest, photos):
    import bapps

    return bapps.build(manifest, tmp_path_factory.mktemp("built"), photos=photos, workers=1)
