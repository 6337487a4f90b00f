"""Giving each new source to a split. A scene serves one split, and no source ever changes it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bapps._support.console import note
from bapps.building.manifest import usual_share
from bapps.building.sources.examining import Errand, Survey
from bapps.building.sources.finding import Offer, check_present
from bapps.building.sources.hashing import Scan
from bapps.store.record import Pool, Record, Source
from bapps.store.scenes import find_scenes
from bapps.store.subsets import split_of


class _Scene(NamedTuple):
    holders: dict[str, Source]
    """By split, a source of this scene that serves it."""
    offers: list[Offer]


def enrol(
    record: Record, offers: Sequence[Offer], shares: Mapping[str, float], survey: Survey, scan: Scan
) -> None:
    """Add the usable new sources to their pools. `shares` divides those that could join several."""
    for name in sorted({*record.splits, *(name for offer in offers for name in offer.pools)}):
        record.pools.setdefault(name, Pool(split=name if name in record.splits else split_of(name)))
    offers = list(_new_offers(record, offers, scan))
    untried = _untried(record, scan)
    survey.examine(
        [Errand(s, record.is_moving(pools[0]), is_new=True) for s, pools in offers + untried]
    )
    for source, _ in offers:
        if source.unusable:
            scan.skip(source.name, _about(source, source.unusable))
    offers, untried = ([o for o in some if not o.source.unusable] for some in (offers, untried))
    if not offers and not untried:
        return

    scenes = _scenes(record, offers, untried, survey, scan)
    for source, (name,) in untried:
        holders = scenes[source.scene or ""].holders
        if holders.keys() - {record.pools[name].split}:
            source.unusable = _objection(holders)
        else:
            holders.setdefault(record.pools[name].split, source)
    _settle(record, list(scenes.values()), shares)
    for source, pools in offers:
        holders = scenes[source.scene or ""].holders
        joined = [name for name in pools if holders.keys() == {record.pools[name].split}]
        for name in joined:
            record.pools[name].sources.append(source)
        if not joined:
            scan.skip(source.name, _about(source, _objection(holders)))


def _new_offers(record: Record, offers: Sequence[Offer], scan: Scan) -> Iterator[Offer]:
    """What the record lacks. Photos come once each, in an order that content and seed decide."""
    known = {(name, s.key) for name, pool in record.pools.items() for s in pool.sources}
    outputs = {sha256 for _, source in record.sources() for sha256 in source.others.values()}
    photos: dict[str, Offer] = {}
    for offer in sorted(offers, key=lambda offer: _claim(record, offer)):
        source, pools = offer
        if pools[0] not in record.splits:
            outputs.update(source.others.values())
            if fresh := [name for name in pools if (name, source.key) not in known]:
                known.update((name, source.key) for name in fresh)
                yield Offer(source, fresh)
        elif (first := photos.setdefault(source.key, offer)) is not offer:
            scan.skip(source.name, f"the same file as {first.source.name}")
    for key in sorted(photos, key=lambda k: hashlib.sha256(f"{record.seed} {k}".encode()).digest()):
        serves = [split for split in record.splits if (split, key) in known]
        if serves and set(serves).isdisjoint(photos[key].pools):
            scan.skip(photos[key].source.name, f"it serves {serves[0]}, and stays there")
        elif not serves and key not in outputs:
            yield photos[key]


def _untried(record: Record, scan: Scan) -> list[Offer]:
    """Photos that format version 1 put in a split, but never decoded or cut a row from."""
    return [
        Offer(source, [name])
        for name, pool in record.pools.items()
        for source in pool.sources
        if not (source.signature or source.scene or source.unusable) and scan.has(source)
    ]


def _scenes(
    record: Record, offers: list[Offer], untried: list[Offer], survey: Survey, scan: Scan
) -> dict[str, _Scene]:
    """Name the scene of every source, old or new. The scenes come in the order of their offers."""
    passed = {id(offer.source) for offer in untried}
    old = [
        (name, source)
        for name, pool in record.pools.items()
        for source in pool.sources
        if (source.signature or source.scene) and not source.unusable and id(source) not in passed
    ]
    unsigned = [source for _, source in old if not source.signature]
    check_present(unsigned, scan, "new photos must be compared with them")
    survey.complete_signatures()

    sources = [source for _, source in old] + [offer.source for offer in untried + offers]
    for source, name in zip(sources, find_scenes(sources), strict=True):
        source.scene = name
    scenes: dict[str, _Scene] = defaultdict(lambda: _Scene({}, []))
    for offer in offers:
        scenes[offer.source.scene or ""].offers.append(offer)
    for name, source in old:
        scenes[source.scene or ""].holders.setdefault(record.pools[name].split, source)
    if leaks := [scene.holders for scene in scenes.values() if len(scene.holders) > 1]:
        note(
            f"warning: {len(leaks):,} scenes already serve two splits, such as that of "
            f"{_serving(leaks[0])}. Build into a new folder to keep them apart."
        )
    return scenes


def _settle(record: Record, scenes: Sequence[_Scene], shares: Mapping[str, float]) -> None:
    """Give a split to each scene that has none."""
    free: dict[tuple[str, ...], list[_Scene]] = defaultdict(list)
    for scene in scenes:
        if scene.offers and not scene.holders:
            first = min(scene.offers, key=lambda offer: _claim(record, offer))
            splits = _splits_of(record, first)
            if len(splits) == 1:
                scene.holders[splits[0]] = first.source
            else:
                free[tuple(first.pools)].append(scene)
    for pools, waiting in free.items():
        wanted = shares if pools[0] in record.splits else _shares_of_clips(record, pools)
        have = Counter({record.pools[name].split: _usable(record.pools[name]) for name in pools})
        for scene in scenes:
            if len(scene.holders) == 1:
                offered = sum(not set(pools).isdisjoint(offer.pools) for offer in scene.offers)
                have[next(iter(scene.holders))] += offered
        for split, scene in _divided(waiting, have, wanted):
            scene.holders[split] = scene.offers[0].source


def _divided(
    scenes: Sequence[_Scene], have: Counter[str], shares: Mapping[str, float]
) -> Iterator[tuple[str, _Scene]]:
    """Smaller splits take scenes in order up to their share of sources, the largest the rest."""
    largest = max(shares, key=lambda split: (shares[split], split == "train"))
    sizes = {position: len(scene.offers) for position, scene in enumerate(scenes)}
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


def _splits_of(record: Record, offer: Offer) -> list[str]:
    return sorted({record.pools[name].split for name in offer.pools})


def _claim(record: Record, offer: Offer) -> tuple[int, float, bool]:
    """A sort key. A scene follows its first offer: one for a single split, the smaller first."""
    splits = _splits_of(record, offer)
    return len(splits), record.splits.get(splits[0], 0), splits[0] == "train"


def _shares_of_clips(record: Record, pools: Sequence[str]) -> dict[str, float]:
    splits = sorted({record.pools[name].split for name in pools})
    stated = all(split in record.splits for split in splits)
    return {split: record.splits[split] if stated else usual_share(split) for split in splits}


def _usable(pool: Pool) -> int:
    return sum(not source.unusable for source in pool.sources)


def _about(source: Source, reason: str) -> str:
    return reason if source.frame is None else f"frame {source.frame}: {reason}"


def _objection(holders: Mapping[str, Source]) -> str:
    return f"the same scene as {_serving(holders)}"


def _serving(holders: Mapping[str, Source]) -> str:
    return " and ".join(f"{each.name}, which serves {split}" for split, each in holders.items())
