"""A source, decoded: the reference picture, and the methods' versions of it where it has any."""

import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bapps._support.errors import BappsError
from bapps.photos.likeness import is_blank, signature
from bapps.photos.photo import Box, Photo
from bapps.photos.reading import decode, read_bytes
from bapps.photos.video import read_trio
from bapps.store.record import Source
from distortions import Stream

_BOX_CANDIDATES = 4


class Scene:
    """A photo, with the outputs of the user's methods if it is their ground truth."""

    def __init__(self, source: Source, photo: Photo, outputs: Mapping[str, Photo]) -> None:
        self.source, self.photo, self._versions = source, photo, dict(outputs)

    def version(self, method: str) -> Photo:
        return self._versions[method]

    def expect(self, area: int) -> None:
        """Convert the whole photo once, if that is less than the pixels about to be cut."""
        if area > self.photo.width * self.photo.height:
            self.photo = Photo.of(self.photo.pixels())

    def draw_box(self, stream: Stream, size: int, margin: int) -> Box:
        corner = []
        for length in (self.photo.width, self.photo.height):
            # The margin should be real content, but must not crowd a small photo's boxes.
            inset = min(margin, (length - size) // 4)
            corner.append(inset + stream.integer(length - size - 2 * inset + 1))
        return corner[0], corner[1], corner[0] + size, corner[1] + size

    def examine(self) -> str:
        """The signature; or an error, if no row can come from this scene."""
        signed = signature(self.photo)
        if is_blank(signed):
            raise BappsError("blank: all one colour")
        return signed


class Moment(Scene):
    """A frame between its neighbours. Interpolation sees them whole."""

    def __init__(self, source: Source, before: Photo, photo: Photo, after: Photo) -> None:
        super().__init__(source, photo, {})
        self._before, middle, self._after = before.pixels(), photo.pixels(), after.pixels()
        if np.array_equal(middle, self._before) or np.array_equal(middle, self._after):
            raise BappsError("a repeated frame, in which nothing moves")

    def version(self, method: str) -> Photo:
        from generators.interpolation import METHODS

        if method not in self._versions:
            self._versions[method] = Photo.of(METHODS[method](self._before, self._after))
        return self._versions[method]

    def draw_box(self, stream: Stream, size: int, margin: int) -> Box:
        """The liveliest of a few, since methods do not differ where nothing moves."""
        return max(
            [Scene.draw_box(self, stream, size, margin) for _ in range(_BOX_CANDIDATES)],
            key=self._motion,
        )

    def _motion(self, box: Box) -> int:
        window = slice(box[1], box[3]), slice(box[0], box[2])
        return int(np.abs(self._before[window].astype(np.int16) - self._after[window]).sum())


def open_scene(
    source: Source,
    paths: Mapping[str, str],
    max_side: int | None,
    *,
    moving: bool,
    rough: bool = False,
) -> Scene:
    """Decode a source. A `BappsError` means that it is unusable, now and on any later run."""
    read = functools.partial(_read, paths, max_side)
    if source.frame is not None:
        frames = read_trio(Path(paths[source.sha256]), source.frame)
        return Moment(source, *(Photo.of(frame).shrunk(max_side) for frame in frames))
    photo = read(source.sha256, rough and not source.others)
    others = {role: read(sha256, False) for role, sha256 in source.others.items()}
    for role, other in others.items():
        if (other.width, other.height) != (photo.width, photo.height):
            raise BappsError(
                f"it is {photo.width}×{photo.height}, but {role!r} is {other.width}×{other.height}"
            )
    if moving:
        return Moment(source, others["before"], photo, others["after"])
    return Scene(source, photo, others)


def _read(paths: Mapping[str, str], max_side: int | None, sha256: str, rough: bool) -> Photo:
    path = Path(paths[sha256])
    data = read_bytes(path)
    if hashlib.sha256(data).hexdigest() != sha256:
        raise OSError(f"{path} changed while it was in use: run the command again")
    return decode(data, path.suffix, rough=rough).shrunk(max_side)
