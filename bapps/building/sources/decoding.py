"""A source, decoded: the photo at each scale that rows are cut from, and methods' versions."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from bapps._support.errors import BappsError
from bapps.building.sources.boxes import Boxes, DetailedBoxes, Place, UniformBoxes
from bapps.photos.aligning import align
from bapps.photos.photo import Box, Photo
from bapps.photos.reading import decode, read_bytes
from bapps.photos.video import read_trio, why_no_motion
from bapps.store.record import Design, Record, Source
from distortions import Stream

WORKING_SIDE = 720
"""Detailed patches are cut from a photo that is halved until its shorter side is within this."""

_MOTION_CANDIDATES = 4
_USUAL_CONTEXT = 24

PhotoDecoder = Callable[[int | None], Photo]
"""Decodes a photo, halved until its shorter side is within the given length, if one is given."""


class Picture:
    """A photo that rows are cut from. It is decoded when first needed, at the size needed."""

    def __init__(self, source: Source, read: PhotoDecoder) -> None:
        self.source = source
        self._read = read
        self._photos: dict[int | None, Photo] = {}
        self._scales: dict[tuple, list[Photo]] = {}
        self._boxes: dict[tuple, DetailedBoxes] = {}

    def full(self) -> Photo:
        return self._within(None)

    def working(self) -> Photo:
        """The largest scale of most patch sizes. It depends on the file and `max_side` only."""
        return self._within(WORKING_SIDE)

    def scales(self, design: Design) -> list[Photo]:
        """The photo at each scale that the subset may use, the largest first."""
        if design.patches == "uniform":
            return [self.full()]
        if design.box_settings not in self._scales:
            choose = self._stated_scales if design.scales else self._usual_scales
            self._scales[design.box_settings] = choose(design)
        return self._scales[design.box_settings]

    def uniform_boxes(self, design: Design) -> UniformBoxes:
        return UniformBoxes(self.full(), design.size, design.margin)

    def detailed_boxes(self, design: Design) -> DetailedBoxes:
        key = design.box_settings
        if key not in self._boxes:
            self._boxes[key] = DetailedBoxes(self.scales(design), design.size, design.margin)
        return self._boxes[key]

    def draw_place(self, boxes: Boxes, stream: Stream) -> Place:
        return boxes.draw(stream)

    def version(self, method: str) -> Photo:
        """A method's picture, of the size of `full`."""
        raise KeyError(method)

    def expect(self, rows: int, design: Design) -> None:
        """Convert the whole photo to sRGB now, if these rows would convert more than that."""
        if design.patches == "uniform":
            full = self.full()
            if rows * (design.size + 2 * _USUAL_CONTEXT) ** 2 > full.width * full.height:
                self._photos[None] = full.converted()

    def check_usable(self) -> None:
        """Raise a `BappsError` if this kind of source rules out rows from it."""

    def adopt(self, working: Photo) -> None:
        """Use what `working` gave in another process, in place of decoding the file."""
        self._photos[WORKING_SIDE] = working
        if working.factor == 1:
            self._photos[None] = working

    def _usual_scales(self, design: Design) -> list[Photo]:
        scales = [self._within(longest_unhalved_side(design)).converted()]
        # A scale under two and a half patches across would give much the same patch each time.
        while min(scales[-1].size) >= 5 * design.size:
            scales.append(scales[-1].reduced(2))
        return scales

    def _stated_scales(self, design: Design) -> list[Photo]:
        full, (first, *others) = self.full(), (round(1 / scale) for scale in design.scales or ())
        fitting = (factor for factor in others if min(full.size) // factor >= design.size)
        return [full.reduced(min(factor, *full.size)).converted() for factor in (first, *fitting)]

    def _within(self, shorter_side: int | None) -> Photo:
        if shorter_side not in self._photos:
            self._photos[shorter_side] = self._read(shorter_side)
        return self._photos[shorter_side]


class Truth(Picture):
    """Ground truth with methods' outputs. Shrinking would hide their faults: it has one scale."""

    def __init__(self, source: Source, photo: Photo, outputs: Mapping[str, Photo]) -> None:
        super().__init__(source, photo.within)
        self._versions = dict(outputs)

    def scales(self, design: Design) -> list[Photo]:
        return [self.full()]

    def version(self, method: str) -> Photo:
        return self._versions[method]


class Moment(Truth):
    """A frame between its neighbours. Interpolation sees them whole."""

    def __init__(self, source: Source, before: Photo, photo: Photo, after: Photo) -> None:
        super().__init__(source, photo, {})
        self._before, self._after = before.pixels(), after.pixels()

    def version(self, method: str) -> Photo:
        from generators.interpolation import METHODS

        if method not in self._versions:
            self._versions[method] = Photo.of(METHODS[method](self._before, self._after))
        return self._versions[method]

    def draw_place(self, boxes: Boxes, stream: Stream) -> Place:
        """The liveliest of a few, since methods do not differ where nothing moves."""
        places = [boxes.draw(stream) for _ in range(_MOTION_CANDIDATES)]
        return max(places, key=lambda place: self._motion(place.box))

    def check_usable(self) -> None:
        if reason := why_no_motion([self._before, self.full().pixels(), self._after]):
            raise BappsError(reason)

    def _motion(self, box: Box) -> int:
        window = slice(box[1], box[3]), slice(box[0], box[2])
        return int(np.abs(self._before[window].astype(np.int16) - self._after[window]).sum())


class SourceFiles(NamedTuple):
    """Where the sources' files are, by hash, and how a dataset decodes them."""

    paths: Mapping[str, str]
    max_side: int | None
    white: int | None

    @classmethod
    def of(cls, record: Record, paths: Mapping[str, str]) -> Self:
        return cls(paths, record.max_side, record.white)

    def only(self, sources: Iterable[Source]) -> Self:
        """With the files of these sources alone, which is less to send to a worker."""
        return self._replace(paths={sha: self.paths[sha] for s in sources for sha in s.hashes})

    def open(self, source: Source, *, is_moving: bool, is_new: bool = False) -> Picture:
        """A `BappsError`, now or on decoding, means that the source is unusable on any run."""
        if source.frame is not None:
            frames = read_trio(Path(self.paths[source.sha256]), source.frame)
            return Moment(source, *(Photo.of(frame).shrunk(self.max_side) for frame in frames))
        # A source that was once accepted stays so, since rows may have been cut from it.
        read = functools.partial(self._read, lenient=not is_new)
        if not source.others:
            return Picture(source, functools.partial(read, source.sha256))
        if source.aligned:
            unshrunk = self._replace(max_side=None)
            truth, *outputs = (unshrunk._read(sha, lenient=not is_new) for sha in source.hashes)
            try:
                aligned = align(truth, outputs, crop=source.aligned != "colour")
            except BappsError as error:
                raise BappsError(f"an output {error}") from error
            truth, *outputs = (photo.shrunk(self.max_side) for photo in aligned)
            return Truth(source, truth, dict(zip(source.others, outputs, strict=True)))
        photo = read(source.sha256)
        others = {role: read(sha256) for role, sha256 in source.others.items()}
        for role, other in others.items():
            if other.size != photo.size:
                raise BappsError(
                    f"it is {photo.width}×{photo.height}, "
                    f"but {role!r} is {other.width}×{other.height}"
                )
        if is_moving:
            return Moment(source, others["before"], photo, others["after"])
        return Truth(source, photo, others)

    def _read(self, sha256: str, shorter_side: int | None = None, *, lenient: bool) -> Photo:
        path = Path(self.paths[sha256])
        try:
            data = read_bytes(path)
            if hashlib.sha256(data).hexdigest() != sha256:
                raise OSError(f"{path} changed while it was in use: run the command again")
            decoded = functools.partial(
                decode, data, path.suffix, lenient=lenient, white=self.white
            )
            if self.max_side is None:
                return decoded(shorter_side)
            return decoded().shrunk(self.max_side).within(shorter_side)
        except MemoryError:
            # Not a skip: which photos a dataset uses must not depend on the machine.
            raise OSError(
                f"too little memory to decode {path}: move it away, or use fewer --workers"
            ) from None


def longest_unhalved_side(design: Design) -> int:
    """By default, a photo whose shorter side is longer than this is halved until it is not."""
    return max(WORKING_SIDE, 4 * design.size)
