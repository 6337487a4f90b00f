"""What leaves the machine names only the photos that gave its rows, and still regenerates."""

import hashlib
import shutil

import pytest

import bapps
from tests.building.conftest import contents, in_process, manifest_of, write_photos  # noqa: F401

pytestmark = pytest.mark.usefixtures("in_process")

TRAIN, VAL = "2afc/train/a", "2afc/val/a"
MANIFEST = manifest_of({TRAIN: 12, VAL: 2}, splits={"train": 1, "val": 1})
PARTS = {
    "whole": lambda store: store,
    "a subset": lambda store: bapps.load(store, VAL),
    "some rows": lambda store: bapps.load(store).select([3, 10, 13]),
}


@pytest.mark.parametrize("part", PARTS)
def test_an_export_names_no_other_photo_and_regenerates_without_them(tmp_path, part):
    photos = write_photos(tmp_path / "photos", range(10))
    (photos / "secret-damaged.png").write_bytes((photos / "00.png").read_bytes()[:-999])
    store = bapps.build(MANIFEST, tmp_path / "out", photos=photos)
    shared = PARTS[part](store)
    export = bapps.export(shared, tmp_path / "export")
    back = bapps.import_dataset(export, tmp_path / "back")
    used = {told["photo"] for told, _ in contents(back.root).values()}

    texts = [path for path in (tmp_path / "export").iterdir() if path.suffix in (".json", ".md")]
    leaving = "".join(path.read_text("utf-8") for path in texts)
    for photo in sorted(photos.iterdir()):
        sha256 = hashlib.sha256(photo.read_bytes()).hexdigest()
        assert (photo.name in leaving) == (sha256[:12] in leaving) == (photo.name in used)
        if photo.name not in used:
            photo.unlink()
    assert len(used) < 10
    assert not any(source.signature[:20] in leaving for _, source in store.index.record.sources())

    assert contents(bapps.build(export, tmp_path / "again", photos=photos)) == contents(back.root)
    assert bapps.verify(back, replay=True, photos=photos)


def test_a_selection_regenerates_grows_and_is_repaired(tmp_path):
    photos = write_photos(tmp_path / "photos", range(10))
    store = bapps.build(MANIFEST, tmp_path / "out", photos=photos)
    selection = PARTS["some rows"](store)
    chosen = {row: contents(store.root)[row] for row in selection.rows.ids()}
    assert contents(bapps.build(selection, tmp_path / "again", photos=photos)) == chosen

    back = bapps.import_dataset(bapps.export(selection, tmp_path / "export"), tmp_path / "back")
    grown = contents(bapps.build(MANIFEST, back, photos=photos, scale=2))
    assert grown.keys() - chosen.keys() == {
        *(f"{TRAIN}/{row:06d}" for row in range(12, 24)),
        *(f"{VAL}/{row:06d}" for row in (2, 3)),
    }
    shutil.rmtree(back.root / "shards")
    assert contents(bapps.build(MANIFEST, back, photos=photos, scale=2)) == grown
    assert chosen.items() <= grown.items()
    assert len(bapps.load(bapps.export(back.root, tmp_path / "export again"))) == len(grown)
