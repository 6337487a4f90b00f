import gzip
import os
import tarfile
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from bapps import BappsError
from bapps.formats import archive
from bapps.formats.importing import import_dataset
from bapps.store.folder import Store
from tests.formats.layouts import contents, snapshot, write_archive, write_subset

CNN = "2afc/val/cnn"


@pytest.fixture
def packed(tmp_path):
    write_subset(tmp_path / "tree/val/cnn")
    return write_archive(tmp_path / "twoafc_val.tar.gz", tmp_path / "tree")


def test_shuffled_archives_give_the_same_dataset_as_their_folders(tmp_path, packed):
    write_subset(tmp_path / "more/jnd/val/cnn", jnd=True, votes=3)
    (tmp_path / "downloads").mkdir()
    packed.rename(tmp_path / "downloads" / packed.name)
    write_archive(tmp_path / "downloads/jnd.tar.gz", tmp_path / "more")
    import_dataset([tmp_path / "tree", tmp_path / "more"], tmp_path / "unpacked")
    assert list(import_dataset(tmp_path / "downloads", tmp_path / "out").outcomes) == [
        CNN,
        "jnd/val/cnn",
    ]
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "unpacked")


def test_an_archive_of_one_subsets_parts_lends_its_name(tmp_path):
    write_subset(tmp_path / "tree", 1)
    packed = write_archive(tmp_path / "mine.tar.gz", tmp_path / "tree")
    assert list(import_dataset(packed, tmp_path / "out").outcomes) == ["2afc/val/mine"]


def test_hard_links_are_read(tmp_path):
    made = write_subset(folder := tmp_path / "tree/val/cnn", 1)
    for file in list(folder.glob("*/*")):
        os.link(file, file.with_stem("000001"))
    packed = write_archive(tmp_path / "a.tar.gz", tmp_path / "tree")
    import_dataset(packed, tmp_path / "out", resample="nearest")
    stored = contents(tmp_path / "out", CNN)
    for column, values in made.items():
        np.testing.assert_array_equal(stored[column], values[[0, 0]])


def test_no_member_is_written_or_followed(tmp_path):
    write_subset(tmp_path / "tree/val/cnn", 1)
    link = tarfile.TarInfo("val/cnn/p0/000001.png")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "tree/val/cnn/p0/000000.png")
    names = ("../escaped", "../../../escaped", "val/../../p0/escaped.png", f"{tmp_path}/escaped")
    extra = [(link, b""), *((tarfile.TarInfo(name), b"x") for name in names)]
    packed = write_archive(tmp_path / "a.tar.gz", tmp_path / "tree", extra)
    assert list(import_dataset(packed, tmp_path / "deep/down/out").outcomes) == [CNN]
    assert not list(tmp_path.rglob("escaped*"))
    index = Store(tmp_path / "deep/down/out").index
    assert [entry.path for entry in index.skipped] == [f"{CNN}/p0/000001.png"]


def with_a_bad_header(data):
    plain = bytearray(gzip.decompress(data))
    plain[plain.rindex(b"val/cnn/") + 3] ^= 1
    return gzip.compress(plain, 1)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-8] + bytes(4) + data[-4:],
        with_a_bad_header,
        lambda data: b"<html>Moved</html>",
    ],
    ids=["cut", "checksum", "header", "page"],
)
def test_a_damaged_archive_leaves_nothing(tmp_path, packed, spoil):
    packed.write_bytes(spoil(packed.read_bytes()))
    with pytest.raises(BappsError, match=r"twoafc_val\.tar\.gz is damaged"):
        import_dataset(packed, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_huge_member_is_refused(tmp_path, packed, monkeypatch):
    monkeypatch.setattr(archive, "MOST_MEMBER_BYTES", 1000)
    with pytest.raises(BappsError, match="over the limit"):
        import_dataset(packed, tmp_path / "out")


def test_memory_holds_neither_members_nor_pixels(tmp_path):
    def peak(rows):
        packed = tmp_path / f"{rows}.tar"
        with tarfile.open(packed, "w", format=tarfile.GNU_FORMAT) as tar:
            for name in (f"cnn/{side}/{row}.png" for side in ("p0", "p1") for row in range(rows)):
                tar.add(tmp_path / "patch.png", name)
        tracemalloc.start()
        import_dataset(packed, tmp_path / str(rows), size=64, workers=1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "patch.png")
    # Twice, since one of the interpreter's own tables may happen to grow during a run.
    fewer, more = peak(200), min(peak(600), peak(599))
    assert (more - fewer) / 400 < 1000  # A row's files take 6 kB, and its pixels 24 kB.
