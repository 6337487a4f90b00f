import json
from pathlib import Path

import numpy as np
import pytest
import torch

import bapps
import distortions
import generators
from bapps import BappsError
from bapps.formats import folders
from bapps.formats.importing import import_dataset
from bapps.loading.opening import open_store
from bapps.publishing.exporting import export
from bapps.store.export_record import shareable_record
from bapps.store.folder import Store
from bapps.store.labels import label_sets, read_labels
from bapps.store.views import published
from tests.building.conftest import in_process  # noqa: F401
from tests.formats.conftest import JND, VAL
from tests.formats.layouts import contents, snapshot

both = pytest.mark.parametrize("layout", ["parquet", "folders"])


def everything(root):
    index = Store(root).index
    return {
        subset: {
            "entry": entry.model_dump(exclude={"shards"}),
            "rows": contents(root, subset),
            "labels": {
                n: vars(read_labels(root, n, subset)) | {"shards": None}
                for n in label_sets(root, subset)
            },
        }
        for subset, entry in index.subsets.items()
    } | {"fingerprint": index.fingerprint, "record": shareable_record(Store(root))}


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
    (built.root / "weights/unused.safetensors").write_text("weights")
    first = export(built, tmp_path / "first", "parquet").subsets[VAL].files
    import_dataset(tmp_path / "first", tmp_path / "back")
    import_dataset(tmp_path / "first", tmp_path / "follower")
    np.testing.assert_equal(everything(tmp_path / "back"), everything(tmp_path / "built"))

    assert not (tmp_path / "first/weights").exists()
    grown = build("built", 2)
    assert first.items() < export(grown, tmp_path / "grown", "parquet").subsets[VAL].files.items()
    assert build("back", 2).index.fingerprint == grown.index.fingerprint
    export(grown, tmp_path / "second", "folders")
    assert set(import_dataset(tmp_path / "second", tmp_path / "follower").outcomes.values()) == {
        "extended"
    }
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
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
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


@pytest.mark.parametrize("only", ["*", "2afc/val/*"])
def test_the_record_travels_from_export_to_export(tmp_path, only):
    manifest = tmp_path / "two.toml"
    tables = (f'[subsets."{name}"]\nrows = 3\ndistortion = "jpeg"\n' for name in (VAL, JND))
    manifest.write_text("".join(tables))
    built = bapps.build(manifest, tmp_path / "built", workers=1)
    first = export(built, tmp_path / "first")
    export(first, tmp_path / "second", "folders", only=only)
    again = bapps.build(tmp_path / "second/manifest.json", tmp_path / "again", workers=1)
    assert again.index.fingerprint == built.only(only).index.fingerprint


def test_a_deeply_nested_index_is_refused(tmp_path):
    (tmp_path / "index.json").write_text("[" * 200_000)
    with pytest.raises(BappsError, match="nested too deeply"):
        bapps.info(tmp_path)


def test_the_weights_that_the_rows_need_travel_too(tmp_path):
    own = tmp_path / "zoo/mine.safetensors"
    own.parent.mkdir()
    # A space at the end of the header gives a shipped generator another hash.
    data = min(Path(generators.__file__).with_name("zoo").glob("*.safetensors")).read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    own.write_bytes(end.to_bytes(8, "little") + data[8:end] + b" " * 8 + data[end:])
    manifest = tmp_path / "own.toml"
    chain = '{ chain = [{ name = "cnn", zoo = "zoo" }, "gaussian_noise"] }'
    manifest.write_text(f'[subsets."{VAL}"]\nrows = 2\ndistortion = {chain}')
    built = bapps.build(manifest, tmp_path / "built", workers=1)
    back = import_dataset(export(built, tmp_path / "export"), tmp_path / "back")
    assert [file.read_bytes() for file in back.root.glob("weights/*")] == [own.read_bytes()]


@pytest.mark.usefixtures("in_process")
@both
def test_a_selection_takes_only_the_weights_that_made_its_rows(tmp_path, layout, capsys):
    torch.manual_seed(0)
    network = generators.from_module(torch.nn.Conv2d(3, 3, 1), context=0, name="private")
    either = distortions.OneOf([network, distortions.get("jpeg")])
    built = bapps.build({"subsets": {JND: {"rows": 8, "distortion": either}}}, tmp_path / "built")
    ds = bapps.load(built)
    table = ds.to_pandas()
    is_jpeg = table.p0_operators + table.p1_operators == "jpeg"
    export(ds.select(~is_jpeg), tmp_path / "network", layout)
    assert len(list(tmp_path.glob("network/weights/*"))) == 1
    assert "stay here" not in capsys.readouterr().err

    export(ds.select(is_jpeg), tmp_path / "jpeg", layout)
    assert not (tmp_path / "jpeg/weights").exists()
    assert "stay here" in capsys.readouterr().err
    assert not bapps.verify(
        import_dataset(tmp_path / "jpeg", tmp_path / "back"), replay=True
    ).faults
