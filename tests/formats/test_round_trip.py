import json

import numpy as np
import pytest

import bapps
from bapps import BappsError
from bapps.formats import folders
from bapps.formats.run import import_dataset
from bapps.loading.opening import open_store
from bapps.publishing import exporting
from bapps.publishing.exporting import export
from bapps.store.folder import Store
from bapps.store.labels import label_sets, read_labels
from bapps.store.views import published
from tests.formats.conftest import JND, VAL
from tests.formats.layouts import contents, snapshot

both = pytest.mark.parametrize("layout", exporting.FORMATS)


def everything(root):
    index = Store(root).index
    return {
        subset: {
            "entry": entry.model_dump(exclude={"shards"}),
            "rows": contents(root, subset),
            "labels": {n: vars(read_labels(root, n, subset)) for n in label_sets(root, subset)},
        }
        for subset, entry in index.subsets.items()
    } | {"fingerprint": index.fingerprint, "record": index.record}


@both
def test_a_plain_import_restores_everything(store, tmp_path, cli, layout):
    cli("export", store.root, "--format", layout, "-o", tmp_path / "export")
    cli("import", tmp_path / "export", "-o", tmp_path / "back")
    np.testing.assert_equal(everything(tmp_path / "back"), everything(store.root))
    np.testing.assert_equal(
        everything(open_store(tmp_path / "export").root), everything(store.root)
    )
    for data in snapshot(tmp_path / "export").values():
        assert bytes(tmp_path) not in data
        assert b"holiday" not in data


def test_a_generated_dataset_comes_back_able_to_grow(tmp_path, kodak):
    manifest = tmp_path / "jpeg.toml"
    manifest.write_text(f'splits = {{ val = 1 }}\n[subsets."{VAL}"]\nrows = 4\ndistortion = "jpeg"')

    def build(out, scale):
        return bapps.build(manifest, tmp_path / out, photos=kodak, scale=scale, workers=1)

    built = build("built", 1)
    (built.root / "weights").mkdir()
    (built.root / "weights/mine.safetensors").write_text("weights")
    first = export(built, tmp_path / "first", "parquet").subsets[VAL].files
    import_dataset(tmp_path / "first", tmp_path / "back")
    import_dataset(tmp_path / "first", tmp_path / "follower")
    np.testing.assert_equal(everything(tmp_path / "back"), everything(tmp_path / "built"))

    assert snapshot(tmp_path / "back/weights") == snapshot(built.root / "weights")
    grown = build("built", 2)
    assert first.items() < export(grown, tmp_path / "grown", "parquet").subsets[VAL].files.items()
    assert build("back", 2).index.fingerprint == grown.index.fingerprint
    export(grown, tmp_path / "second", "folders")
    assert set(import_dataset(tmp_path / "second", tmp_path / "follower").values()) == {"extended"}
    np.testing.assert_equal(everything(tmp_path / "follower"), everything(grown.root))


@both
def test_bilinear_gives_the_published_view(store, tmp_path, layout):
    export(store, tmp_path / "export", layout)
    import_dataset(tmp_path / "export", tmp_path / "back", resample="bilinear", only=[VAL, JND])
    views = [subset.view for subset in Store(tmp_path / "back").index.subsets.values()]
    assert views == ["published", "published, then bilinear"]
    expected = [published(patch) for patch in contents(store.root, VAL)["p0"]]
    np.testing.assert_array_equal(contents(tmp_path / "back", VAL)["p0"], expected)


@both
def test_a_newer_export_is_refused(store, tmp_path, layout):
    export(store, tmp_path / "export", layout)
    path = tmp_path / "export/export.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    with pytest.raises(BappsError, match="upgrade bapps"):
        import_dataset(tmp_path / "export", tmp_path / "back")


def test_nothing_is_overwritten(store, tmp_path):
    before = snapshot(store.root)
    for out, layout, message in [
        (store.root, "folders", "give a new or empty folder"),
        (store.root / "index.json", "folders", "is a file"),
        (tmp_path / "new", "parket", "did you mean 'parquet'"),
    ]:
        with pytest.raises(BappsError, match=message):
            export(store, out, layout)
    assert snapshot(store.root) == before


def test_a_failed_export_leaves_nothing_and_a_killed_one_is_cleared(store, tmp_path, monkeypatch):
    def fill_the_disk(patch):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(folders, "encode_png", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            export(store, tmp_path / "export", "folders")
    assert not (tmp_path / "export").exists()
    (tmp_path / "export/.partial/left").mkdir(parents=True)
    export(store, tmp_path / "export", "folders")
    names = {path.name for path in (tmp_path / "export").iterdir()}
    assert names == {"2afc", "jnd", "export.json", "manifest.json"}
