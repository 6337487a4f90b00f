"""Frames of a video. Seeking is inexact in many formats, so videos are read in order."""

import functools
import os
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from bapps._support.errors import BappsError

VIDEO_SUFFIXES = {
    *(".3g2", ".3gp", ".asf", ".avi", ".dv", ".flv", ".m2t", ".m2ts", ".m2v", ".m4v", ".mjpeg"),
    *(".mkv", ".mod", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".tod"),
    *(".ts", ".vob", ".webm", ".wmv", ".y4m"),
}

# Frames are compared in grey, reduced to about this shorter side, which averages out codec noise.
_COMPARED_SIDE = 96
_MOST_NOISE = 16
"""In grey levels: a repeated frame differs by no more, even after a codec's key frame."""
_LAYOUT_SIZE = (16, 16)
"""Motion changes a miniature of this size little, and a cut changes it a lot."""
_LEAST_CUT, _SURE_CUT = 8, 32
"""Mean changes of that miniature, in grey levels. Between the two, a cut is a sudden change."""


def measure_video(path: Path) -> tuple[int, tuple[int, int]]:
    """The number of frames, counted since a header's is an estimate; and their width and height."""
    capture = _capture(path)
    size = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    return sum(1 for _ in iter(capture.grab, False)), size


def read_trio(path: Path, frame: int) -> list[np.ndarray]:
    """A frame between its two neighbours, as RGB."""
    return _reader(path, path.stat().st_mtime_ns).trio(frame)


def why_no_motion(trio: Sequence[np.ndarray]) -> str | None:
    """Why the middle one of three frames cannot be interpolated from the others, if it cannot."""
    factor = max(1, min(trio[0].shape[:2]) // _COMPARED_SIDE)
    greys = [Image.fromarray(frame).convert("L").reduce(factor) for frame in trio]
    layouts = [grey.resize(_LAYOUT_SIZE, Image.Resampling.BOX) for grey in greys]
    less, more = sorted(change.mean() for change in _changes(layouts))
    if more > _SURE_CUT or more > max(_LEAST_CUT, 3 * less):
        return "next to a cut, a flash or a black frame"
    fewer, most = sorted(np.count_nonzero(change > _MOST_NOISE) for change in _changes(greys))
    if 16 * fewer <= most:
        return "a repeated frame, in which nothing moves"
    return None


def _changes(frames: Sequence[Image.Image]) -> list[np.ndarray]:
    return [cv2.absdiff(np.asarray(a), np.asarray(b)) for a, b in pairwise(frames)]


def _capture(path: Path) -> cv2.VideoCapture:
    # As bytes, since OpenCV crashes on a name that is not UTF-8.
    return cv2.VideoCapture(os.fsencode(path.absolute()), cv2.CAP_FFMPEG)  # type: ignore[call-overload]


class _FrameReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._rewind()

    def _rewind(self) -> None:
        self._capture, self._next = _capture(self._path), 0
        self._latest: deque[np.ndarray] = deque(maxlen=3)

    def trio(self, frame: int) -> list[np.ndarray]:
        if self._next > frame + 2:
            self._rewind()
        while self._next <= frame + 1:
            if not self._capture.grab():
                raise BappsError(f"the video ends before frame {frame + 1}")
            if self._next >= frame - 1:
                self._latest.append(cv2.cvtColor(self._capture.retrieve()[1], cv2.COLOR_BGR2RGB))
            self._next += 1
        return list(self._latest)


@functools.lru_cache(maxsize=8)
def _reader(path: Path, modified: int) -> _FrameReader:
    return _FrameReader(path)
