"""Choosing where in a photo a row is cut: at which scale, and in which box.

The choice looks at the photo alone, and uses whole numbers only, so it is the same on every CPU.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from bapps.photos.photo import BLANK_DEVIATION, Box, Photo
from distortions import Stream

# A box's *detail* is b² / s, where s and b are the mean absolute first and second differences of
# its grey levels (steps and bends). By s alone, soft edges would count as much as fine texture,
# though blur and upscaling leave them as they are.
# These targets, in tenths of a level, are equally likely. They follow 24 real BAPPS references,
# which have 4, 15 and 33 at 10%, 50% and 90%.
_TARGETS = (
    *(24, 38, 51, 64, 78, 93, 108, 124, 140, 156),
    *(173, 191, 210, 230, 251, 274, 300, 330, 375, 450),
)
_SPREAD = 12
"""A row is drawn from the twelfth of the boxes that are nearest to its target, never from one."""
_STRIDE = 4
"""Measured boxes are this many measured pixels apart."""


class Place(NamedTuple):
    """A box of a photo at one of its scales."""

    photo: Photo
    box: Box


class UniformBoxes:
    """Boxes anywhere in one photo."""

    def __init__(self, photo: Photo, size: int, margin: int) -> None:
        self._photo, self._size, self._margin = photo, size, margin

    def draw(self, stream: Stream) -> Place:
        left, top = (self._corner(stream, side) for side in (self._photo.width, self._photo.height))
        return Place(self._photo, (left, top, left + self._size, top + self._size))

    def _corner(self, stream: Stream, side: int) -> int:
        inset = _inset(side, self._size, self._margin)
        return inset + stream.integer(side - self._size - 2 * inset + 1)


class DetailedBoxes:
    """Boxes with the detail of real BAPPS, from a photo at several scales, the largest first."""

    def __init__(self, scales: Sequence[Photo], size: int, margin: int) -> None:
        # Boxes keep clear of the edge, unless all that the photo shows is there.
        for inset in (min(margin, size // 4), 0):
            # Smaller scales are measured more densely, so that each offers about as many boxes.
            self._grids = [
                _Grid(photo, size, inset, max(1, size // 16 * scales[0].factor // photo.factor))
                for photo in scales
            ]
            offered = np.flatnonzero(np.concatenate([~grid.blank.ravel() for grid in self._grids]))
            if len(offered):
                break
        self.show_something = len(offered) > 0
        """Whether any box is not blank. If so, no blank one is drawn."""
        detail = np.concatenate([grid.detail.ravel() for grid in self._grids])
        if not self.show_something:
            offered = np.flatnonzero(detail) if detail.any() else np.arange(len(detail))
        self._by_detail = offered[np.argsort(detail[offered], kind="stable")]
        self._choices = -(-len(offered) // _SPREAD)
        nearest = np.searchsorted(detail[self._by_detail], _TARGETS)
        self._starts = (nearest - self._choices // 2).clip(0, len(offered) - self._choices).tolist()

    def draw(self, stream: Stream) -> Place:
        number = self._by_detail.item(stream.choice(self._starts) + stream.integer(self._choices))
        for grid in self._grids:
            if number < grid.detail.size:
                break
            number -= grid.detail.size
        return grid.draw(number, stream)


Boxes = UniformBoxes | DetailedBoxes


class _Grid:
    """The detail of evenly spaced boxes of one photo, from every `pitch`-th pixel.

    A drawn box lies up to a stride past its grid point, so that any box can occur. What is measured
    is the part that all of those boxes share.
    """

    def __init__(self, photo: Photo, size: int, margin: int, pitch: int) -> None:
        self._photo, self._size, self._stride = photo, size, _STRIDE * pitch
        left, top = (_inset(side, size, margin) for side in (photo.width, photo.height))
        self._first = left, top
        self._last = photo.width - size - left, photo.height - size - top
        pixels = photo.cut((left, top, photo.width - left, photo.height - top))
        inner = slice(1, -1, pitch)
        grey = _channel_sum(pixels[inner, inner])
        before, after = slice(None, -2, pitch), slice(2, None, pitch)
        steps, bends = np.zeros_like(grey), np.zeros_like(grey)
        for neighbours in ((inner, before), (inner, after)), ((before, inner), (after, inner)):
            one, other = (_channel_sum(pixels[where]) for where in neighbours)
            steps += cv2.absdiff(grey, other)
            bends += cv2.absdiff(2 * grey, one + other)

        end = (size - 2) // pitch
        count = (end - _STRIDE) ** 2
        rows, columns = ((side - size) // self._stride + 1 for side in pixels.shape[:2])

        def box_sums(integral: np.ndarray) -> np.ndarray:
            near, far = integral[_STRIDE::_STRIDE][:rows], integral[end::_STRIDE][:rows]
            bands = (far - near).astype(np.int64)
            return bands[:, end::_STRIDE][:, :columns] - bands[:, _STRIDE::_STRIDE][:, :columns]

        # These sums are whole numbers below 2**53, which float64 holds exactly.
        sums, squares = map(box_sums, cv2.integral2(grey, sdepth=cv2.CV_64F, sqdepth=cv2.CV_64F))
        self.blank = count * squares - sums**2 < (3 * BLANK_DEVIATION * count) ** 2
        step, bend = (box_sums(cv2.integral(each, sdepth=cv2.CV_64F)) for each in (steps, bends))
        tenths = 10 * bend**2 // (np.maximum(step, 1) * 2 * 3 * count)
        self.detail = tenths.clip(max=2**16 - 1).astype(np.uint16)

    def draw(self, number: int, stream: Stream) -> Place:
        row, column = divmod(number, self.detail.shape[1])
        down, across = divmod(stream.integer(self._stride**2), self._stride)
        left = min(self._first[0] + column * self._stride + across, self._last[0])
        top = min(self._first[1] + row * self._stride + down, self._last[1])
        return Place(self._photo, (left, top, left + self._size, top + self._size))


def _inset(side: int, size: int, margin: int) -> int:
    """How far boxes keep from the edge: context should be real, but must not crowd them."""
    return min(margin, (side - size) // 4)


def _channel_sum(pixels: np.ndarray) -> np.ndarray:
    total = pixels[..., 0].astype(np.uint16)
    total += pixels[..., 1]
    total += pixels[..., 2]
    return total
