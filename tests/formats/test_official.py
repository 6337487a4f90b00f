import csv
import json
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import bapps
from bapps import BappsError
from bapps.formats import sharding
from bapps.formats.importing import import_dataset
from bapps.store.folder import Store
from bapps.store.labels import read_labels
from tests.formats.layouts import contents, write_subset

CNN = "2afc/val/cnn"


def as_the_reference_loads(path, size=64):
    steps = [transforms.Resize(size), transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
    return transforms.Compose(steps)(Image.open(path).convert("RGB"))


def test_the_real_sample_gives_the_published_distances(shared, tmp_path, cli):
    cli("import", shared / "data/bapps-sample", "-o", tmp_path / "out")
    batch = bapps.load(tmp_path / "out", value_range=(-1, 1))[:]
    with (shared / "data/bapps-sample.csv").open() as file:
        published = {f"2afc/val/{row['subset']}/{row['id']}": row for row in csv.DictReader(file)}

    def column(name):
        return [float(published[row][name]) for row in batch["id"]]

    assert sorted(batch["id"]) == sorted(published)
    assert batch["judge"].tolist() == pytest.approx(column("judge"))
    lpips = bapps.metric("lpips-alex", value_range=(-1, 1))
    for side in "01":
        pair = batch["ref"], batch[f"p{side}"]
        errors = (pair[0] - pair[1]).square().mean((1, 2, 3))
        assert errors.tolist() == pytest.approx(column(f"mse_d{side}"), rel=1e-5)
        assert lpips(*pair).tolist() == pytest.approx(column(f"lpips_alex_d{side}"), abs=6e-4)


@pytest.mark.parametrize(("size", "view"), [(64, "published"), (256, "enlarged")])
def test_pixels_equal_the_reference_loaders(shared, tmp_path, size, view):
    source = shared / "data/bapps-sample"
    import_dataset(source, tmp_path, size=size, only="*/color")
    assert Store(tmp_path).index.subsets["2afc/val/color"].view == view
    for row in bapps.load(tmp_path, value_range=(-1, 1)):
        folder, _, name = row["id"].rpartition("/")
        for column in ("ref", "p0", "p1"):
            expected = as_the_reference_loads(source / folder / column / f"{name}.png", size)
            assert torch.equal(row[column], expected)


def test_the_252_px_triplet_loads(shared, tmp_path):
    files = {column: shared / f"data/bapps-252px/{column}.png" for column in ("ref", "p0", "p1")}
    for column, file in files.items():
        (tmp_path / "renamed" / column).mkdir(parents=True)
        shutil.copyfile(file, tmp_path / "renamed" / column / "000000.png")
    row = bapps.load(tmp_path / "renamed", value_range=(-1, 1))[0]
    assert "judge" not in row
    for column, file in files.items():
        assert torch.equal(row[column], as_the_reference_loads(file))


def test_nearest_gives_the_native_patches_however_the_work_is_divided(tmp_path, monkeypatch):
    made = write_subset(tmp_path / "cnn", 5)
    import_dataset(tmp_path / "cnn", tmp_path / "one", resample="nearest", workers=1)
    monkeypatch.setattr(sharding, "SHARD_PIXELS", 3 * 64**2)
    monkeypatch.setattr(sharding, "_TASK_PIXELS", 2 * 64**2)
    import_dataset(tmp_path / "cnn", tmp_path / "many", resample="nearest", workers=3)
    one, many = (Store(tmp_path / name).index for name in ("one", "many"))
    assert one.fingerprint == many.fingerprint
    assert (len(many.subsets[CNN].shards), many.subsets[CNN].view) == (2, "native")
    stored = contents(tmp_path / "many", CNN)
    for column, values in made.items():
        np.testing.assert_array_equal(stored[column], values)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    write_subset(root / "dataset/2afc/train/mix", 2, votes=2)
    write_subset(root / "dataset/2afc/val/cnn", 2)
    write_subset(root / "dataset/jnd/val/cnn", 2, jnd=True, votes=3)
    return root


@pytest.mark.parametrize(
    ("level", "votes"),
    [
        ("", {"2afc/train/mix": 2, CNN: 5, "jnd/val/cnn": 3}),
        ("dataset/2afc", {"2afc/train/mix": 2, CNN: 5}),
        ("dataset/2afc/train", {"2afc/train/mix": 2}),
        ("dataset/jnd/val/cnn", {"jnd/val/cnn": 3}),
    ],
)
def test_any_level_gives_the_official_names_votes_and_credit(tree, tmp_path, level, votes):
    assert import_dataset(tree / level, tmp_path).outcomes == dict.fromkeys(votes, "imported")
    for subset, count in votes.items():
        labels = read_labels(tmp_path, "human", subset)
        assert labels.votes.tolist() == [count, count]
        assert re.search("assumed from .* name .* Zhang", labels.source)


def test_only_the_authors_own_labels_get_their_credit_outright(shared, tmp_path):
    with (shared / "data/bapps-val-judgments.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["subset"] == "frameinterp"]
    subset, patch = "2afc/val/frameinterp", tmp_path / "patch.png"
    Image.new("RGB", (64, 64)).save(patch)
    for part in ("ref", "p0", "p1", "judge"):
        (tmp_path / subset / part).mkdir(parents=True)
    for row in rows:
        np.save(tmp_path / subset / "judge" / row["id"], np.float32([row["judge"]]))
        for column in ("ref", "p0", "p1"):
            (tmp_path / subset / column / f"{row['id']}.png").hardlink_to(patch)

    def credit(out):
        import_dataset(tmp_path / subset, tmp_path / out, size=1)
        return read_labels(tmp_path / out, "human", subset).source

    assert credit("real") == "the crowd workers of Zhang et al. 2018 (BAPPS)"
    np.save(tmp_path / subset / "judge" / rows[0]["id"], [float(float(rows[0]["judge"]) == 0)])
    assert "assumed" in credit("edited")


def test_dot_and_linked_folders_are_named_by_their_place(tree, tmp_path, monkeypatch):
    (tmp_path / "train").mkdir()
    (tmp_path / "train/linked").symlink_to(tree / "dataset" / CNN)
    monkeypatch.chdir(tmp_path / "train")
    assert list(import_dataset(".", tmp_path / "out").outcomes) == ["2afc/train/linked"]


@pytest.mark.parametrize(("name", "votes"), [("mine", 5), ("cnn", 7)])
def test_other_peoples_labels_get_no_official_credit(tmp_path, name, votes):
    write_subset(tmp_path / name, votes=votes)
    import_dataset(tmp_path / name, tmp_path / "out")
    labels = read_labels(tmp_path / "out", "human", f"2afc/val/{name}")
    assert "Zhang" not in labels.source
    assert not labels.votes.any()


def test_rows_pair_by_name_and_every_gap_is_named(tmp_path, cli):
    made = write_subset(source := tmp_path / "cnn", 4)
    (source / "p0/000001.png").unlink()
    (source / "judge/000002.npy").unlink()
    (source / "ref/notes.txt").write_text("stray")
    (source / "ref/._000000.png").write_text("macOS")
    result = cli("import", source, "-o", tmp_path / "out", "--resample", "nearest")
    stored = contents(tmp_path / "out", CNN)
    np.testing.assert_array_equal(stored["p1"], made["p1"][[0, 2, 3]])
    np.testing.assert_array_equal(stored["label"], [made["label"][0], np.nan, made["label"][3]])
    gaps = [f"{CNN}/{gap}" for gap in ("ref/notes.txt", "p0/000001.png", "judge/000002.npy")]
    listed = json.loads(cli("info", tmp_path / "out", "--json").stdout)["skipped"]
    assert [entry["path"] for entry in listed] == gaps
    assert all(gap in result.stdout + result.stderr for gap in gaps)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:500])


