"""A command deletes and replaces only files that it wrote."""

from pathlib import Path

import numpy as np
import pytest

import bapps
from bapps import BappsError
from tests.formats.layouts import snapshot, write_subset


def pairs(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (2, 3, 8, 8, 3), np.uint8)
    return {"p0": pixels[0], "p1": pixels[1]}


@pytest.fixture
def neighbours(tmp_path, make_store):
    """Two datasets whose `shards` are links to one folder."""
    (tmp_path / "disk").mkdir()
    for name in "ab":
        shards = make_store(tmp_path / name, {f"jnd/val/{name}": pairs(0)}).root / "shards"
        (shards / f"jnd/val/{name}").rename(tmp_path / name / "moved")
        (tmp_path / "disk/jnd/val").mkdir(parents=True, exist_ok=True)
        (tmp_path / name / "moved").rename(tmp_path / f"disk/jnd/val/{name}")
        shards.rename(tmp_path / f"empty-{name}")
        shards.symlink_to(tmp_path / "disk")
    return tmp_path


def test_a_neighbours_shards_stay(neighbours, make_store):
    before = snapshot(neighbours / "disk")
    make_store(neighbours / "a", {})
    with pytest.raises(BappsError, match="no rows"):
        bapps.write(neighbours / "a", "jnd/val/c", [])
    assert snapshot(neighbours / "disk") == before


def test_a_neighbours_shard_of_the_same_name_is_not_replaced(neighbours, make_store):
    before = snapshot(neighbours / "disk")
    with pytest.raises(BappsError, match="this dataset did not write it"):
        make_store(neighbours / "a", {"jnd/val/b": pairs(1)})
    assert snapshot(neighbours / "disk") == before


def test_a_file_that_cannot_be_deleted_while_mapped_stops_nothing(tmp_path, monkeypatch):
    """As on Windows, when a source changes and is loaded again."""
    monkeypatch.setenv("BAPPS_CACHE", str(tmp_path / "cache"))
    write_subset(tmp_path / "source/cnn")
    first, unlink = bapps.load(tmp_path / "source"), Path.unlink
    in_use = {first.rows.root / path for path in first.rows.index.shard_paths()}

    def refuse(path, **options):
        if path in in_use:
            raise PermissionError(f"{path} is being used by another process")
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", refuse)
    write_subset(tmp_path / "other/cnn", seed=1)
    (tmp_path / "other/cnn/p0/000000.png").replace(tmp_path / "source/cnn/p0/000000.png")
    assert not bapps.load(tmp_path / "source")[0]["p0"].equal(first[0]["p0"])
