"""Frames of a video. Seeking is inexact in many formats, so videos are read in order."""

import functools
from collections import deque
from pathlib import Path

import cv2
import numpy as np

from bapps._support.errors import BappsError

VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".y4m"}


def measure_video(path: Path) -> tuple[int, tuple[int, int]]:
    """The number of frames, counted since a header's is an estimate; and their width and height."""
    capture = _capture(path)
    size = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    return sum(1 for _ in iter(capture.grab, False)), size


def read_trio(path: Path, frame: int) -> list[np.ndarray]:
    """A frame between its two neighbours, as RGB."""
    return _reader(path, path.stat().st_mtime_ns).trio(frame)


def _capture(path: Path) -> cv2.VideoCapture:
    return cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)


class _Reader:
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
def _reader(path: Path, modified: int) -> _Reader:
    return _Reader(path)
