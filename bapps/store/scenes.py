"""Which rows show the same scene. Such rows are not independent, and belong in one split."""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import xxhash

from bapps._support.groups import Groups
from bapps.photos.grouping import group_by_scene
from bapps.store.record import Record, Source
from bapps.store.rows import Rows

_AFTER_NAMES = 2**63
"""Added to the keys of photos and patches, so that they sort after the keys of scenes' names. A
scene is numbered by its least key, and so by its name wherever it has one."""


class Origin(NamedTuple):
    """The photo and the scene that a row's provenance names. Either may be empty."""

    photo: str
    scene: str


def origins_of(rows: Rows) -> list[Origin]:
    """Each row's origin. This reads all provenance, which is slow for a large dataset."""

    @functools.cache
    def origin(photo: str, scene: str) -> Origin:  # Many rows share one object.
        return Origin(photo, scene)

    def text(value: object) -> str:
        return "" if value is None else str(value)

    return [
        origin(text(told.get("photo_sha256") or told.get("photo")), text(told.get("scene")))
        for told in rows.each_provenance()
    ]


def scenes_of(*parts: Rows, origins: Iterable[list[Origin]] | None = None) -> np.ndarray:
    """An `int64` for each row of these parts in turn, equal for the rows of one scene.

    The rows of a photo, its copies, crops and burst neighbours share a scene, and so do those of a
    clip. Rows that name neither share one if they share a reference or, in JND, either patch.

    The numbers come from content, so they hold for a dataset's copies, exports and selections.
    Datasets with partly the same photos may number a scene differently: pass them together.
    A caller who has each part's `origins` saves reading them again.
    """
    scenes = Groups()
    records = {rows.root: rows.index.record for rows in parts if rows.index.record}
    for sha256, scene in _named_photos(list(records.values())):
        scenes.join(_AFTER_NAMES + _key(sha256), _key(scene))
    each_parts = zip(parts, origins or map(origins_of, parts), strict=True)
    links = [keys for rows, named in each_parts for keys in _keys_of(rows, named)]
    for keys in set(links):
        scenes.join(*keys)
    numbers = {keys: scenes.least(keys[0]) % _AFTER_NAMES for keys in set(links)}
    return np.array([numbers[keys] for keys in links], np.int64)


def _named_photos(records: list[Record]) -> Iterator[tuple[str, str]]:
    """Each photo's hash, with each name that its scene has in these records."""
    for record in records:
        yield from scenes_by_photo(record).items()
    if len(records) > 1:  # One may hold a copy or a crop of another's photo.
        sources = [each for record in records for _, each in record.sources() if not each.unusable]
        yield from zip((each.sha256 for each in sources), find_scenes(sources), strict=True)


def scenes_by_photo(record: Record) -> dict[str, str]:
    """The name of each usable photo's scene, by the photo's hash.

    A record of format version 1 names no scenes. Its miniatures still tell which photos are copies.
    """
    sources = [source for _, source in record.sources() if not source.unusable]
    unnamed = [source for source in sources if source.scene is None]
    named = {source.sha256: source.scene for source in sources if source.scene}
    return {s.sha256: name for s, name in zip(unnamed, find_scenes(unnamed), strict=True)} | named


def find_scenes(sources: list[Source]) -> list[str]:
    """Name each source's scene, from its signature and from what is known already."""
    scenes = Groups()
    first_with: dict[object, int] = {}
    signed = [position for position, source in enumerate(sources) if source.signature]
    alike = group_by_scene([sources[position].signature or "" for position in signed])
    ties = [(position, tie) for position, source in enumerate(sources) for tie in _ties(source)]
    for position, tie in [*ties, *zip(signed, alike, strict=True)]:
        scenes.join(position, first_with.setdefault(tie, position))
    firsts = (sources[scenes.least(position)] for position in range(len(sources)))
    return [first.scene or scene_named_after(first.sha256) for first in firsts]


def scene_named_after(sha256: str) -> str:
    """The name does not give the hash away, since that photo may stay out of an export."""
    return f"{_key(sha256):016x}"


def _ties(source: Source) -> Iterator[tuple[str, str]]:
    """What puts sources in one scene, whatever they look like."""
    yield "file", source.sha256
    if source.scene:
        yield "scene", source.scene
    elif source.others.keys() == {"before", "after"}:
        yield "folder of frames", str(PurePosixPath(source.name).parent)


def _keys_of(rows: Rows, origins: list[Origin]) -> Iterator[tuple[int, ...]]:
    """For each row, the keys that link it to others: those of its photo, or else of its patches."""
    named = {origin: tuple(_named_keys(origin)) for origin in set(origins)}
    unnamed = rows.take(np.array([not named[origin] for origin in origins], bool))
    patches = zip(*(unnamed.hashes([column]) for column in rows.kind.originals), strict=True)
    for origin in origins:
        yield named[origin] or tuple(_AFTER_NAMES + _key(patch) for patch in next(patches))


def _named_keys(origin: Origin) -> Iterator[int]:
    if origin.photo:
        yield _AFTER_NAMES + _key(origin.photo)
    if origin.scene:
        yield _key(origin.scene)


def _key(text: str) -> int:
    """Names of scenes and hashes of patches are keys already."""
    is_key = re.fullmatch("[0-9a-f]{16}", text)
    return (int(text, 16) if is_key else xxhash.xxh3_64_intdigest(text.encode())) % _AFTER_NAMES
