import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from bapps import BappsError
from bapps.formats import archive, merging
from bapps.formats.importing import cached_import
from bapps.store.folder import Store
from tests.formats.layouts import contents, snapshot, write_archive, write_subset

CNN, JND = "2afc/val/cnn", "jnd/val/cnn"


@pytest.fixture
def source(tmp_path):
    write_subset(tmp_path / "dataset" / CNN, 2)
    write_subset(tmp_path / "dataset" / JND, 2, jnd=True, votes=3)
    return tmp_path / "dataset"


def test_only_what_is_asked_for_is_imported_and_only_once(source, monkeypatch):
    before = snapshot(source)
    assert list(Store(cached_import(source, "jnd")).index.subsets) == [JND]
    assert list(Store(cached_import(source, CNN)).index.subsets) == [CNN, JND]
    monkeypatch.delattr(merging, "write_shards")
    assert len(Store(cached_import(source)).rows(JND)) == 2
    assert snapshot(source) == before
    with pytest.raises(BappsError, match="did you mean 'jnd/val/cnn'"):
        cached_import(source, "jnd/val/cn")


def test_an_archive_is_not_read_again(source, tmp_path, monkeypatch):
    packed = write_archive(tmp_path / "all.tar.gz", source)
    assert list(Store(cached_import(packed, JND)).index.subsets) == [JND]
    with monkeypatch.context() as patch:
        patch.delattr(archive, "_members")
        cached_import(packed, JND)
    write_subset(source / JND, 3, jnd=True)
    write_archive(packed, source)
    assert len(Store(cached_import(packed, JND)).rows(JND)) == 3


def test_changes_are_noticed_and_leave_nothing_stale(source, cache):
    first = contents(cached_import(source), CNN)
    label = source / CNN / "judge/000001.npy"
    times = label.stat()
    np.save(label, np.float32([0.125]))
    os.utime(label, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert contents(cached_import(source, CNN), CNN)["label"][1] == 0.125

    shutil.copyfile(source / CNN / "p1/000000.png", source / CNN / "p0/000000.png")
    np.testing.assert_array_equal(contents(cached_import(source), CNN)["p0"][0], first["p1"][0])

    shutil.rmtree(source / "jnd")
    shutil.rmtree(source / CNN / "judge")
    assert list(Store(cached_import(source)).index.subsets) == [CNN]
    assert len(list(cache.rglob("*.h5"))) == 1


def test_a_damaged_cache_is_made_again(source):
    root = cached_import(source, CNN)
    before = contents(root, CNN)
    next((root / "shards").rglob("*.h5")).write_text("?")
    np.testing.assert_equal(contents(cached_import(source, CNN), CNN), before)


def test_caches_of_removed_or_long_unused_sources_go(source, tmp_path):
    days_unused = {"removed": 2, "just removed": 0, "unused": 31, "recent": 29}
    roots = {}
    for name in days_unused:
        write_subset(tmp_path / name, 1)
        roots[name] = cached_import(tmp_path / name)
    for name, days in days_unused.items():
        os.utime(roots[name].parent / "owner", (0, time.time() - days * 86400))
        if "removed" in name:
            shutil.rmtree(tmp_path / name)
    cached_import(source, JND)
    assert all(root.exists() for root in roots.values()), "entries are looked at once an hour"
    os.utime(roots["recent"].parents[1] / "swept", (0, time.time() - 3601))
    cached_import(source, JND)
    assert [name for name, root in roots.items() if root.exists()] == ["just removed", "recent"]


def test_unguarded_scripts_that_start_together_share_one_import(source, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from bapps.loading.opening import open_store\n"
        f"print(len(open_store({str(source)!r}, '2afc').rows('2afc')))\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    running = [subprocess.Popen([sys.executable, script], **pipes) for _ in range(3)]
    outputs, notes = zip(*(process.communicate() for process in running), strict=True)
    assert outputs == ("2\n",) * 3
    assert sum(CNN in note for note in notes) == 1
