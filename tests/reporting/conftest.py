import json

import numpy as np
import pytest

from bapps.store.drafts import claim
from bapps.store.folder import Store
from bapps.store.index import Subset
from bapps.store.labels import HUMAN, Labels
from bapps.store.shards import write_shard
from tests.browser import browser  # noqa: F401

ROWS = 40
CONTRARY = (3, 17)
"""The rows on which the votes go to the side that is farther from the reference."""
AWKWARD = '<img src=x onerror=alert(1)> & "so" {{ 7*7 }} é'


def brightenings(count=ROWS):
    """How many levels each side of each row is brighter than its reference. The two never tie."""
    first = 2 + np.arange(count) % 40
    return np.column_stack([first, np.where(np.arange(count) % 2, first - 1, first + 30)])


def votes_for_p1():
    p1_is_closer = (np.arange(ROWS) % 2).astype(bool)
    shares = np.where(p1_is_closer, 0.8, 0.0)
    shares[list(CONTRARY)] = 0
    return shares


def write_brightened(root, subsets, count=ROWS, size=64, op="brighten", photo="a.png"):
    """Rows whose squared error is known: each side is its reference plus a constant."""
    names = [f"{row:06d}" for row in range(count)]
    refs = np.random.default_rng(0).integers(0, 180, (count, size, size, 3), np.uint8)
    with claim(root) as draft:
        for subset in subsets:
            levels = brightenings(count) * ([0, 1] if subset.startswith("jnd") else 1)
            with write_shard(draft.root, subset, "0", names, size) as writer:
                p0, p1 = (refs + added[:, None, None, None] for added in levels.T.astype(np.uint8))
                provenance = [
                    json.dumps({"photo": photo, "p0": _recipe(op, a), "p1": _recipe(op, b)})
                    for a, b in levels.tolist()
                ]
                writer.append({"ref": refs, "p0": p0, "p1": p1}, provenance)
            draft.index.subsets[subset] = Subset(
                size=size, view="native", source="generated", shards=[writer.shard]
            )
        draft.commit()
    return Store(root)


def label(store, subset, values, rows=None, label_set=HUMAN, votes=5, source="scripted votes"):
    names = np.array([f"{row:06d}" for row in rows or range(len(values))], bytes)
    labels = Labels(names, np.asarray(values), np.full(len(names), votes), source)
    store.write_labels(label_set, subset, labels)


def _recipe(op, levels):
    return {
        "version": 1,
        "steps": [{"op": op, "severity": levels / 100, "levels": levels}][:levels],
    }


@pytest.fixture(scope="session")
def judged(tmp_path_factory):
    root = tmp_path_factory.mktemp("report") / "judged"
    store = write_brightened(root, ["2afc/train/mix", "2afc/val/traditional", "jnd/val/cnn"])
    label(store, "2afc/val/traditional", votes_for_p1())
    return store
