import json

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest

from bapps import BappsError
from bapps.formats import encoding, parquet
from bapps.formats.description import read_export
from bapps.formats.importing import import_dataset
from bapps.publishing.exporting import export
from bapps.store.index import Shape
from tests.formats.conftest import JND, ODD, TRAIN, VAL
from tests.formats.layouts import contents, snapshot


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize("streaming", [False, True])
def test_datasets_reads_every_subset(store, tmp_path, streaming):
    described = export(store, tmp_path / "export", "parquet").subsets
    rows = {}
    for subset, entry in described.items():
        splits = datasets.load_dataset(str(tmp_path / "export"), entry.config, streaming=streaming)
        rows[subset], stored = list(splits[entry.split]), contents(store.root, subset)
        assert [row["id"] for row in rows[subset]] == stored["id"]
        assert [json.loads(row["provenance"]) for row in rows[subset]] == stored["provenance"]
        for column in stored.keys() & {"ref", "p0", "p1"}:
            np.testing.assert_array_equal([row[column] for row in rows[subset]], stored[column])

    def column(subset, name):
        return [row[name] for row in rows[subset]]

    assert (described[VAL].config, described[VAL].split) == ("2afc-cnn", "val")
    assert column(VAL, "judge") == pytest.approx([0, 0.2, 1 / 3, 0.5, 1])
    assert column(VAL, "judge:pilot") == [None, 0.75, None, None, None]
    assert (column(JND, "same"), column(JND, "votes")) == ([0.25, None, 1], [4, None, 5])
    assert (column(TRAIN, "judge"), column(TRAIN, "model-labelled:l2")) == ([None] * 2, [1, 0])
    assert "judge" not in rows[ODD][0]


def test_added_rows_change_only_the_last_file(make_store, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUPS_PER_FILE", 2)
    patches = np.random.default_rng(0).integers(0, 256, (650, 64, 64, 3), np.uint8)

    def exported(rows, shard_rows, workers):
        columns = {"p0": patches[:rows], "p1": patches[:rows], "same": np.arange(rows) / 650}
        name = f"{rows}-{workers}"
        store = make_store(tmp_path / name, {JND: columns}, shard_rows)
        description = read_export(
            export(store, tmp_path / f"export-{name}", "parquet", workers).root / "export.json"
        )
        assert sorted(description.paths()) == sorted(snapshot(tmp_path / f"export-{name}"))
        return description.subsets[JND].files

    before, after = exported(450, 500, 1), exported(650, 64, 3)
    changed = [path for path in after if after[path] != before.get(path)]
    assert changed == ["data/jnd-cnn/val/00002.parquet", "data/jnd-cnn/val/00003.parquet"]
    import_dataset(tmp_path / "export-650-3", tmp_path / "back")
    np.testing.assert_equal(contents(tmp_path / "back", JND), contents(tmp_path / "650-3", JND))
    group = pq.read_metadata(tmp_path / "export-650-3" / changed[0]).row_group(0)
    assert group.num_rows == encoding.batch_rows(Shape(64, 64)) == 100
    assert group.column(1).has_offset_index


def test_an_altered_file_is_named(store, tmp_path):
    (path,) = export(store, tmp_path / "export", "parquet").subsets[VAL].files
    (tmp_path / "export" / path).write_bytes(b"version https://git-lfs.github.com/spec/v1")
    with pytest.raises(BappsError, match=f"{path} is missing, or is not the file"):
        import_dataset(tmp_path / "export", tmp_path / "back")
