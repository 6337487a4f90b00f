"""Datasets as earlier releases wrote them. These folders are never written again."""

import shutil
from pathlib import Path

from skimage import data

import bapps
from bapps.building.checks import check_store
from bapps.store.folder import Store

VERSION_1 = Path(__file__).parent / "version_1"


def test_version_1_opens_whole():
    assert check_store(Store(VERSION_1)) == []
    triplets = bapps.load(VERSION_1, "2afc/val/mix", labels="model:l2")
    left, top, right, bottom = triplets.provenance(5)["box"]
    assert (
        triplets[5]["ref"].permute(1, 2, 0).numpy() == data.chelsea()[top:bottom, left:right]
    ).all()
    errors = [bapps.metric("l2")(triplets[:]["ref"], triplets[:][side]) for side in ("p0", "p1")]
    assert ((triplets[:]["judge"] > 0.5) == (errors[1] < errors[0])).all()


def test_version_1_regenerates(tmp_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(Path(data.__file__).with_name("chelsea.png"), tmp_path / "photos")
    again = bapps.build(VERSION_1, tmp_path / "out", photos=tmp_path / "photos", workers=1)
    assert again.index.fingerprint == Store(VERSION_1).index.fingerprint
