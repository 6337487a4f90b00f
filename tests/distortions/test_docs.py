import re

import numpy as np
import pytest
from PIL import Image

import bapps
from distortions.registry import OPERATORS, newest, shipped_names
from docs.scripts.operator_catalogue import GALLERY, PAGE, gallery, updated

TEXT = PAGE.read_text(encoding="utf-8")
FIX = "run python -m docs.scripts.operator_catalogue"


def test_the_tables_are_current():
    assert all(
        f"| `{name}` | {OPERATORS[newest(name)].summary()} |" in TEXT for name in shipped_names()
    )
    assert updated(TEXT) == TEXT, FIX


def test_the_gallery_is_current():
    drawn, stored = (np.asarray(x.convert("L"), float) for x in (gallery(), Image.open(GALLERY)))
    assert drawn.shape == stored.shape, FIX
    assert np.abs(drawn - stored).mean() < 3, FIX


def test_the_examples_run():
    names = {"__name__": "example"}
    for code in re.findall(r"(?s)```python\n(.*?)```", TEXT):
        exec(code, names)
    assert names["distorted"].shape == names["image"].shape


@pytest.mark.parametrize(("name", "steps"), [("extended", {1, 2}), ("realesrgan", {10, 11, 12})])
def test_the_manifests_build(name, steps, tmp_path):
    built = bapps.build(name, tmp_path / "out", scale=0.005, only=f"2afc/val/{name}", workers=1)
    rows = bapps.load(built)
    lengths = {len(rows.provenance(row)["p0"]["steps"]) for row in range(len(rows))}
    assert len(lengths) > 1
    assert lengths <= steps
