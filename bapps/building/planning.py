"""Growing a record: which split each new source serves, and which sources the new rows use."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

from bapps._support.errors import BappsError
from bapps.building.leakage import OtherSplits
from bapps.building.request import Request
from bapps.building.scanning import Scan
from bapps.store.record import Pool, Record, Round, Segment, Source
from bapps.store.subsets import split_of

Survey = Callable[[str, Sequence[Source]], None]
"""Decodes sources meant for a pool, and fills in the `signature` or `unusable` of each."""


def starting_point(built: Record | None, request: Request) -> Record:
    """The record so far: the folder's own, or the one being regenerated if that continues it."""
    asked = request.record.model_copy(deep=True)
    for added in asked.rounds:
        for segment in added.segments:
            segment.stop = min(segment.stop, request.rows.get(segment.subset, 0))
        added.segments = [segment for segment in added.segments if segment.start < segment.stop]
    asked.rounds = [added for added in asked.rounds if added.segments]
    if built is None:
        return asked
    record = asked if _continues(asked, built) else built.model_copy(deep=True)
    record.designs, record.splits = built.designs | asked.designs, asked.splits
    return record


def _continues(longer: Record, shorter: Record) -> bool:
    def keys(record: Record, pool: str) -> list[str]:
        return [source.key for source in record.pools.get(pool, Pool(split="")).sources]

    ours, theirs = ([added.segments for added in r.rounds] for r in (longer, shorter))
    return ours[: len(theirs)] == theirs and all(
        keys(longer, name)[: len(pool.sources)] == keys(shorter, name)
        for name, pool in shorter.pools.items()
    )


def enrol(
    record: Record, found: dict[str | None, list[Source]], survey: Survey, scan: Scan
) -> None:
    """Add new sources to their pools. Those under None are divided among the splits.

    Sources of the smaller splits are decoded now. Those of the largest are compared with them
    when they are decoded for their rows, so that most photos are decoded only once.
    """
    largest = max(record.splits, key=lambda split: (record.splits[split], split == "train"))
    smaller = [split for split in record.splits if split != largest]
    own_pools = sorted(name for name in found if name and name not in record.splits)
    for name in [*own_pools, *record.splits]:
        record.pools.setdefault(name, Pool(split=split_of(name) if name in own_pools else name))
    for name in own_pools:
        known = {source.key for source in record.pools[name].sources}
        fresh = {source.key: source for source in found[name] if source.key not in known}
        _admit(record, name, list(fresh.values()), survey, scan)

    photos = _new_photos(record, found, [*smaller, largest, None], scan)
    shared = photos[None]
    for split in smaller:
        _admit(record, split, photos[split], survey, scan)
        while shared and (short := _shortfall(record, split, len(shared))) > 0:
            _admit(record, split, shared[:short], survey, scan)
            del shared[:short]
    record.pools[largest].sources += photos[largest] + shared


def _new_photos(
    record: Record, found: dict[str | None, list[Source]], order: list[str | None], scan: Scan
) -> dict[str | None, list[Source]]:
    """Each file once, in an order that its content and the seed decide."""
    enrolled = {
        sha256
        for name, pool in record.pools.items()
        for source in pool.sources
        for sha256 in ([source.sha256] if name in record.splits else source.others.values())
    }
    first: dict[str, Source] = {}
    photos: dict[str | None, list[Source]] = {split: [] for split in order}
    for split in order:
        for source in found.get(split, []):
            if first.setdefault(source.sha256, source) is not source:
                scan.skip(source.name, f"the same file as {first[source.sha256].name}")
            elif source.sha256 not in enrolled:
                photos[split].append(source)
        photos[split].sort(key=lambda s: hashlib.sha256(f"{record.seed} {s.key}".encode()).digest())
    return photos


def _shortfall(record: Record, split: str, undivided: int) -> int:
    """How many more photos a split should get. One is kept for each other split that has none."""
    have = {name: len(record.pools[name].sources) for name in record.splits}
    share = record.splits[split] / sum(record.splits.values())
    wanted = max(1, round(share * (sum(have.values()) + undivided)))
    spare = undivided - sum(not count for name, count in have.items() if name != split)
    return min(wanted - have[split], spare)


def _admit(record: Record, name: str, sources: list[Source], survey: Survey, scan: Scan) -> None:
    if not sources:
        return
    pool = record.pools[name]
    survey(name, sources)
    others = OtherSplits(record, pool.split)
    for source in sources:
        if reason := source.unusable or others.objection(source.signature or ""):
            scan.skip(
                source.name, reason if source.frame is None else f"frame {source.frame}: {reason}"
            )
        else:
            pool.sources.append(source)


def add_round(record: Record, rows: dict[str, int], libraries: dict[str, str], scan: Scan) -> None:
    """Plan the rows that each subset lacks."""
    segments = list(_segments(record, rows, scan))
    if segments:
        record.rounds.append(Round(segments=segments, libraries=libraries))


def _segments(record: Record, rows: dict[str, int], scan: Scan) -> Iterator[Segment]:
    for subset, stop in rows.items():
        start, earlier = record.rows(subset), record.segments(subset)
        if stop <= start:
            continue
        pool = record.pools.get(record.designs[subset].pool)
        if pool is None or not pool.sources:
            raise BappsError(_too_few(record, subset, scan))
        slots, offset, run = len(pool.sources), 0, record.designs[subset].run
        if earlier:
            # An unchanged pool is continued, so that growing equals building at once.
            last = earlier[-1]
            offset = last.offset if last.slots == slots else (last.slots - start // run) % slots
        yield Segment(subset=subset, start=start, stop=stop, slots=slots, offset=offset, run=run)


def _too_few(record: Record, subset: str, scan: Scan) -> str:
    if record.designs[subset].pool == subset:
        return f"{subset} has no usable source{scan.first_skipped()}"
    usable = sum(len(record.pools[split].sources) for split in record.splits)
    return (
        f"too few photos: {usable} usable, and none is left for {split_of(subset)}; each of the "
        f"splits {', '.join(record.splits)} needs its own{scan.first_skipped()}"
    )
