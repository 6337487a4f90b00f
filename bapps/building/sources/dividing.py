"""Giving each new source to a split. A scene serves one split, and no source ever changes it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bapps._support.console import note
from bapps.building.manifest import usual_share
from bapps.building.sources.examining import Examiner, SourceToExamine
from bapps.building.sources.finding import FoundSource, check_present
from bapps.building.sources.hashing import Scan
from bapps.store.record import Pool, Record, Source
from bapps.store.scenes import find_scenes
from bapps.store.subsets import split_of

SHARED_FRAME_ADVICE = (
    "If they are different pictures that only share a frame, as screenshots of one window do, set "
    "group_scenes = false in the manifest, and build into a new folder"
)
_LARGE_SCENE = 8
"""A scene of this many new photos is worth a note, if they are a tenth of all."""


class _Scene(NamedTuple):
    by_split: dict[str, Source]
    """For each split that the scene serves, one of its sources there."""
    newcomers: list[FoundSource]


def add_sources(
    record: Record,
    found: Sequence[FoundSource],
    shares: Mapping[str, float],
    examiner: Examiner,
    scan: Scan,
) -> None:
    """Add the usable new sources to their pools. `shares` divides those that could join several."""
    for name in sorted({*record.splits, *(name for each in found for name in each.pools)}):
        record.pools.setdefault(name, Pool(split=name if name in record.splits else split_of(name)))
    new, unexamined = list(_new_sources(record, found, scan)), _unexamined(record, scan)
    examiner.examine(
        [SourceToExamine(s, record.is_moving(pools[0]), True) for s, pools in new + unexamined]
    )
    for source, _ in new:
        if source.unusable:
            scan.skip(source.name, _about(source, source.unusable))
    new, unexamined = ([e for e in some if not e.source.unusable] for some in (new, unexamined))
    if not new and not unexamined:
        return

    scenes = _scenes(record, new, unexamined, examiner, scan)
    for source, (name,) in unexamined:
        by_split = scenes[source.scene or ""].by_split
        if by_split.keys() - {record.pools[name].split}:
            source.unusable = _objection(by_split)
        else:
            by_split.setdefault(record.pools[name].split, source)
    _give_splits(record, list(scenes.values()), shares)
    skipped = []
    for source, pools in new:
        by_split = scenes[source.scene or ""].by_split
        joined = [name for name in pools if by_split.keys() == {record.pools[name].split}]
        for name in joined:
            record.pools[name].sources.append(source)
        if not joined:
            scan.skip(source.name, _about(source, _objection(by_split)))
            skipped.append(source)
    _note_grouping([source for source, pools in new if pools[0] in record.splits], skipped, scan)


def _note_grouping(photos: Sequence[Source], skipped: Sequence[Source], scan: Scan) -> None:
    """Name the way out if grouping cost photos, or put many in one scene.

    Screenshots of one window look like shots of a fixed camera. Only the user knows which they are.
    """
    for scene, count in Counter(photo.scene for photo in photos).most_common(1):
        if skipped:
            scan.has_skipped_scenes = True
            note(
                f"{len(skipped):,} pictures, such as {skipped[0].name}, are skipped, since another "
                f"split has their scene. {SHARED_FRAME_ADVICE}."
            )
        elif count >= max(_LARGE_SCENE, len(photos) / 10):
            first, second, *_ = sorted(photo.name for photo in photos if photo.scene == scene)
            note(
                f"{count:,} of {len(photos):,} photos, such as {first} and {second}, look like one "
                f"scene, so they serve one split. {SHARED_FRAME_ADVICE}."
            )


def _new_sources(record: Record, found: Sequence[FoundSource], scan: Scan) -> Iterator[FoundSource]:
    """The sources not yet in the record. Each photo comes once, ordered by content and seed."""
    known = {(name, s.key) for name, pool in record.pools.items() for s in pool.sources}
    outputs = {sha256 for _, source in record.sources() for sha256 in source.others.values()}
    photos: dict[str, FoundSource] = {}
    for each in sorted(found, key=lambda each: _precedence(record, each)):
        source, pools = each
        if pools[0] not in record.splits:
            outputs.update(source.others.values())
            if fresh := [name for name in pools if (name, source.key) not in known]:
                known.update((name, source.key) for name in fresh)
                yield FoundSource(source, fresh)
        elif (first := photos.setdefault(source.key, each)) is not each:
            scan.skip(source.name, f"the same file as {first.source.name}")
    for key in sorted(photos, key=lambda k: hashlib.sha256(f"{record.seed} {k}".encode()).digest()):
        serves = [split for split in record.splits if (split, key) in known]
        if serves and set(serves).isdisjoint(photos[key].pools):
            scan.skip(photos[key].source.name, f"it serves {serves[0]}, and stays there")
        elif not serves and key not in outputs:
            yield photos[key]


def _unexamined(record: Record, scan: Scan) -> list[FoundSource]:
    """Photos that format version 1 put in a split, but never decoded or cut a row from."""
    return [
        FoundSource(source, [name])
        for name, pool in record.pools.items()
        for source in pool.sources
        if not (source.signature or source.scene or source.unusable) and scan.has(source)
    ]


def _scenes(
    record: Record,
    new: list[FoundSource],
    unexamined: list[FoundSource],
    examiner: Examiner,
    scan: Scan,
) -> dict[str, _Scene]:
    """Name the scene of every source, old or new. The scenes come in the order of `new`."""
    not_old = {id(each.source) for each in unexamined}
    old = [
        (name, source)
        for name, pool in record.pools.items()
        for source in pool.sources
        if (source.signature or source.scene) and not source.unusable and id(source) not in not_old
    ]
    unsigned = [source for _, source in old if record.group_scenes and not source.signature]
    check_present(unsigned, scan, "new photos must be compared with them")
    examiner.complete_signatures()

    sources = [source for _, source in old] + [each.source for each in unexamined + new]
    for source, name in zip(sources, find_scenes(sources), strict=True):
        source.scene = name
    scenes: dict[str, _Scene] = defaultdict(lambda: _Scene({}, []))
    for each in new:
        scenes[each.source.scene or ""].newcomers.append(each)
    for name, source in old:
        scenes[source.scene or ""].by_split.setdefault(record.pools[name].split, source)
    if leaks := [scene.by_split for scene in scenes.values() if len(scene.by_split) > 1]:
        note(
            f"warning: {len(leaks):,} scenes already serve two splits, such as that of "
            f"{_serving(leaks[0])}. Build into a new folder to keep them apart."
        )
    return scenes


def _give_splits(record: Record, scenes: Sequence[_Scene], shares: Mapping[str, float]) -> None:
    """Give a split to each scene that has none."""
    free: dict[tuple[str, ...], list[_Scene]] = defaultdict(list)
    for scene in scenes:
        if scene.newcomers and not scene.by_split:
            first = min(scene.newcomers, key=lambda each: _precedence(record, each))
            splits = _splits_of(record, first)
            if len(splits) == 1:
                scene.by_split[splits[0]] = first.source
            else:
                free[tuple(first.pools)].append(scene)
    for pools, waiting in free.items():
        wanted = shares if pools[0] in record.splits else _shares_of_clips(record, pools)
        have = Counter({record.pools[name].split: _usable(record.pools[name]) for name in pools})
        for scene in scenes:
            if len(scene.by_split) == 1:
                joining = sum(not set(pools).isdisjoint(each.pools) for each in scene.newcomers)
                have[next(iter(scene.by_split))] += joining
        for split, scene in _divided(waiting, have, wanted):
            scene.by_split[split] = scene.newcomers[0].source


def _divided(
    scenes: Sequence[_Scene], have: Counter[str], shares: Mapping[str, float]
) -> Iterator[tuple[str, _Scene]]:
    """Each smaller split takes scenes until it has its share. The largest split takes the rest."""
    largest = max(shares, key=lambda split: (shares[split], split == "train"))
    sizes = {position: len(scene.newcomers) for position, scene in enumerate(scenes)}
    total = sum(have[split] for split in shares) + sum(sizes.values())
    for split in (split for split in shares if split != largest):
        wanted = max(1, round(total * shares[split] / sum(shares.values())))
        kept_for_others = sum(not have[other] for other in shares if other != split)
        for position, size in list(sizes.items()):
            if len(sizes) > kept_for_others and have[split] + size / 2 <= wanted:
                have[split] += sizes.pop(position)
                yield split, scenes[position]
        if not have[split] and len(sizes) > kept_for_others:
            smallest = min(sizes, key=sizes.__getitem__)
            have[split] += sizes.pop(smallest)
            yield split, scenes[smallest]
    yield from ((largest, scenes[position]) for position in sizes)


def _splits_of(record: Record, found: FoundSource) -> list[str]:
    return sorted({record.pools[name].split for name in found.pools})


def _precedence(record: Record, found: FoundSource) -> tuple[int, float, bool]:
    """A sort key, which puts first the source that decides its scene's split.

    A source that the user gave to one split goes before one that could join any. Between two
    splits the smaller wins, since it can less afford to lose the scene.
    """
    splits = _splits_of(record, found)
    return len(splits), record.splits.get(splits[0], 0), splits[0] == "train"


def _shares_of_clips(record: Record, pools: Sequence[str]) -> dict[str, float]:
    splits = sorted({record.pools[name].split for name in pools})
    stated = all(split in record.splits for split in splits)
    return {split: record.splits[split] if stated else usual_share(split) for split in splits}


def _usable(pool: Pool) -> int:
    return sum(not source.unusable for source in pool.sources)


def _about(source: Source, reason: str) -> str:
    return reason if source.frame is None else f"frame {source.frame}: {reason}"


def _objection(by_split: Mapping[str, Source]) -> str:
    return f"the same scene as {_serving(by_split)}"


def _serving(by_split: Mapping[str, Source]) -> str:
    return " and ".join(f"{each.name}, which serves {split}" for split, each in by_split.items())
