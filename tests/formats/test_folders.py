import numpy as np
import pytest
from PIL import Image

from bapps.formats.importing import import_dataset
from bapps.publishing.exporting import export
from bapps.store.labels import read_labels
from bapps.store.views import enlarge, shrink
from tests.formats.conftest import JND, TRAIN, VAL
from tests.formats.layouts import contents


@pytest.fixture
def folders(store, tmp_path):
    export(store, tmp_path / "export", "folders")
    return tmp_path / "export"


@pytest.mark.parametrize(
    ("subset", "labels", "rows"), [(VAL, "judge", [0, 1, 2, 3, 4]), (JND, "same", [0, 2])]
)
def test_scripts_that_pair_by_position_read_the_right_rows(store, folders, subset, labels, rows):
    stored = contents(store.root, subset)
    enlarging = [round(i * 63 / 255) for i in range(256)]
    for column in stored.keys() & {"ref", "p0", "p1"}:
        patches = [Image.open(path) for path in sorted((folders / subset / column).iterdir())]
        np.testing.assert_array_equal(patches, stored[column][rows][:, enlarging][:, :, enlarging])
    values = np.array([np.load(path) for path in sorted((folders / subset / labels).iterdir())])
    np.testing.assert_array_equal(values, stored["label"][rows, None], strict=True)


def test_a_models_labels_are_never_a_judge_and_the_export_says_so(store, tmp_path, capsys):
    folders = export(store, tmp_path / "export", "folders").root
    assert f"{TRAIN} gets no judge/ folder" in capsys.readouterr().err
    assert {path.name for path in (folders / TRAIN).iterdir()} == {"ref", "p0", "p1", "rows.jsonl"}


def test_one_subsets_folder_comes_back_as_it_was(store, folders, tmp_path):
    import_dataset(folders / VAL, tmp_path / "back")
    np.testing.assert_equal(contents(tmp_path / "back", "*"), contents(store.root, VAL))


def test_edits_count_and_are_not_passed_off_as_the_original(folders, tmp_path, capsys):
    np.save(folders / VAL / "judge/000000.npy", [0.125])
    (folders / VAL / "p0/000004.png").unlink()
    import_dataset(folders, tmp_path / "back", only=VAL)
    labels = read_labels(tmp_path / "back", "human", VAL)
    assert (len(labels.names), labels.values[0]) == (4, 0.125)
    assert labels.source != "test data"
    assert "no longer has the rows that it was exported with" in capsys.readouterr().err


def test_enlarging_is_undone_at_every_size():
    for size in range(1, 257):
        patch = np.arange(size * size).reshape(size, size, 1)
        np.testing.assert_array_equal(shrink(enlarge(patch), size), patch)
