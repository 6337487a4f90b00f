import json

import numpy as np
import pytest
import torch
from PIL import Image

import bapps
from bapps import metrics
from bapps.loading.opening import open_store
from bapps.reporting.census import beside_real, take_census
from bapps.reporting.reading import read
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
    reading = read(written(tmp_path))
    assert reading.concerns == []
    assert reading.lede.startswith("240 rows")
    assert list(reading.rows) == ["2afc"]
    assert reading.facts["Photos"] == "The rows were cut from 80 photos."
    assert reading.facts["Labels"] == "No person has judged these rows yet."
    some = read(open_store(bapps.load(tmp_path, VAL).select([0, 40, 41])))
    assert (some.lede[:6], some.facts["Photos"]) == ("3 rows", "The rows were cut from 2 photos.")


@pytest.mark.parametrize(
    ("fault", "concern"),
    [
        ({"val": range(40, 44)}, "There are few different photos (4 in val)"),
        ({"train": [*range(40), *[0] * 80]}, "One photo gave 68% of the rows of train"),
        ({"val": range(37, 77)}, "The splits share 3 scenes"),
        ({"refs": np.where(np.arange(ROWS)[:, None, None, None] < 30, 7, NOISE)}, "25% blank"),
        # 62 steps of 4 and one of 26 along each line, and none down: 274 / 126.
        (
            {"refs": STRIPES},
            f"too plain: references show little in {TRAIN} (contrast 2.2, 0% blank)",
        ),
        ({"p1": NOISE + 5}, f"identical in 100% of {TRAIN} and 100% of {VAL}"),
    ],
)
def test_each_fault_is_said_and_no_other(tmp_path, fault, concern):
    (said,) = read(written(tmp_path, **fault)).concerns
    assert concern in said


def test_what_is_said_of_labels(tmp_path):
    store = written(tmp_path)
    label(store, TRAIN, np.ones(ROWS), label_set="model:l2", votes=0)
    assert read(store).facts["Labels"] == (
        "No person has judged these rows yet. "
        "The label set model:l2 holds a model's answers on 120 of the rows, not people's."
    )
    names, ones = np.array([b"000003"]), np.ones(1, int)
    store.write_labels(HUMAN, VAL, Labels(names, ones, ones, "scripted votes", {"how": "list"}))
    reading = read(store)
    assert reading.facts["Labels"].startswith("People have judged 1 of the rows.")
    chosen, single = reading.concerns
    assert f"In {VAL}, only rows from a list were judged" in chosen
    assert "rest on one vote" in single


def test_imported_rows_that_share_their_references(tmp_path, make_store):
    refs = np.tile(NOISE[:3], (10, 1, 1, 1))
    store = make_store(tmp_path / "d", {VAL: {"ref": refs, "p0": refs + 1, "p1": refs + 2}})
    assert read(store).facts["Photos"] == (
        "30 rows came without the name of a photo. "
        "They share references: a sample of 30 has about 3."
    )


def test_the_comparison_with_real_bapps_is_of_the_published_view(tmp_path, shared):
    subset = "2afc/val/traditional"
    store = write_brightened(tmp_path, [subset, VAL], count=4)
    compared = beside_real(take_census(store))

    def as_the_reference_loader(patches):
        source = np.round(np.arange(256) * 63 / 255).astype(int)
        stored = (Image.fromarray(patch[source][:, source]) for patch in patches)
        shrunk = [np.array(image.resize((64, 64), Image.BILINEAR)) for image in stored]
        return torch.from_numpy(np.stack(shrunk)).permute(0, 3, 1, 2)

    columns = map(as_the_reference_loader, store.rows(subset).pixels(range(4)).values())
    expected = np.quantile(np.concatenate(bapps.metric("lpips-alex").triplet(*columns)), 0.5)
    assert list(compared) == [subset]
    ours, real = compared[subset]
    assert (ours.median, real.median) == (pytest.approx(expected, rel=1e-3), 0.116)
    weak = f"much weaker than in real BAPPS in {subset} ({expected / 0.116:.2f} times)"
    assert any(weak in concern for concern in read(store).concerns)


def test_without_the_weights_it_says_that_strength_was_not_compared(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "at_hand", lambda name: False)
    store = write_brightened(tmp_path, ["2afc/val/cnn"], count=2)
    assert "was not compared" in read(store).facts["Beside real BAPPS"]
