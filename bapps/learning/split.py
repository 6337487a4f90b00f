"""Choosing the rows to train on, and the rows to hold out."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bapps._support.console import note
from bapps._support.errors import BappsError, unknown
from bapps.evaluation.distances import subset_of, view_of
from bapps.evaluation.leakage import was_trained_on
from bapps.learning.triplets import Triplets
from bapps.loading.opening import Datasets, each_source, open_store
from bapps.metrics.trained_on import Header, TrainedOn
from bapps.store.folder import Store
from bapps.store.labels import HUMAN, label_sets, origin_of
from bapps.store.rows import Rows
from bapps.store.scenes import scenes_of
from bapps.store.subsets import Kind, Patterns, select, split_of
from bapps.store.views import NATIVE, PUBLISHED

HELD_OUT_SHARE = 0.2


class Split(NamedTuple):
    training: Triplets
    held_out: Triplets
    held_out_by: str
    """`subset`, `scene` or `reference patch`: what the two sides do not have in common."""

    def without(self, seen: TrainedOn) -> "Split":
        """Hold out only rows that are not among `seen`."""
        marks = [was_trained_on(seen, part) for part in self.held_out.parts]
        held_out = self.held_out.take(~np.concatenate(marks))
        if not len(held_out):
            raise BappsError("the metric is trained on every held-out row too: hold out others")
        if dropped := len(self.held_out) - len(held_out):
            note(f"{dropped:,} held-out rows are left out, since the metric is trained on them too")
        return self._replace(held_out=held_out)

    def describe(self) -> Header:
        """Identify the data, for a metric's record."""
        parts = [*self.training.parts, *self.held_out.parts]
        return {
            "fingerprint": ",".join(dict.fromkeys(part.index.fingerprint for part in parts)),
            "view": " and ".join(_views(parts, self.training.as_published)),
            "training": self.training.describe(),
            "held_out": self.held_out.describe() | {"by": self.held_out_by},
        }

    def describe_labels(self) -> Header:
        sets = sorted({part.label_set for part in self.training.parts})
        return {"set": " and ".join(sets), "origin": " and ".join(sorted({*map(origin_of, sets)}))}


def labelled_split(
    source: Datasets,
    labels: str | None = None,
    only: Patterns | None = None,
    held_out: Patterns | None = None,
) -> Split:
    """Split the 2AFC rows that have a label."""
    stores = [open_store(each) for each in each_source(source)]
    parts = [rows for store in stores for rows in _labelled(store, labels)]
    names = {subset for store in stores for subset in store.subsets()}

    def named(patterns: Patterns | None) -> set[str]:
        matched = _triplet_subsets(select(names, patterns)) if patterns else []
        if matched and not set(matched) & {*map(subset_of, parts)}:
            raise BappsError(f"no row of {', '.join(matched)} has the labels {labels or HUMAN!r}")
        return set(matched) & {*map(subset_of, parts)}

    training, held = named(only), named(held_out)
    if both := sorted(held & training):
        raise BappsError(f"{', '.join(both)} cannot be both trained on and held out")
    return _split(parts, training, held)


def unlabelled_split(source: Datasets) -> Split:
    """Split all 2AFC rows."""
    stores = map(open_store, each_source(source))
    parts = [store.unlabelled(s) for store in stores for s in _triplet_subsets(store.subsets())]
    return _split(parts, set(), set())


def _triplet_subsets(subsets: list[str]) -> list[str]:
    if triplets := Kind.TWO_AFC.among(subsets):
        return triplets
    raise BappsError(f"a metric learns from 2AFC triplets, and {', '.join(subsets)} has none")


def _labelled(store: Store, labels: str | None) -> list[Rows]:
    """The labelled triplets of each subset that has any."""
    sets = {subset: label_sets(store.root, subset) for subset in _triplet_subsets(store.subsets())}
    wanted = labels or store.label_set or HUMAN
    parts = (store.rows(subset, wanted).labelled() for subset in sets if wanted in sets[subset])
    if found := [part for part in parts if len(part)]:
        return found
    others = sorted({name for names in sets.values() for name in names} - {wanted})
    if others and labels:
        raise BappsError(f"{store.root.name}: {unknown('label set', labels, others)}")
    fix = f"pass --labels {' or '.join(others)}" if others else "see `bapps study` and `label`"
    raise BappsError(f"no triplet of {store.root.name} has the labels {wanted!r}: {fix}")


