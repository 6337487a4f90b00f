"""A decoded photo. Only the pixels that are cut from it are turned upright and converted."""

import math
from dataclasses import replace
from typing import Any, Self

import cv2
import numpy as np
from PIL import Image

from bapps.photos.colour import Converter

Box = tuple[int, int, int, int]
"""Left, top, right and bottom in the upright photo, as Pillow's `crop` takes them."""

BLANK_DEVIATION = 5
"""A patch is *blank* if its grey levels have a smaller standard deviation than this."""

# For each EXIF orientation: transpose first, then mirror left to right, and top to bottom.
_TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_BAND_PIXELS = 2**21
_SAMPLED_PIXELS = 2**16
_MOST_TINT = 2
"""The levels by which compression or a profile can part the channels of a grey picture."""


class Photo:
    """A file's samples, seen as upright sRGB.

    Attributes:
        orientation: The EXIF value that turns the samples upright.
        factor: How many times they were reduced.
        peak: The largest value in a file of 16 bits, as it is stored. None for other files.
    """

    def __init__(
        self,
        samples: np.ndarray,
        convert: Converter,
        orientation: int = 1,
        factor: int = 1,
        peak: int | None = None,
    ) -> None:
        self._samples, self.convert, self.factor, self.peak = samples, convert, factor, peak
        self.orientation = orientation if orientation in _TURNS else 1
        self._transposed, self._mirrored, self._flipped = _TURNS[self.orientation]
        self.height, self.width = samples.shape[:2][:: -1 if self._transposed else 1]

    @classmethod
    def of(cls, pixels: np.ndarray, factor: int = 1, peak: int | None = None) -> Self:
        """Wrap pixels that are upright sRGB already."""
        return cls(pixels, Converter("RGB", None), 1, factor, peak)

    def cut(self, box: Box, margin: int = 0) -> np.ndarray:
        """The box and a margin around it. Past the edge of the photo, the margin is a mirror."""
        left, top = box[0] - margin, box[1] - margin
        right, bottom = box[2] + margin, box[3] + margin
        if left >= 0 and top >= 0 and right <= self.width and bottom <= self.height:
            return self._cut(left, top, right, bottom)
        over = max(0, -top), max(0, bottom - self.height), max(0, -left), max(0, right - self.width)
        pixels = self._cut(left + over[2], top + over[0], right - over[3], bottom - over[1])
        return cv2.copyMakeBorder(pixels, *over, cv2.BORDER_REFLECT_101)

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def has_16_bits(self) -> bool:
        return self._samples.dtype == np.uint16

    @property
    def is_underfilled(self) -> bool:
        """Whether its file has 16 bits and uses 14 or fewer, as the data of many sensors does."""
        return 0 < (self.peak or 0) < 2**14

    @property
    def is_grey(self) -> bool:
        planes = np.moveaxis(self.sampled(), 2, 0).copy()  # NumPy is slow along a short last axis.
        return bool(np.ptp(planes, axis=0).max() <= _MOST_TINT)

    @property
    def is_transparent(self) -> bool:
        opaque = np.iinfo(self._samples.dtype).max
        return self.convert.has_alpha and bool(self._samples[..., -1].min() < opaque)

    def sampled(self) -> np.ndarray:
        """An even grid of its pixels, which is quick to look at however large the photo is."""
        step = max(1, math.isqrt(self.width * self.height // _SAMPLED_PIXELS))
        # The box ends on the grid, so that the grid is the same in every orientation.
        right, bottom = ((side - 1) // step * step + 1 for side in self.size)
        return self._turn(self.convert(self._stored(0, 0, right, bottom)[::step, ::step]))

    def pixels(self, *, as_floats: bool = False) -> np.ndarray:
        """The whole photo, as a new array: of `uint8`, or of floats on [0, 1] that keep 16 bits."""
        whole = np.empty((self.height, self.width, 3), np.float32 if as_floats else np.uint8)
        convert = self.convert.floats if as_floats else self.convert
        step = max(1, _BAND_PIXELS // self.width)
        for top in range(0, self.height, step):
            band = self._stored(0, top, self.width, min(top + step, self.height))
            whole[top : top + step] = self._turn(convert(band))
        return whole

    def cropped(self, box: Box) -> "Photo":
        if box == (0, 0, self.width, self.height):
            return self
        return Photo(self._stored(*box), self.convert, self.orientation, self.factor, self.peak)

    def turned(self, orientation: int) -> "Photo":
        """The same samples, with another EXIF orientation."""
        return Photo(self._samples, self.convert, orientation, self.factor, self.peak)

    def read_with(self, **changes: Any) -> "Photo":
        """The same samples, with another `profile` or `background`."""
        convert = replace(self.convert, **changes)
        return Photo(self._samples, convert, self.orientation, self.factor, self.peak)

    def converted(self) -> "Photo":
        """The same photo, turned and converted once, so that many cuts are quick."""
        if self.convert.keeps_8_bits and self.orientation == 1 and not self.has_16_bits:
            return self
        return Photo.of(self.pixels(), self.factor, self.peak)

    def reduced(self, factor: int) -> "Photo":
        """Each square of `factor` pixels averaged, in integers: the same bytes on every CPU.

        Rows and columns that do not fill a square are dropped.
        """
        if factor == 1:
            return self
        width, height = self.width // factor, self.height // factor
        result = np.empty((height, width, 3), np.uint8)
        step = max(1, _BAND_PIXELS // (self.width * factor))
        for top in range(0, height, step):
            band = 0, top * factor, width * factor, min(top + step, height) * factor
            if self.convert.has_alpha:  # Hidden colours must be gone before they are averaged.
                result[top : top + step] = _block_means(self._cut(*band), factor)
            else:
                means = _block_means(self._stored(*band), factor)
                result[top : top + step] = self._turn(self.convert(means))
        return Photo.of(result, self.factor * factor, self.peak)

    def within(self, shorter_side: int | None) -> "Photo":
        """Halved as often as it takes to bring the shorter side within this many pixels."""
        return self.reduced(halving_factor(self.width, self.height, shorter_side))

    def shrunk(self, max_side: int | None) -> "Photo":
        """Resized with Lanczos, if its longer side is over `max_side`."""
        size = shrunk_size(self.width, self.height, max_side)
        if size == (self.width, self.height):
            return self
        image = Image.fromarray(self.pixels()).resize(size, Image.Resampling.LANCZOS)
        return Photo.of(np.asarray(image), peak=self.peak)

    def _cut(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        return self._turn(self.convert(self._stored(left, top, right, bottom)))

    def _stored(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        """The samples of an upright box, neither turned nor converted."""
        if self._mirrored:
            left, right = self.width - right, self.width - left
        if self._flipped:
            top, bottom = self.height - bottom, self.height - top
        if self._transposed:
            left, top, right, bottom = top, left, bottom, right
        return self._samples[top:bottom, left:right]

    def _turn(self, pixels: np.ndarray) -> np.ndarray:
        if self._transposed:
            pixels = cv2.transpose(pixels)
        if self._mirrored:
            pixels = cv2.flip(pixels, 1)
        return pixels[::-1] if self._flipped else pixels


def unturned(upright: np.ndarray, orientation: int) -> np.ndarray:
    """The samples that an EXIF orientation turns into these."""
    transposed, mirrored, flipped = _TURNS.get(orientation, _TURNS[1])
    samples = upright[:: -1 if flipped else 1, :: -1 if mirrored else 1]
    return np.ascontiguousarray(samples.swapaxes(0, 1) if transposed else samples)


def shrunk_size(width: int, height: int, max_side: int | None) -> tuple[int, int]:
    if max_side is None or max_side >= max(width, height):
        return width, height
    scale = max_side / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def halving_factor(width: int, height: int, shorter_side: int | None) -> int:
    """The least power of two that brings the shorter side within `shorter_side`."""
    return 1 << ((min(width, height) - 1) // shorter_side).bit_length() if shorter_side else 1


def _block_means(samples: np.ndarray, factor: int) -> np.ndarray:
    fits_16_bits = samples.dtype == np.uint8 and factor <= 16
    sums = samples
    for _ in range(2):  # NumPy adds rows far quicker than columns, so the columns become rows.
        rows: np.ndarray = sums[::factor].astype(np.uint16 if fits_16_bits else np.int32)
        for first in range(1, factor):
            rows += sums[first::factor]
        sums = cv2.transpose(rows)
    return ((sums + factor**2 // 2) // factor**2).astype(samples.dtype)
