import json

import numpy as np
import pytest

from bapps.store.drafts import claim
from bapps.store.folder import Store
from bapps.store.index import Skipped, Subset
from bapps.store.labels import Labels
from bapps.store.shards import write_shard
from bapps.store.subsets import kind_of

VAL, TRAIN, JND, ODD = "2afc/val/cnn", "2afc/train/cnn", "jnd/val/cnn", "2afc/hold-out/Mine é"


def label(root, label_set, subset, values, votes=0, source="test data"):
    names = np.array([name.encode() for name in values])
    counts = np.arange(len(names)) + votes if votes else np.zeros(len(names), int)
    Store(root).write_labels(
        label_set, subset, Labels(names, np.array([*values.values()]), counts, source)
    )


@pytest.fixture
def store(tmp_path):
    """Subsets with all, some and none of their rows judged, further label sets, and odd names."""
    random = np.random.default_rng(0)
    numbered = [f"{row:06d}" for row in range(5)]
    with claim(tmp_path / "store") as draft:
        for subset, names, size, view in [
            (VAL, numbered, 64, "native"),
            (TRAIN, numbered[:2], 64, "native"),
            (JND, numbered[:3], 64, "published"),
            (ODD, ["../up", ".hidden", "50%.é"], 200, "bilinear"),
        ]:
            with write_shard(draft.root, subset, "0", names, size) as writer:
                shape, columns = (len(names), size, size, 3), kind_of(subset).columns
                writer.append(
                    {column: random.integers(0, 256, shape, np.uint8) for column in columns},
                    [json.dumps({"photo": f"{name}.jpg"}) for name in names],
                )
            entry = Subset(size=size, view=view, source="test", shards=[writer.shard])
            draft.index.subsets[subset] = entry
        draft.index.skipped = [Skipped(path="private/holiday.jpg", reason="too small")]
        draft.commit()
    root = tmp_path / "store"
    label(root, "human", VAL, dict(zip(numbered, [0, 0.2, 1 / 3, 0.5, 1], strict=True)), votes=3)
    label(root, "human", JND, {"000000": 0.25, "000002": 1}, votes=4)
    label(root, "pilot", VAL, {"000001": 0.75}, votes=4, source="a pilot")
    label(root, "model:l2", TRAIN, {"000000": 1, "000001": 0}, source="the metric l2")
    return Store(root)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BAPPS_CACHE", str(folder))
    return folder
