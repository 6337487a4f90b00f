"""Looking for what two splits have in common."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from bapps.store.folder import Store
from bapps.store.index import GENERATED
from bapps.store.record import Source
from bapps.store.scenes import find_scenes
from bapps.store.subsets import SIDES, split_of
from bapps.verifying.result import Verification


class _Sightings:
    """For each key, one example from each split that has it."""

    def __init__(self) -> None:
        self._examples: dict[Hashable, dict[str, str]] = defaultdict(dict)

    def add(self, key: Hashable, subset: str, example: str) -> None:
        self._examples[key].setdefault(split_of(subset), example)

    def shared(self) -> Iterator[str]:
        for examples in self._examples.values():
            if len(examples) > 1:
                yield " and ".join(f"{split} (as {name})" for split, name in examples.items())


def check_splits(store: Store, result: Verification) -> None:
    if len({split_of(subset) for subset in store.index.subsets}) < 2:
        return
    unknown = _check_scenes(store, result)
    if unknown or any(subset.source != GENERATED for subset in store.index.subsets.values()):
        _check_patches(store, result)
    if unknown:
        result.unchecked.append(
            f"whether splits share a scene through {unknown:,} rows that name no photo"
        )


def _check_scenes(store: Store, result: Verification) -> int:
    """Return the number of rows whose photo is unknown."""
    record = store.index.record
    sources = [source for _, source in record.sources() if not source.unusable] if record else []
    used: dict[tuple[str, str], Source] = {}
    unknown = 0
    for subset in store.index.subsets:
        for told in store.unlabelled(subset).each_provenance():
            if "photo_sha256" not in told:
                unknown += 1
            elif (key := (subset, str(told["photo_sha256"]))) not in used:
                name, scene = str(told.get("photo")), told.get("scene") and str(told["scene"])
                used[key] = Source(name=name, sha256=key[1], scene=scene)
    if not used:
        return unknown
    scenes = _Sightings()
    names = find_scenes([*sources, *used.values()])[len(sources) :]
    for ((subset, _), photo), name in zip(used.items(), names, strict=True):
        scenes.add(name, subset, photo.name)
    faults = (f"leakage: one scene serves {splits}" for splits in scenes.shared())
    compared = {source.sha256 for source in sources if source.has_landmarks}
    if uncompared := {sha256 for _, sha256 in used} - compared:
        result.add("no photo serves two splits", faults)
        reason = "the dataset does not hold what they look like, so give them with --photos"
        if record and not record.group_scenes:
            reason = "the dataset was built with group_scenes = false"
        result.unchecked.append(
            f"whether {len(uncompared):,} photos have crops or bursts in another split: {reason}"
        )
    else:
        result.add("no photo, nor a copy, crop or burst of one, was found in two splits", faults)
    return unknown


def _check_patches(store: Store, result: Verification) -> None:
    rows, references = _Sightings(), _Sightings()
    for subset in store.index.subsets:
        part = store.unlabelled(subset)
        hashes = {column: part.hashes([column]).tolist() for column in part.columns}
        for position, row in enumerate(part.ids()):
            sides = sorted(hashes[side][position] for side in SIDES)
            own = [hashes[column][position] for column in part.kind.references]
            rows.add((*own, *sides), subset, row)
            for reference in own:
                references.add(reference, subset, row)
    faults = (f"leakage: one row serves {splits}" for splits in rows.shared())
    result.add("no row stands in two splits", faults)
    if shared := list(references.shared()):
        result.warnings.append(
            f"{len(shared):,} references serve two splits, such as {shared[0]}: scores on one "
            "split then flatter a metric that was trained on the other"
        )
