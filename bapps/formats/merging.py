"""Bringing subsets into a dataset: all of them or none, and never in place of something else."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.staging import scratch_folder
from bapps.formats.catalog import Catalog
from bapps.formats.reader import ImportContext, Incoming
from bapps.formats.sharding import write_shards
from bapps.store import integrity, ownership
from bapps.store.drafts import Draft, claim
from bapps.store.index import Index, Shard, Skipped, Subset
from bapps.store.labels import Labels, label_fault, label_path, label_sets, read_labels

_MOST_SKIPPED_SHOWN = 10


class Merge:
    """Changes wait in the scratch folder until `commit`."""

    def __init__(self, draft: Draft, context: ImportContext) -> None:
        self.draft, self.context = draft, context
        self.outcomes: dict[str, str] = {}
        """By subset: `imported`, `extended`, `repaired`, `labels added` or `unchanged`."""
        self._shards: list[Shard] = []
        self._labels: list[tuple[str, str, Labels]] = []
        self._cleared: list[str] = []

    def add(self, subset: str, incoming: Incoming) -> None:
        index = self.draft.index
        for label_set, labels in incoming.labels.items():
            if fault := label_fault(labels):
                raise BappsError(f"labels {label_set!r} of {subset}: {fault}")
        if subset in index.subsets:
            outcome = self._compare(subset, incoming, index.subsets[subset])
        else:
            self._refuse_orphaned_labels(subset)
            incoming.entry.shards = write_shards(self.context, subset, incoming, incoming.names)
            index.subsets[subset] = incoming.entry
            self._shards += incoming.entry.shards
            outcome = "imported"
        for label_set, labels in incoming.labels.items():
            if merged := self._merged(subset, label_set, labels):
                self._labels.append((label_set, subset, merged))
                outcome = "labels added" if outcome == "unchanged" else outcome
        self._list_skipped(subset, incoming.skipped)
        self.outcomes[subset] = outcome

    def readable_names(self, subset: str) -> set[str]:
        """The names of a subset's rows in the dataset; empty if a shard is missing or altered."""
        is_readable = subset in self.draft.index.subsets and self._is_sound(subset)
        return self._names_in(subset) if is_readable else set()

    def remove(self, subset: str) -> None:
        """Drop a subset and its labels. This is only for copies in the cache."""
        self.draft.index.subsets.pop(subset, None)
        self._list_skipped(subset, [])
        self._cleared.append(subset)

    def commit(self) -> None:
        root, store = self.draft.root, self.draft.store
        for shard in self._shards:
            ownership.place_shard(root, self.context.scratch / shard.path, shard)
        integrity.trust(root, self._shards)
        self.context.catalog.close()
        try:
            bound = [store.unlabelled(subset).bound(labels) for _, subset, labels in self._labels]
        except BappsError:
            self.draft.abandon()
            raise
        for subset in self._cleared:
            for label_set in label_sets(root, subset):
                label_path(root, label_set, subset).unlink()
        for (label_set, subset, _), labels in zip(self._labels, bound, strict=True):
            if (old := self._present(subset, label_set)) is None or old.source != labels.source:
                label_path(root, label_set, subset).unlink(missing_ok=True)
            store.write_labels(label_set, subset, labels)
        self.draft.commit()

    def _is_sound(self, subset: str) -> bool:
        """Whether none of a subset's shards is missing or altered."""
        return not integrity.faults(self.draft.root, self.draft.index.subsets[subset].shards)

    def _names_in(self, subset: str) -> set[str]:
        return {name.decode() for name in self.draft.store.unlabelled(subset).table["name"]}

    def _refuse_orphaned_labels(self, subset: str) -> None:
        """Version 1 labels cannot tell whether new rows have the pixels that they were made for."""
        for label_set in [] if subset in self._cleared else label_sets(self.draft.root, subset):
            if (labels := self._present(subset, label_set)) and labels.pixels is None:
                path = label_path(self.draft.root, label_set, subset)
                raise BappsError(f"{path} labels rows that the dataset no longer has: move it away")

    def _compare(self, subset: str, incoming: Incoming, present: Subset) -> str:
        """Check that the dataset's rows are the incoming ones, then repair or extend them."""
        if incoming.entry.shape != present.shape or len(incoming.names) < present.rows:
            raise self._different(subset, f"{present.rows:,} rows of {present.shape}")
        known, added = incoming.names, []
        if len(known) > present.rows:
            held = self._names_in(subset)
            known = [name for name in incoming.names if name in held]
            added = [name for name in incoming.names if name not in held]
        again = present.model_copy(
            update={"shards": write_shards(self.context, subset, incoming, known)}
        )
        if again.digest != present.digest:
            raise self._different(subset, f"other pixels, in the {present.view} view")
        if not self._is_sound(subset):
            present.shards = again.shards
            self._shards += again.shards
            return "repaired"
        for shard in again.shards:
            (self.context.scratch / shard.path).unlink()
        if not added:
            return "unchanged"
        shards = write_shards(self.context, subset, incoming, added)
        present.shards += shards
        self._shards += shards
        return "extended"

    def _merged(self, subset: str, label_set: str, new: Labels) -> Labels | None:
        """The labels to write, if the new ones add any."""
        old = None if subset in self._cleared else self._present(subset, label_set)
        if old is None or not len(new.names):
            return new if len(new.names) else None
        _, ours, theirs = np.intersect1d(old.names, new.names, return_indices=True)
        is_new = ~np.isin(new.names, old.names)
        disagree = not np.array_equal(old.values[ours], new.values[theirs])
        # A label set has one source. Another can take its place only if it has all its labels.
        lacks_some = old.source != new.source and len(ours) < len(old.names)
        if disagree or (is_new.any() and lacks_some):
            raise BappsError(
                f"{subset} in {self.draft.root} has other labels named {label_set!r}, from "
                f"{old.source}: name the new ones with --labels, or import into another folder"
            )
        if not is_new.any():
            return None
        pairs = (old.names, new.names), (old.values, new.values), (old.votes, new.votes)
        names, values, votes = (np.concatenate([kept, more[is_new]]) for kept, more in pairs)
        return Labels(names, values, votes, new.source, new.choice or old.choice)

    def _present(self, subset: str, label_set: str) -> Labels | None:
        """The dataset's labels. A damaged file counts as none, so that it gets repaired."""
        try:
            return read_labels(self.draft.root, label_set, subset)
        except BappsError as error:
            if isinstance(error.__cause__, OSError | KeyError):
                return None
            raise

    def _list_skipped(self, subset: str, skipped: list[Skipped]) -> None:
        index = self.draft.index
        index.skipped = [entry for entry in index.skipped if not _is_of(entry, subset)]
        index.skipped += [Skipped(path=f"{subset}/{s.path}", reason=s.reason) for s in skipped]

    def _different(self, subset: str, what: str) -> BappsError:
        return BappsError(
            f"{self.draft.root} already has a different {subset} ({what}): "
            "import into another folder, or give the new one another name with --name"
        )


@contextmanager
def merging(out: Path, **options: Any) -> Iterator[Merge]:
    """Become the writer of a dataset. `options` are those of `ImportContext`."""
    with claim(out) as draft:
        if draft.plan_file.exists():
            raise BappsError(f"{out} holds an unfinished build: run that command again first")
        try:
            with (
                scratch_folder(draft.work / "import") as scratch,
                closing(Catalog(scratch / "catalog.sqlite")) as catalog,
            ):
                yield Merge(draft, ImportContext(catalog, scratch, **options))
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot write to {out}: {error}") from error


def note_skipped(index: Index, subsets: list[str]) -> None:
    skipped = [entry for entry in index.skipped if any(_is_of(entry, s) for s in subsets)]
    for entry in skipped[:_MOST_SKIPPED_SHOWN]:
        note(f"warning: {entry.path}: {entry.reason}")
    if (more := len(skipped) - _MOST_SKIPPED_SHOWN) > 0:
        note(f"warning: and {more:,} more, which `bapps info --json` lists")


def _is_of(entry: Skipped, subset: str) -> bool:
    return entry.path.startswith(f"{subset}/")
