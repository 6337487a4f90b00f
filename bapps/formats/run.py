"""`bapps import`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps.formats.merging import merging, note_skipped
from bapps.formats.opening import open_sources
from bapps.formats.pixels import Resampling
from bapps.formats.source import Source
from bapps.store.drafts import Draft
from bapps.store.labels import HUMAN
from bapps.store.subsets import check_name, kind_of, select

Location = str | os.PathLike[str]


def import_dataset(
    sources: Location | Sequence[Location],
    out: Location,
    *,
    size: int | None = None,
    resample: str | None = None,
    only: str | Sequence[str] = "*",
    name: str | None = None,
    labels: str = HUMAN,
    min_votes: int | None = None,
    workers: int | None = None,
) -> dict[str, str]:
    """Add the subsets of the sources to a new or existing dataset, and say what became of each.

    Args:
        sources: Official folders or archives, CSV files, exports, or `hf://datasets/user/name`.
        size: The side of a patch. By default 64, or an export's own.
        resample: `bilinear`, the default, gives the published view; `nearest` the native one.
        only: The subsets to take, as names or globs.
        name: Another name for the one subset that is imported.
        labels: The label set for the source's `judge` or `same`. `model:NAME` marks a model's.
        min_votes: Leaves out the rows of a CSV file that have fewer. By default 6 for NIGHTS.
    """
    locations = [sources] if isinstance(sources, str | os.PathLike) else sources
    options = {"resampling": Resampling(size, resample), "min_votes": min_votes, "workers": workers}
    with merging(Path(out).expanduser(), **options) as merge:
        opened = [source for place in locations for source in open_sources(place, merge.job)]
        offered = by_name((source, source.subsets()) for source in opened)
        chosen = select(offered, only)
        if name is not None:
            _check_renaming(chosen, name)
        for subset in chosen:
            incoming = offered[subset].read(subset)
            if HUMAN in incoming.labels:
                incoming.labels[labels] = incoming.labels.pop(HUMAN)
            merge.add(name or subset, incoming)
        for source in opened:
            imported = [subset for subset in merge.outcomes if offered.get(subset) is source]
            _take_record(merge.draft, source, imported)
        merge.commit()
        note_skipped(merge.draft.index, list(merge.outcomes))
        return merge.outcomes


def by_name(listings: Iterable[tuple[Source, list[str]]]) -> dict[str, Source]:
    """The source of each subset."""
    offered: dict[str, Source] = {}
    for source, subsets in listings:
        for subset in subsets:
            if offered.setdefault(check_name(subset), source) is not source:
                raise BappsError(f"two of the sources hold {subset}: import one of them")
    return offered


def _check_renaming(chosen: list[str], name: str) -> None:
    if len(chosen) > 1:
        raise BappsError(f"--name fits one subset: choose it with --only from {', '.join(chosen)}")
    if kind_of(check_name(name)) != kind_of(chosen[0]):
        raise BappsError(f"the rows are {kind_of(chosen[0])}, so they cannot be named {name}")


def _take_record(draft: Draft, source: Source, imported: list[str]) -> None:
    """An export that came back whole keeps what regenerates it."""
    index, manifest, same = draft.index, source.manifest, set()
    if manifest is None:
        return
    for name in sorted(manifest.subsets.keys() & index.subsets.keys()):
        theirs, ours = manifest.subsets[name], index.subsets[name]
        if ours.digest == theirs.digest:
            same.add(name)
        elif name in imported and (ours.size, ours.view) == (theirs.size, theirs.view):
            note(f"warning: {name} no longer has the rows that it was exported with")
    recorded = set(index.record.designs if index.record else ())
    if manifest.record and same == manifest.subsets.keys() and recorded <= same:
        index.record, index.libraries = manifest.record, manifest.libraries
        for file in source.weights():
            draft.keep_weights(file, file.name)
