"""Identifying the user's files by content, from their headers and without decoding them."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.files import sha256_of
from bapps._support.threads import in_threads
from bapps.building.request import Outputs
from bapps.photos.aligning import why_sizes_differ
from bapps.photos.finding import find_files, is_our_output, why_no_photo
from bapps.photos.own_pictures import NOT_A_PHOTO, is_our_file
from bapps.photos.pairing import pair_names
from bapps.photos.photo import shrunk_size
from bapps.photos.reading import measure, read_bytes
from bapps.photos.video import VIDEO_SUFFIXES, measure_video
from bapps.store.index import Skipped
from bapps.store.record import Aligned, Source
from bapps.store.scenes import scene_named_after

MOMENTS_PER_CLIP = 32
_MOST_FILES_IN_MEMORY = 4


class ImageFile(NamedTuple):
    name: str
    sha256: str
    sides: tuple[int, int]
    """The shorter and the longer, since the header does not say which way is up."""
    is_ours: bool = False
    """Whether bapps wrote it."""


class Scan:
    """Hashes files, and makes sources of them. It keeps where each is, and what was left out."""

    def __init__(self, max_side: int | None) -> None:
        self._max_side = max_side
        self.paths: dict[str, str] = {}
        """By hash."""
        self.shorter_sides: dict[str, int] = {}
        """By hash, after any `max_side`."""
        self.skipped: list[Skipped] = []
        self.has_skipped_scenes = False
        """Whether a photo was left out since another split has its scene."""

    def skip(self, name: str, reason: str) -> None:
        self.skipped.append(Skipped(path=name, reason=reason))

    def has(self, source: Source) -> bool:
        return all(sha256 in self.paths for sha256 in source.hashes)

    def first_skipped(self) -> str:
        """A few skipped files with their reasons, in brackets, to end an error message."""
        shown = "; ".join(f"{each.path}: {each.reason}" for each in self.skipped[:3])
        return f" ({len(self.skipped)} skipped, such as {shown})" if shown else ""

    def photos(self, folder: Path, size: int, files: Iterable[Path] | None = None) -> list[Source]:
        if is_our_output(folder):
            raise BappsError(f"{folder} was written by bapps, and holds no photos")
        photos = []
        for image in self._images(folder, find_files(folder) if files is None else files, size):
            if image.is_ours:
                self.skip(image.name, NOT_A_PHOTO)
            else:
                photos.append(Source(name=image.name, sha256=image.sha256))
        return photos

    def outputs(self, given: Outputs, size: int) -> list[Source]:
        """Ground-truth images, each with the outputs that pair with it by name and size."""
        truth, methods, crop, pattern = given
        references = self._by_name(truth, size)
        others: dict[str, dict[str, str]] = {name: {} for name in references}
        for method, folder in methods.items():
            outputs = self._by_name(folder, 1)
            try:
                pairs = pair_names(references, outputs, pattern)
            except BappsError as error:
                raise BappsError(f"{folder}: {error}") from error
            for name, reference in references.items():
                if name not in pairs:
                    self.skip(f"{method}/{name}", f"missing from the outputs of {method}")
                elif reason := self._why_unfit(reference, outputs[pairs[name]], size, crop):
                    self.skip(f"{method}/{pairs[name]}", reason)
                else:
                    others[name][method] = outputs[pairs[name]].sha256
            for name in sorted(outputs.keys() - pairs.values()):
                self.skip(f"{method}/{name}", "its name fits no ground truth, or is ambiguous")
        sources = []
        aligned: Aligned = "colour and border" if crop else "colour"
        for name, image in references.items():
            if len(set(others[name].values()) - {image.sha256}) >= 2:
                sources.append(
                    Source(name=name, sha256=image.sha256, others=others[name], aligned=aligned)
                )
            else:
                self.skip(name, "fewer than two outputs differ from it and each other")
        return sources

    def moments(self, places: Sequence[Path], size: int) -> list[Source]:
        """Evenly spaced frames of each video or frame folder, with their neighbours."""
        clips = [clip for place in places for clip in self._clips(place, size) if clip]
        clips.sort(key=lambda clip: clip[0].sha256)
        # One frame of every clip, then the next of each, so that every clip is read forwards only.
        return [
            clip[turn] for turn in range(MOMENTS_PER_CLIP) for clip in clips if turn < len(clip)
        ]

    def _clips(self, place: Path, size: int) -> Iterable[list[Source]]:
        if not place.exists():
            raise BappsError(f"there is no video or folder {place}")
        frames: dict[Path, list[Path]] = defaultdict(list)
        for path in [place] if place.is_file() else find_files(place):
            if path == place or path.suffix.lower() in VIDEO_SUFFIXES:
                yield self._video(path, _name(path, place.parent if path == place else place), size)
            else:
                frames[path.parent].append(path)
        for paths in frames.values():
            paths.sort(key=lambda path: re.sub(r"\d+", lambda run: run[0].zfill(20), path.name))
            images = {image.name: image for image in self._images(place, paths, size)}
            in_order = [images.get(_name(path, place)) for path in paths if not why_no_photo(path)]
            trios = (in_order[at - 1 : at + 2] for at in _spread(len(in_order)))
            clip = [
                Source(name=b.name, sha256=b.sha256, others={"before": a.sha256, "after": c.sha256})
                for a, b, c in trios
                if a and b and c
            ]
            for source in clip:
                source.scene = scene_named_after(clip[0].sha256)
            yield clip

    def _video(self, path: Path, name: str, size: int) -> list[Source]:
        count, sides = measure_video(path)
        frames = _spread(count)
        if not frames:
            self.skip(name, "not a readable video of three frames or more")
            return []
        sha256 = sha256_of(path)
        if not self._admit(path, ImageFile(name, sha256, sides), size):
            return []
        return [Source(name=name, sha256=sha256, frame=frame) for frame in frames]

    def _by_name(self, folder: Path, size: int) -> dict[str, ImageFile]:
        return {image.name: image for image in self._images(folder, find_files(folder), size)}

    def _why_unfit(self, truth: ImageFile, output: ImageFile, size: int, crop: bool) -> str | None:
        if reason := why_sizes_differ(truth.sides[::-1], output.sides[::-1], crop):
            return reason
        # Another output may be trimmed as much, and on other edges.
        short, long = (min(a, 2 * b - a) for a, b in zip(truth.sides, output.sides, strict=True))
        is_too_small = min(shrunk_size(short, long, self._max_side)) < size
        return "trimmed too far to leave room for a patch" if is_too_small else None

    def _images(self, folder: Path, files: Iterable[Path], size: int) -> list[ImageFile]:
        paths = list(files)
        images = []
        identified = in_threads(self._identify, paths, _MOST_FILES_IN_MEMORY)
        with progress("Reading files", len(paths)) as advance:
            for path, found in zip(paths, identified, strict=True):
                name = _name(path, folder)
                if isinstance(found, str):
                    self.skip(name, found)
                elif self._admit(path, image := ImageFile(name, *found), size):
                    images.append(image)
                advance(1)
        return images

    def _admit(self, path: Path, image: ImageFile, size: int) -> bool:
        """Remember the file, and say whether it is large enough for patches of this size."""
        shorter = min(shrunk_size(*image.sides, self._max_side))
        self.paths[image.sha256], self.shorter_sides[image.sha256] = str(path.absolute()), shorter
        if shorter < size:
            reason = f"smaller than a patch: a side has {shorter} px, and a patch {size}"
            self.skip(image.name, reason)
        return shorter >= size

    @staticmethod
    def _identify(path: Path) -> tuple[str, tuple[int, int], bool] | str:
        """The rest of a file's `ImageFile`, or why it is of no use."""
        if reason := why_no_photo(path):
            return reason
        try:
            data = read_bytes(path)
            sides = measure(data, path.suffix)
        except BappsError as error:
            return str(error)
        except PermissionError:
            return "no permission to read it"
        is_ours = is_our_file(path.resolve(), data)
        return hashlib.sha256(data).hexdigest(), (min(sides), max(sides)), is_ours


def _name(path: Path, folder: Path) -> str:
    return os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace")


def _spread(frames: int) -> list[int]:
    """Places of frames that have a neighbour on both sides."""
    inner = frames - 2
    count = min(inner, MOMENTS_PER_CLIP)
    return [1 + turn * inner // count for turn in range(count)]
