import json
import os
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import transforms

import bapps
from bapps.store.drafts import claim
from bapps.store.folder import Store
from bapps.store.labels import Labels

CNN, MIX, JND = "2afc/val/cnn", "2afc/val/mix", "jnd/val/cnn"


def patches(seed, count, columns=("ref", "p0", "p1")):
    rng = np.random.default_rng(seed)
    return {column: rng.integers(0, 256, (count, 16, 16, 3), np.uint8) for column in columns}


JUDGE = np.linspace(0, 1, 40, dtype=np.float32)
CONTENT = {
    CNN: patches(0, 40) | {"judge": JUDGE},
    MIX: patches(1, 5),
    JND: patches(2, 7, ("p0", "p1")) | {"same": np.ones(7)},
}


@pytest.fixture
def root(tmp_path, make_store):
    return make_store(tmp_path / "set", CONTENT).root


def expected(subset, column, rows):
    return torch.from_numpy(CONTENT[subset][column][rows]).movedim(-1, -3)


def test_rows_have_their_id_patches_and_label(root):
    row = bapps.load(root, CNN)[17]
    assert list(row) == ["id", "ref", "p0", "p1", "judge"]
    assert (row["id"], row["judge"]) == (f"{CNN}/000017", JUDGE[17])
    assert all(torch.equal(row[c], expected(CNN, c, 17)) for c in ("ref", "p0", "p1"))
    assert list(bapps.load(root, MIX)[0]) == ["id", "ref", "p0", "p1"]
    assert list(bapps.load(root, JND)[-1]) == ["id", "p0", "p1", "same"]


def test_floats_equal_the_reference_transform_to_the_bit(root):
    reference = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    batch = bapps.load(root, CNN, value_range=(-1, 1))[:]
    assert batch["p1"].is_contiguous()
    assert torch.equal(batch["p1"], torch.stack([reference(p) for p in CONTENT[CNN]["p1"]]))


def test_repeated_unsorted_and_negative_indices(root):
    dataset, order = bapps.load(root, CNN), [33, 2, 2, -1, 16]
    assert torch.equal(dataset[order]["p0"], expected(CNN, "p0", order))
    assert len(list(dataset)) == 40
    with pytest.raises(IndexError):
        dataset[40]


def test_joined_subsets_keep_unlabelled_rows_unlabelled(root):
    dataset = bapps.load(root, "2afc/val/*")
    assert (len(dataset), len(dataset.labelled())) == (45, 40)
    assert "judge" in dataset[39]
    assert "judge" not in dataset[40]
    assert next(iter(DataLoader(dataset, 45)))["judge"].isnan().sum() == 5


def test_a_shuffled_loader_serves_each_row_once(root):
    batches = list(bapps.load(root, CNN).loader(batch_size=16, shuffle=True))
    order = [int(row[-6:]) for batch in batches for row in batch["id"]]
    assert sorted(order) == list(range(40)) != order
    assert torch.equal(torch.cat([b["ref"] for b in batches]), expected(CNN, "ref", order))
    assert torch.equal(torch.cat([b["judge"] for b in batches]), torch.tensor(JUDGE[order]))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_read_the_same_after_the_parent_has_read(root, method):
    dataset = bapps.load(root, CNN)
    dataset[0]
    assert len(pickle.dumps(dataset)) < 10_000
    loader = dataset.loader(batch_size=40, num_workers=1, multiprocessing_context=method)
    assert torch.equal(next(iter(loader))["p0"], expected(CNN, "p0", slice(None)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: os.truncate(path, 5000), "has 5000 bytes"),
        (lambda path: path.write_bytes(path.read_bytes()[::-1]), "was altered"),
    ],
)
def test_a_damaged_shard_is_named(root, damage, message):
    bapps.load(root, CNN)
    damage(root / "shards" / CNN / "16.h5")
    with pytest.raises(bapps.BappsError, match=f"16.h5 {message}"):
        bapps.load(root, CNN)