def _split(parts: list[Rows], only: set[str], held_out: set[str]) -> Split:
    """Split each dataset as if it were alone, and join the results."""
    datasets: dict[Path, list[Rows]] = defaultdict(list)
    for part in parts:
        datasets[part.root].append(part)
    training, held, undivided = list[Rows](), list[Rows](), list[Rows]()
    for subsets in datasets.values():
        to_train, to_hold = _by_subset(subsets, only, held_out)
        # A dataset with no subset to hold out is divided by scene below.
        (training if to_hold or held_out else undivided).extend(to_train)
        held += to_hold
    if not training and not undivided:
        raise BappsError("every labelled subset is held out, which leaves none to train on")
    as_published = _check_alike([*training, *undivided, *held])
    by = "subset"
    if undivided:
        pool, (marked, by) = Triplets(undivided), _hold_out(undivided)
        training, held = training + pool.take(~marked).parts, held + pool.take(marked).parts
    held_out_rows = Triplets(held, as_published)
    split = Split(_apart_from(held_out_rows, Triplets(training, as_published)), held_out_rows, by)
    return split.without(TrainedOn(split.training.keys))


def _apart_from(held_out: Triplets, training: Triplets) -> Triplets:
    """The training rows, less those of a scene that another dataset holds out.

    Datasets from the same photos may each have divided them in another way. Within one dataset its
    own splits decide, since some studies use the same images in both on purpose.
    """
    parts = [*training.parts, *held_out.parts]
    if len({part.root for part in parts}) == 1:
        return training
    scenes = scenes_of(*parts)
    datasets = np.repeat([str(part.root) for part in parts], [*map(len, parts)])
    is_held = np.arange(len(scenes)) >= len(training)
    is_shared = np.zeros(len(scenes), bool)
    for dataset in set(datasets):
        is_ours = datasets == dataset
        is_shared |= is_ours & np.isin(scenes, scenes[is_held & ~is_ours])
    kept = training.take(~is_shared[~is_held])
    if not len(kept):
        raise BappsError(
            "every training row shows a scene that another of the datasets holds out: train on "
            "one of them, or hold out rows of other photos"
        )
    if dropped := len(training) - len(kept):
        note(f"{dropped:,} training rows are left out: another dataset holds out their scenes")
    return kept


def _by_subset(parts: list[Rows], only: set[str], held_out: set[str]) -> tuple[list[Rows], ...]:
    """One dataset's subsets to train on, and those to hold out, if any."""

    def in_split(among: list[Rows], split: str) -> list[Rows]:
        return [part for part in among if split_of(subset_of(part)) == split]

    held = [part for part in parts if subset_of(part) in held_out]
    rest = [part for part in parts if subset_of(part) not in held_out]
    if only:
        training = [part for part in rest if subset_of(part) in only]
    else:
        training = in_split(rest, "train") or in_split(rest, "val") or rest
    # Subsets of one split share photos, so only another split can stand in for unseen ones.
    if not held_out and not in_split(training, "val"):
        held = in_split(parts, "val")
    return training, held


def _hold_out(parts: list[Rows]) -> tuple[np.ndarray, str]:
    """Mark about a fifth of the rows, in whole groups. Also return what a group is."""
    groups, by = scenes_of(*parts), "scene"
    if len(set(groups)) < 2:
        note("warning: all rows show one scene, so the held-out score says little of other photos")
        groups, by = np.concatenate([part.hashes(["ref"]) for part in parts]), "reference patch"
    # Groups are numbered by hashes, so their order is as good as random, and the same in every run.
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise BappsError("training needs rows with at least two references, to hold one out")
    return members <= np.abs(np.cumsum(sizes)[:-1] - HELD_OUT_SHARE * len(groups)).argmin(), by


def _check_alike(parts: list[Rows]) -> bool:
    """Refuse patches of different sizes. Return whether native rows must join published ones."""
    if other := next((part for part in parts if part.shape != parts[0].shape), None):
        raise BappsError(
            f"{subset_of(parts[0])} has patches of {parts[0].shape} and {subset_of(other)} of "
            f"{other.shape}: choose subsets of one size with --only, or import with --size"
        )
    as_published = {NATIVE, PUBLISHED} <= set(_views(parts, as_published=False))
    if as_published:
        note("Native rows are read in the published view, like the others")
    if len(views := _views(parts, as_published)) > 1:
        note(f"warning: the rows were resampled in different ways ({', '.join(views)})")
    return as_published


def _views(parts: list[Rows], as_published: bool) -> list[str]:
    return sorted({view_of(part) for part in parts} - ({NATIVE} if as_published else set()))
