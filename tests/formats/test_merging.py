import numpy as np
import pytest

from bapps import BappsError
from bapps.formats.importing import import_dataset
from bapps.store.folder import Store
from bapps.store.labels import label_sets
from tests.formats.layouts import contents, snapshot, write_subset

CNN = "2afc/val/cnn"


@pytest.fixture
def source(tmp_path):
    write_subset(tmp_path / "val/cnn")
    return tmp_path / "val"


@pytest.fixture
def out(tmp_path, source):
    import_dataset(source, tmp_path / "out")
    return tmp_path / "out"


def test_subsets_are_added_and_a_repeat_changes_nothing(source, out):
    before = snapshot(out)
    assert import_dataset(source, out).outcomes == {CNN: "unchanged"}
    assert snapshot(out) == before
    write_subset(source / "color", seed=1)
    assert import_dataset(source, out).outcomes == {CNN: "unchanged", "2afc/val/color": "imported"}
    del before["index.json"]
    assert before.items() < snapshot(out).items()


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda folder: write_subset(folder, seed=1), {}),
        (lambda folder: write_subset(folder, 4, seed=1), {}),
        (lambda folder: (folder / "p0/000000.png").unlink(), {}),
        (lambda folder: None, {"resample": "nearest"}),
        (lambda folder: None, {"size": 32}),
    ],
    ids=["pixels", "more", "fewer", "view", "size"],
)
def test_a_different_subset_is_refused_with_all_that_came_with_it(source, out, change, options):
    before = snapshot(out)
    write_subset(source / "added", 1)
    change(source / "cnn")
    with pytest.raises(BappsError, match="already has a different 2afc/val/cnn"):
        import_dataset(source, out, **options)
    assert snapshot(out) == before


def test_other_labels_need_another_name(source, out):
    before = contents(out, CNN)["label"]
    np.save(source / "cnn/judge/000000.npy", [0.25])
    with pytest.raises(BappsError, match="other labels named 'human'"):
        import_dataset(source, out)
    assert import_dataset(source, out, labels="second").outcomes == {CNN: "labels added"}
    assert label_sets(out, CNN) == ["human", "second"]
    np.testing.assert_array_equal(contents(out, CNN)["label"], before)
    assert contents(out, CNN, "second")["label"][0] == 0.25


@pytest.mark.parametrize("folder", ["shards", "labels"])
@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_text("?")])
def test_a_repeat_repairs(source, out, folder, spoil):
    before = snapshot(out)
    spoil(next((out / folder).rglob("*.h5")))
    assert import_dataset(source, out).outcomes[CNN] != "unchanged"
    assert snapshot(out) == before


def test_restored_files_fill_their_gap(source, out, tmp_path):
    missing = source / "cnn/p0/000001.png"
    missing.rename(tmp_path / "aside")
    import_dataset(source, tmp_path / "gap")
    (tmp_path / "aside").rename(missing)
    assert import_dataset(source, tmp_path / "gap").outcomes == {CNN: "extended"}
    assert Store(tmp_path / "gap").index.skipped == []
    np.testing.assert_equal(contents(tmp_path / "gap", CNN), contents(out, CNN))


def test_what_a_killed_import_left_is_cleared(source, out, tmp_path):
    (tmp_path / "killed/.bapps-work/import").mkdir(parents=True)
    (tmp_path / "killed/.bapps-work/import/catalog.sqlite").write_text("half")
    import_dataset(source, tmp_path / "killed")
    assert snapshot(tmp_path / "killed") == snapshot(out)