def test_loading_writes_nothing_to_the_folder_and_takes_no_lock(root, monkeypatch):
    (root.parent / "file").touch()
    monkeypatch.setenv("BAPPS_CACHE", str(root.parent / "file" / "unwritable"))
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    fcntl = pytest.importorskip("fcntl")
    with (root / "shards" / CNN / "0.h5").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert torch.equal(bapps.load(root, CNN)[0]["p0"], expected(CNN, "p0", 0))
    assert before == {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def test_other_tools_open_a_shard(root, tmp_path):
    import datasets

    path = root / "shards" / MIX / "0.h5"
    with h5py.File(path) as file:
        assert np.array_equal(file["ref"], CONTENT[MIX]["ref"])
    pytest.importorskip("datasets.packaged_modules.hdf5", reason="datasets reads HDF5 from 4.1 on")
    table = datasets.load_dataset("hdf5", data_files=str(path), cache_dir=tmp_path / "hf")
    assert np.array_equal(table["train"][3]["p1"], CONTENT[MIX]["p1"][3])


def test_the_fingerprint_follows_pixels_and_not_sharding(root, tmp_path, make_store):
    fingerprint = Store(root).index.fingerprint
    assert make_store(tmp_path / "a", CONTENT, shard_rows=3).index.fingerprint == fingerprint
    swapped = {column: pixels[[1, 0, 2, 3, 4]] for column, pixels in CONTENT[MIX].items()}
    assert make_store(tmp_path / "b", CONTENT | {MIX: swapped}).index.fingerprint != fingerprint


def test_model_labels_are_served_only_by_name(root, cli):
    labels = Labels(np.array([b"000003"]), np.array([0.25]), np.array([0]), "l2")
    Store(root).write_labels("model:l2", MIX, labels)
    assert "judge" not in bapps.load(root, MIX)[3]
    assert bapps.load(root, MIX, labels="model:l2")[3]["judge"] == 0.25
    assert "model-labelled" in cli("info", root).stdout
    with pytest.raises(bapps.BappsError, match="from test data"):
        Store(root).write_labels("human", CNN, labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"subset": "2afc/val/cnnn"}, "did you mean '2afc/val/cnn'"),
        ({"subset": "*"}, "different kinds"),
        ({"subset": CNN, "labels": "humans"}, "did you mean 'human'"),
        ({"subset": CNN, "value_range": (1, 0)}, "low, high"),
    ],
)
def test_bad_arguments_are_explained(root, arguments, message):
    with pytest.raises(bapps.BappsError, match=message):
        bapps.load(root, **arguments)


def test_a_newer_format_is_refused(root):
    index = json.loads((root / "index.json").read_text())
    (root / "index.json").write_text(json.dumps(index | {"format_version": 99}))
    with pytest.raises(bapps.BappsError, match="upgrade bapps"):
        bapps.load(root, CNN)


def test_one_writer_at_a_time(root):
    with claim(root), pytest.raises(bapps.BappsError, match="another bapps"), claim(root):
        pass


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from bapps.cli import app; app(['info', root], standalone_mode=False)", {"torch"}),
        (f"bapps.load(root, '{CNN}')[0]; bapps.metric('l2')", set()),
    ],
)
def test_light_uses_import_little(root, code, unwanted):
    script = f"import sys, bapps; root = sys.argv[1]; {code}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, root], text=True).split()
    assert not (unwanted | {"distortions", "generators"}) & set(modules)


@pytest.mark.parametrize("size", [1, 63, 400])
def test_floats_of_any_patch_size_and_range(tmp_path, make_store, size):
    pixels = np.random.default_rng(0).integers(0, 256, (3, size, size, 3), np.uint8)
    make_store(tmp_path, {JND: {"p0": pixels, "p1": pixels}})
    floats = bapps.load(tmp_path, value_range=(0, 1))[:]["p1"]
    assert torch.equal(floats, torch.from_numpy(pixels).movedim(-1, -3) / 255)


def test_a_shard_may_be_open_in_plain_h5py(root):
    with h5py.File(next(root.glob(f"shards/{CNN}/*.h5"))) as file:
        assert bapps.load(root, CNN).provenance(0) == {}
        assert len(file["p0"])


def test_the_options_of_workers_give_the_same_batches(root):
    def epochs(**options):
        torch.manual_seed(0)
        loader = bapps.load(root, CNN).loader(7, shuffle=True, drop_last=True, **options)
        return [(batch["id"], batch["p0"].tolist()) for _ in range(2) for batch in loader]

    assert epochs(num_workers=2, persistent_workers=True) == epochs()
