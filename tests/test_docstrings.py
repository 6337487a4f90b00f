"""Every example in a docstring runs.

An example starts in a folder of its own, with `bapps`, `distortions`, `generators`, `np` and
`torch` imported. The folder holds:

- `photos/`: six photos.
- `data/`: a dataset built from them, with 24 rows each of `2afc/train/mix`, `2afc/val/mix` and
  `jnd/val/mix`. All have scripted votes as the default label set, and the set `model:ssim`.
"""

import doctest
import importlib
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import bapps
import distortions
import generators
from bapps.evaluation import row_distances
from bapps.evaluation.labelling import soft_labels
from bapps.store.labels import HUMAN, Labels
from distortions.registry import OPERATORS, PRESETS

CHECKOUT = Path(__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(CHECKOUT).with_suffix("").parts).removesuffix(".__init__")
    for package in ("bapps", "distortions", "generators")
    for path in sorted((CHECKOUT / package).rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]
SUBSETS = ("2afc/train/mix", "2afc/val/mix", "jnd/val/mix")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    (folder / "photos").mkdir()
    for name in ("astronaut", "chelsea", "coffee", "rocket", "camera", "coins"):
        Image.fromarray(getattr(data, name)()).save(folder / f"photos/{name}.png", compress_level=1)
    tables = (f'[subsets."{name}"]\nrows = 24\ndistortion = "traditional"\n' for name in SUBSETS)
    (folder / "manifest.toml").write_text("splits = {train = 1, val = 1}\n" + "".join(tables))
    store = bapps.build(
        folder / "manifest.toml", folder / "data", photos=folder / "photos", workers=1
    )
    for subset in SUBSETS:
        dataset = bapps.load(store, subset)
        shares = soft_labels(row_distances("ssim", dataset), dataset.rows.kind)
        names = dataset.rows.table["name"]
        votes = np.random.default_rng(0).binomial(5, shares) / 5
        store.write_labels(HUMAN, subset, Labels(names, votes, np.full(24, 5), "scripted votes"))
        store.write_labels("model:ssim", subset, Labels(names, shares, np.zeros(24, int), "ssim"))
    return folder


@pytest.mark.parametrize("name", MODULES)
def test_examples_run(name, prepared, tmp_path, monkeypatch):
    module = importlib.import_module(name)
    names = {"bapps": bapps, "distortions": distortions, "generators": generators}
    found = doctest.DocTestFinder().find(module, extraglobs=names | {"np": np, "torch": torch})
    examples = [each for each in found if each.examples]
    assert examples
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for number, example in enumerate(examples):
        monkeypatch.chdir(shutil.copytree(prepared, tmp_path / str(number)))
        with patch.dict(OPERATORS), patch.dict(PRESETS):  # An example may register its own.
            assert not runner.run(example).failed
