import json

import numpy as np
import pytest
import torch
from PIL import Image

import bapps
from bapps import metrics
from bapps.loading.opening import open_store
from bapps.reporting.summary import summarise
from bapps.store.drafts import claim
from bapps.store.folder import Store
from bapps.store.index import Subset
from bapps.store.labels import HUMAN, Labels
from bapps.store.shards import write_shard
from tests.reporting.conftest import label, write_brightened

ROWS = 120
TRAIN, VAL = "2afc/train/mix", "2afc/val/mix"
NOISE = np.random.default_rng(0).integers(0, 200, (ROWS, 64, 64, 3), np.uint8)
STRIPES = np.broadcast_to(np.uint8([100, 104] * 16 + [130, 134] * 16)[:, None], NOISE.shape)


def written(root, refs=NOISE, p1=None, train=range(40), val=range(40, 80)):
    """Two subsets, whose rows take turns on the photos with these numbers."""
    names = [f"{row:06d}" for row in range(ROWS)]
    with claim(root) as draft:
        for subset, photos in ((TRAIN, train), (VAL, val)):
            told = [{"photo": f"{photos[row % len(photos)]}.png"} for row in range(ROWS)]
            with write_shard(draft.root, subset, "0", names, 64) as writer:
                patches = {"ref": refs, "p0": refs + 5, "p1": refs + 9 if p1 is None else p1}
                writer.append(patches, map(json.dumps, told))
            draft.index.subsets[subset] = Subset(
                size=64, view="native", source="test", shards=[writer.shard]
            )
        draft.commit()
    return Store(root)


def test_a_sound_dataset_and_a_selection_of_it(tmp_path):
    summary = summarise(written(tmp_path))
    assert summary.concerns == []
    assert summary.lede.startswith("240 rows")
    assert list(summary.rows) == ["2afc"]
    assert summary.facts["Photos"] == "The rows were cut from 80 photos."
    assert summary.facts["Labels"] == "No row has a label from people yet."
    some = summarise(open_store(bapps.load(tmp_path, VAL).select([0, 40, 41])))
    assert (some.lede[:6], some.facts["Photos"]) == ("3 rows", "The rows were cut from 2 photos.")


@pytest.mark.parametrize(
    ("fault", "concern"),
    [
        ({"val": range(40, 44)}, "There are few different photos (4 in val)"),
        ({"train": [*range(40), *[0] * 80]}, "One photo gave 68% of the rows of train"),
        ({"val": range(37, 77)}, "The splits share 3 photos of 77"),
        (
            {"refs": np.where(np.arange(ROWS)[:, None, None, None] < 30, 7, NOISE)},
            f"blank in 30 of 120 rows of {TRAIN}",
        ),
        # 62 steps of 4 and one of 26 along each line, and none down: 274 / 126.
        (
            {"refs": STRIPES},
            f"neighbouring pixels differ by 2.2 in {TRAIN}",
        ),
        ({"p1": NOISE + 5}, f"identical in 120 of 120 rows of {TRAIN} and 120 of 120 rows"),
    ],
)
def test_each_fault_is_said_and_no_other(tmp_path, fault, concern):
    (said,) = summarise(written(tmp_path, **fault)).concerns
    assert concern in said


def test_what_is_said_of_labels(tmp_path):
    store = written(tmp_path)
    label(store, TRAIN, np.ones(ROWS), label_set="model:l2", votes=0)
    assert summarise(store).facts["Labels"] == (
        "No row has a label from people yet. "
        "The label set model:l2 holds a model's answers on 120 of the rows, not people's."
    )
    names, ones = np.array([b"000003"]), np.ones(1, int)
    store.write_labels(HUMAN, VAL, Labels(names, ones, ones, "scripted votes", {"how": "list"}))
    summary = summarise(store)
    assert summary.facts["Labels"].startswith("People have judged 1 of the rows.")
    chosen, single = summary.concerns
    assert f"In {VAL}, only rows from a list were judged" in chosen
    assert "rest on one vote" in single


def test_imported_splits_that_share_their_references(tmp_path, make_store):
    def rows(refs):
        return {"ref": refs, "p0": refs + 1, "p1": refs + 2}

    # The shared references come last, and are few among many rows.
    train = np.concatenate([np.tile(NOISE[:40], (20, 1, 1, 1)), NOISE[40:43]])
    summary = summarise(make_store(tmp_path / "d", {TRAIN: rows(train), VAL: rows(NOISE[40:])}))
    assert summary.facts["Photos"] == "The rows have 120 different references."
    assert summary.facts["Not checked"].startswith("Whether the splits hold near copies")
    (said,) = summary.concerns
    assert said.startswith("The splits share 3 references of 120")


def test_scenes_are_not_called_photos_or_references(tmp_path):
    pairs = [{"p0": NOISE[row % 2], "p1": NOISE[2 + row]} for row in range(6)]
    triplets = [
        {"ref": NOISE[row], "p0": NOISE[0], "p1": NOISE[1], "provenance": {"scene": row % 2}}
        for row in range(6)
    ]
    for subset, rows in (("jnd/val/x", pairs), ("2afc/val/x", triplets)):
        bapps.write(tmp_path / subset[0], subset, rows)
        summary = summarise(Store(tmp_path / subset[0]))
        assert summary.facts["Photos"].startswith("The rows show at most 2 scenes")
        assert summary.concerns[0].startswith("There are few different scenes (2 in val)")


def test_a_handful_of_rows_gives_no_verdict(tmp_path, make_store):
    flat = np.zeros((19, 64, 64, 3), np.uint8)
    store = make_store(tmp_path / "d", {"2afc/val/cnn": dict.fromkeys(("ref", "p0", "p1"), flat)})
    summary = summarise(store)
    assert list(summary.facts) == ["Photos", "Labels", "Not checked"]
    assert summary.facts["Not checked"].startswith("The pictures of 2afc/val/cnn")
    assert [said.partition(" (")[0] for said in summary.concerns] == [
        "There are few different references"
    ]


def test_the_comparison_with_real_bapps_is_of_the_published_view(tmp_path, shared):
    subset = "2afc/val/traditional"
    store = write_brightened(tmp_path, [subset, VAL], count=50)
    summary = summarise(store)
    compared = summary.strengths

    def as_the_reference_loader(patches):
        source = np.round(np.arange(256) * 63 / 255).astype(int)
        stored = (Image.fromarray(patch[source][:, source]) for patch in patches)
        shrunk = [np.array(image.resize((64, 64), Image.BILINEAR)) for image in stored]
        return torch.from_numpy(np.stack(shrunk)).permute(0, 3, 1, 2)

    columns = map(as_the_reference_loader, store.rows(subset).pixels(range(50)).values())
    expected = np.quantile(np.concatenate(bapps.metric("lpips-alex").triplet(*columns)), 0.5)
    assert list(compared) == [subset]
    ours, real = compared[subset]
    assert (ours.median, real.median) == (pytest.approx(expected, rel=1e-3), 0.116)
    weak = f"much weaker than in real BAPPS in {subset} ({expected / 0.116:.2f} times)"
    assert any(weak in concern for concern in summary.concerns)


def test_without_the_weights_it_says_that_strength_was_not_compared(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "at_hand", lambda name: False)
    store = write_brightened(tmp_path, ["2afc/val/cnn"], count=50)
    assert summarise(store).facts["Not checked"].startswith("How strong the distortions are")
