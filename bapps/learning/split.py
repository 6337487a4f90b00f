"""Choosing the rows to train on, and the rows to hold out."""

import hashlib
from typing import NamedTuple

import numpy as np

from bapps._support.errors import BappsError, unknown
from bapps.metrics.metric_file import Record
from bapps.store.folder import Store
from bapps.store.labels import HUMAN, label_sets
from bapps.store.rows import Rows
from bapps.store.subsets import Patterns, kind_of, split_of

HELD_OUT_SHARE = 0.2
ROWS_AT_A_TIME = 500


class Split(NamedTuple):
    training: Rows
    held_out: Rows
    held_out_by: str
    """`subset`, `photo` or `reference patch`: what no two rows on either side have in common."""

    def describe(self) -> Record:
        """Identify the data, for a metric's record."""
        return {
            "fingerprint": self.training.index.fingerprint,
            "training": _describe(self.training),
            "held_out": _describe(self.held_out) | {"by": self.held_out_by},
        }


def labelled_split(
    store: Store,
    labels: str | None = None,
    subsets: Patterns | None = None,
    held_out: Patterns | None = None,
) -> Split:
    """Split the 2AFC rows that have a label."""
    candidates = triplet_subsets(store, "*")
    sets = {subset: label_sets(store.root, subset) for subset in candidates}
    labelled = [subset for subset in candidates if (labels or HUMAN) in sets[subset]]
    if not labelled:
        others = sorted({name for names in sets.values() for name in names})
        if others and labels:
            raise BappsError(unknown("label set", labels, others))
        fix = f"pass --labels {' or '.join(others)}" if others else "see `bapps study` and `label`"
        raise BappsError(f"people have judged no triplet of {store.root.name}: {fix}")
    return _split(store, labelled, subsets, held_out, labels or HUMAN)


def unlabelled_split(store: Store) -> Split:
    """Split all 2AFC rows."""
    return _split(store, triplet_subsets(store, "*"), None, None, None)


def triplet_subsets(store: Store, patterns: Patterns) -> list[str]:
    matched = store.subsets(patterns)
    if triplets := [subset for subset in matched if kind_of(subset) == "2afc"]:
        return triplets
    raise BappsError(f"a metric learns from 2AFC triplets, and {', '.join(matched)} has none")


def _split(
    store: Store,
    usable: list[str],
    subsets: Patterns | None,
    held_out: Patterns | None,
    labels: str | None,
) -> Split:
    def named(patterns: Patterns | None) -> list[str]:
        matched = triplet_subsets(store, patterns) if patterns else []
        if matched and not set(matched) & set(usable):
            raise BappsError(f"no row of {', '.join(matched)} has the labels {labels!r}")
        return [subset for subset in matched if subset in usable]

    def rows(names: list[str]) -> Rows:
        return store.rows(names, labels).labelled() if labels else store.rows(names)

    held, training = named(held_out), named(subsets)
    if both := sorted(set(held) & set(training)):
        raise BappsError(f"{', '.join(both)} cannot be both trained on and held out")
    rest = [subset for subset in usable if subset not in held]
    training = training or _in_split(rest, "train") or _in_split(rest, "val") or rest
    if not training:
        raise BappsError("every labelled subset is held out, which leaves none to train on")
    # Subsets of one split share photos, so only another split can stand in for unseen ones.
    if not held and not _in_split(training, "val"):
        held = _in_split(usable, "val")
    return Split(rows(training), rows(held), "subset") if held else _hold_out(rows(training))


def _in_split(subsets: list[str], split: str) -> list[str]:
    return [subset for subset in subsets if split_of(subset) == split]


def _hold_out(rows: Rows) -> Split:
    """Hold out whole photos; or, where only one or none is known, whole reference patches."""
    photos, references = [], []
    for start in range(0, len(rows), ROWS_AT_A_TIME):
        positions = np.arange(start, min(start + ROWS_AT_A_TIME, len(rows)))
        photos += [origin.get("photo_sha256") for origin in rows.provenance(positions)]
        references += [hashlib.sha256(patch).hexdigest() for patch in rows.pixels(positions)["ref"]]
    by_photo = len(set(photos) - {None}) > 1
    keys = [p or r for p, r in zip(photos, references, strict=True)] if by_photo else references
    # Hashes sort in an order that is as good as random, and the same in every run.
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise BappsError("training needs rows with at least two references, to hold one out")
    last = np.abs(np.cumsum(sizes)[:-1] - HELD_OUT_SHARE * len(rows)).argmin()
    held = groups <= last
    return Split(rows.take(~held), rows.take(held), "photo" if by_photo else "reference patch")


def _describe(rows: Rows) -> Record:
    digest = hashlib.sha256(rows.table["name"].tobytes() + rows.table["label"].tobytes())
    return {"subsets": rows.subsets, "rows": len(rows), "rows_sha256": digest.hexdigest()}