@pytest.mark.parametrize(
    ("file", "spoil", "message"),
    [
        ("p1/000001.png", cut_short, "p1/000001.png: the file is damaged"),
        ("judge/000001.npy", lambda path: np.save(path, [1.5]), "1.npy holds 1.5"),
        ("judge/000001.npy", lambda path: np.save(path, [np.nan]), "1.npy holds nan"),
        ("judge/000001.npy", lambda path: np.save(path, [0, 1]), "one plain number"),
        ("judge/000001.npy", lambda path: np.save(path, np.array([0.2], object)), "plain number"),
        ("ref/000001.jpg", lambda path: path.write_text("?"), "'000001' is given twice"),
        ("ref", shutil.rmtree, "no whole row"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(tmp_path, file, spoil, message):
    write_subset(tmp_path / "val/a", 1)
    write_subset(tmp_path / "val/b", 2)
    spoil(tmp_path / "val/b" / file)
    with pytest.raises(BappsError, match=message):
        import_dataset(tmp_path / "val", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resample": "neares"}, "did you mean 'nearest'"),
        ({"size": 0}, "from 1 to"),
        ({"only": "2afc/val/cn"}, "did you mean '2afc/val/cnn'"),
        ({"name": "2afc/val/x"}, "choose it with --only"),
        ({"name": "jnd/val/x", "only": CNN}, "the rows are 2afc"),
    ],
)
def test_bad_options(tree, tmp_path, options, message):
    with pytest.raises(BappsError, match=message):
        import_dataset(tree, tmp_path / "out", **options)


def test_bad_places(tree, tmp_path):
    (tmp_path / "mine.zip").write_text("keep")
    for source, out, message in [
        (tmp_path / "absent", tmp_path / "out", "no file or folder"),
        (tmp_path / "mine.zip", tmp_path / "out", "give a folder, a .tar.gz"),
        (tmp_path, tmp_path / "out", "holds no BAPPS subset"),
        (tree, tmp_path, "holds other files"),
        ([tree, tree / "dataset/jnd"], tmp_path / "out", "two of the sources hold jnd/val/cnn"),
    ]:
        with pytest.raises(BappsError, match=message):
            import_dataset(source, out)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.zip"]
