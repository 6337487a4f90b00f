"""Decoding each new source once before rows are planned, to learn its scene and if it is usable."""

import contextlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bapps._support.console import note, progress
from bapps._support.errors import BappsError
from bapps._support.parts import in_parts
from bapps.building.executors import Workers
from bapps.building.sources.boxes import DetailedBoxes
from bapps.building.sources.decoding import Picture, SourceFiles
from bapps.building.sources.hashing import Scan
from bapps.photos.own_pictures import NOT_A_PHOTO, is_sheet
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


class SourceToExamine(NamedTuple):
    source: Source
    is_moving: bool
    is_new: bool
    """A source that has given rows stays usable, even if today's checks would refuse it."""


class _Findings(NamedTuple):
    signature: str | None = None
    plain: bool = False
    grey: bool = False
    unusable: str | None = None
    underfilled_peak: int | None = None
    """The largest sample of a 16-bit file that seems to hold fewer bits."""


class Examiner:
    """Fills in the `signature`, `plain` and `grey`, or else the `unusable`, of sources."""

    def __init__(
        self, record: Record, scan: Scan, workers: Workers, unfinished: Record | None = None
    ) -> None:
        self._record, self._workers = record, workers
        self._files = SourceFiles.of(record, scan.paths)
        self._scan = scan
        self._known = {
            (s.key, s.hashes): _Findings(s.signature, s.plain, s.grey, s.unusable)
            for _, s in (unfinished.sources() if unfinished else ())
            if s.has_landmarks
        }
        self._folder, self._room = Path(), 0

    def keep_pictures(self, folder: Path, spare_bytes: int) -> None:
        """Leave decoded photos in `folder` for `kept_picture`, in half the spare disk at most."""
        self._folder, self._room = folder, min(_MOST_KEPT_BYTES, spare_bytes // 2)

    def complete_signatures(self) -> None:
        """Compute the signatures that the record lacks, as an export's does, where files exist."""
        if self._record.group_scenes:
            self.examine(
                [
                    SourceToExamine(source, self._record.is_moving(name), is_new=False)
                    for name, pool in self._record.pools.items()
                    for source in pool.sources
                    if not (source.has_landmarks or source.unusable) and self._scan.has(source)
                ]
            )

    def examine(self, sources: Sequence[SourceToExamine]) -> None:
        unseen, peaks = [], {}
        for each in sources:
            if known := self._known.get((each.source.key, each.source.hashes)):
                self._enter(each, known)
            else:
                unseen.append(each)
        if not unseen:
            return
        # Videos are read forwards.
        unseen.sort(key=lambda each: (each.source.sha256, each.source.frame or 0))
        step = min(_MOST_AT_ONCE, len(unseen) // (32 * max(1, self._workers.count())))
        with progress("Examining photos", len(unseen)) as advance:
            for batch, results in self._workers.each(in_parts(unseen, step), self._call_for):
                for each, findings in zip(batch, results, strict=True):
                    self._enter(each, findings)
                    if findings.underfilled_peak is not None:
                        peaks[each.source.name] = findings.underfilled_peak
                advance(len(batch))
        if peaks:
            old = (source for _, source in self._record.sources())
            usable = sum(not s.unusable for s in [*old, *(each.source for each in sources)])
            _report_underfilled(peaks, usable)

    def _call_for(self, batch: Sequence[SourceToExamine]) -> partial[list[_Findings]]:
        self._room -= len(batch) * _BYTES_A_PICTURE
        folder = self._folder if self._room >= 0 else None
        keeps_halved = any(d.patches == "detailed" for d in self._record.designs.values())
        files = self._files.only(each.source for each in batch)
        return partial(_examine_all, batch, files, folder, keeps_halved)

    def _enter(self, examined: SourceToExamine, findings: _Findings) -> None:
        source = examined.source
        source.signature = findings.signature if self._record.group_scenes else None
        if examined.is_new:
            source.plain, source.grey = findings.plain, findings.grey
            source.unusable = findings.unusable


def kept_picture(folder: Path, source: Source) -> Photo | None:
    """The source's `Picture.working`, if it was kept when the source was examined."""
    try:
        with (folder / f"{source.sha256}.npy").open("rb") as file:
            return Photo.of(np.load(file), int(np.load(file)))
    except (FileNotFoundError, EOFError, ValueError):  # A full disk may have cut it short.
        return None


def _report_underfilled(peaks: dict[str, int], usable: int) -> None:
    """Warn of 16-bit files that use few of their bits, or refuse if they outnumber the others.

    They are either dark, or from a sensor with fewer bits. Only the user knows which.
    """
    peak = max(peaks.values())
    white = 2 ** next(bits for bits in (8, 10, 12, 14, 16) if peak < 2**bits) - 1
    message = (
        f"{len(peaks):,} files of 16 bits, such as {min(peaks)}, have no sample above {peak:,}, so "
        f"their patches would be nearly black. Set white = {white} in the manifest if that is "
        "their white, or white = 65535 if they are meant to be dark"
    )
    if len(peaks) > usable:
        raise BappsError(message)
    note(f"warning: {message}, and build into a new folder. In this one they are skipped.")


def _examine_all(
    batch: Sequence[SourceToExamine], files: SourceFiles, folder: Path | None, keeps_halved: bool
) -> list[_Findings]:
    results = []
    for source, is_moving, is_new in batch:
        try:
            picture = files.open(source, is_moving=is_moving, is_new=is_new)
            working = picture.working()
            if is_new and files.white is None and working.is_underfilled:
                reason = "16 bits, of which it uses too few: see the manifest's key white"
                results.append(_Findings(unusable=reason, underfilled_peak=working.peak))
                continue
            pixels = working.pixels()
            signature = Signature.of(pixels)
            if is_new:
                _check_usable(picture, pixels, signature)
        except BappsError as error:
            results.append(_Findings(unusable=str(error)))
            continue
        results.append(
            _Findings(signature.to_text(), _is_plain(pixels, signature), working.is_grey)
        )
        is_of_use = type(picture) is Picture and (keeps_halved or working.factor == 1)
        if folder and is_of_use and pixels.size >= 3 * _LEAST_KEPT_PIXELS:
            with contextlib.suppress(OSError), (folder / f"{source.sha256}.npy").open("xb") as file:
                np.save(file, pixels)
                np.save(file, working.factor)
    return results


def _check_usable(picture: Picture, pixels: np.ndarray, signature: Signature) -> None:
    picture.check_usable()
    if signature.is_blank:
        raise BappsError("blank: all one colour")
    if is_sheet(pixels):
        raise BappsError(NOT_A_PHOTO)


def _is_plain(pixels: np.ndarray, signature: Signature) -> bool:
    if np.ptp(signature.miniature) > _PLAIN_RANGE or min(pixels.shape[:2]) < 64:
        return False
    photo = Photo.of(pixels)
    scales = [photo.reduced(factor) for factor in (1, 2, 4) if min(pixels.shape[:2]) >= 64 * factor]
    return not DetailedBoxes(scales, size=64, margin=0).show_something
