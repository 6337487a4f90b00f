"""Decoding each new source once before rows are planned, to learn its scene and if it is usable."""

import contextlib
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.parts import in_parts
from bapps.building.boxes import DetailedBoxes
from bapps.building.executors import Workers
from bapps.building.sources.decoding import Picture, open_picture
from bapps.building.sources.hashing import Scan
from bapps.photos.photo import Photo
from bapps.photos.signatures import Signature
from bapps.store.record import Record, Source

KEPT_FOLDER = "pictures"
"""In the work folder: decoded photos, so that cutting their rows need not decode them again."""

_MOST_KEPT_BYTES = 4 * 2**30
_BYTES_A_PICTURE = 2 * 2**20
_LEAST_KEPT_PIXELS = 256 * 256
"""A smaller photo is decoded about as quickly as it is written and read."""
_MOST_AT_ONCE = 32
_PLAIN_RANGE = 64
"""A photo whose miniature spans more grey levels than this is not searched for detail."""


class Errand(NamedTuple):
    """A source that a worker is to decode."""

    source: Source
    is_moving: bool
    is_new: bool
    """A source that has given rows stays usable, even if today's checks would refuse it."""


class Survey:
    """Fills in the `signature` and `plain`, or else the `unusable`, of sources."""

    def __init__(
        self, record: Record, scan: Scan, workers: Workers, unfinished: Record | None = None
    ) -> None:
        self._record, self._scan, self._workers = record, scan, workers
        earlier = unfinished.sources() if unfinished else ()
        self._known = {(s.key, s.hashes): s for _, s in earlier if s.has_landmarks}
        self._folder, self._room = Path(), 0

    def keep_pictures(self, folder: Path, spare_bytes: int) -> None:
        self._folder, self._room = folder, min(_MOST_KEPT_BYTES, spare_bytes // 2)

    def complete_signatures(self) -> None:
        """Compute the signatures that the record lacks, as an export's does, where files exist."""
        self.examine(
            [
                Errand(source, self._record.is_moving(name), is_new=False)
                for name, pool in self._record.pools.items()
                for source in pool.sources
                if not (source.has_landmarks or source.unusable) and self._scan.has(source)
            ]
        )

    def examine(self, errands: Sequence[Errand]) -> None:
        unseen = []
        for errand in errands:
            if known := self._known.get((errand.source.key, errand.source.hashes)):
                _learn(errand.source, known)
            else:
                unseen.append(errand)
        unseen.sort(key=lambda errand: errand.source.frame or 0)  # Videos are read forwards.
        unseen.sort(key=lambda errand: errand.source.sha256)
        step = min(_MOST_AT_ONCE, len(unseen) // (32 * max(1, self._workers.count())))
        batches = in_parts(tuple(unseen), step)
        if unseen:
            with progress("Examining photos", len(unseen)) as advance:
                for batch, done in self._workers.each(batches, self._submit):
                    for errand, examined in zip(batch, done.result(), strict=True):
                        _learn(errand.source, examined)
                    advance(len(batch))

    def _submit(self, executor: Executor, batch: Sequence[Errand]) -> Future:
        paths = {sha: self._scan.paths[sha] for errand in batch for sha in errand.source.hashes}
        self._room -= len(batch) * _BYTES_A_PICTURE
        folder = self._folder if self._room >= 0 else None
        keeps_reduced = any(d.patches == "detailed" for d in self._record.designs.values())
        return executor.submit(_examine, batch, paths, self._record.max_side, folder, keeps_reduced)


def kept_picture(folder: Path, source: Source) -> Photo | None:
    """The source's `Picture.working`, if the survey kept it."""
    try:
        with (folder / f"{source.sha256}.npy").open("rb") as file:
            return Photo.of(np.load(file), int(np.load(file)))
    except (FileNotFoundError, EOFError, ValueError):  # A full disk may have cut it short.
        return None


def _learn(source: Source, examined: Source) -> None:
    for name in ("signature", "plain", "unusable"):
        setattr(source, name, getattr(examined, name))


def _examine(
    batch: Sequence[Errand],
    paths: Mapping[str, str],
    max_side: int | None,
    folder: Path | None,
    keeps_reduced: bool,
) -> list[Source]:
    for source, is_moving, is_new in batch:
        try:
            picture = open_picture(source, paths, max_side, moving=is_moving, is_new=is_new)
            pixels, factor = picture.working().pixels(), picture.working().factor
            signature = Signature.of(pixels)
            if is_new:
                _check_usable(picture, signature)
                source.plain = _is_plain(pixels, signature)
        except BappsError as error:
            source.unusable = str(error) if is_new else None
            continue
        source.signature = signature.to_text()
        is_of_use = type(picture) is Picture and (keeps_reduced or factor == 1)
        if folder and is_of_use and pixels.size >= 3 * _LEAST_KEPT_PIXELS:
            with contextlib.suppress(OSError), (folder / f"{source.sha256}.npy").open("xb") as file:
                np.save(file, pixels)
                np.save(file, factor)
    return [errand.source for errand in batch]


def _check_usable(picture: Picture, signature: Signature) -> None:
    picture.examine()
    if signature.is_blank:
        raise BappsError("blank: all one colour")


def _is_plain(pixels: np.ndarray, signature: Signature) -> bool:
    if np.ptp(signature.miniature) > _PLAIN_RANGE or min(pixels.shape[:2]) < 64:
        return False
    photo = Photo.of(pixels)
    scales = [photo.reduced(factor) for factor in (1, 2, 4) if min(pixels.shape[:2]) >= 64 * factor]
    return not DetailedBoxes(scales, size=64, margin=0).show_something
