"""A decoded photo. Turning and colour conversion are paid for the pixels that are cut, only."""

from typing import Self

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
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_BAND_PIXELS = 2**21


class Photo:
    """A file's samples, seen as upright sRGB. `factor` says how many times they were reduced."""

    def __init__(
        self,
        samples: Image.Image | np.ndarray,
        convert: Converter,
        orientation: int = 1,
        factor: int = 1,
    ) -> None:
        self._samples, self._convert, self.factor = samples, convert, factor
        self._orientation = orientation
        self._transposed, self._mirrored, self._flipped = _TURNS.get(orientation, (False,) * 3)
        self._stored_size = (
            samples.size if isinstance(samples, Image.Image) else samples.shape[1::-1]
        )
        self.width, self.height = self._stored_size[:: -1 if self._transposed else 1]
        is_bytes = isinstance(samples, np.ndarray) and samples.dtype == np.uint8
        is_ready = is_bytes and convert.keeps_8_bits and orientation not in _TURNS
        self._ready = np.asarray(samples) if is_ready else None

    @classmethod
    def of(cls, pixels: np.ndarray, factor: int = 1) -> Self:
        """Wrap pixels that are upright sRGB already."""
        return cls(pixels, Converter("RGB", None), factor=factor)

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
        return isinstance(self._samples, np.ndarray) and self._samples.dtype == np.uint16

    def pixels(self, *, as_floats: bool = False) -> np.ndarray:
        """The whole photo, as a new array: of `uint8`, or of floats on [0, 1] that keep 16 bits."""
        whole = np.empty((self.height, self.width, 3), np.float32 if as_floats else np.uint8)
        convert = self._convert.floats if as_floats else self._convert
        step = max(1, _BAND_PIXELS // self.width)
        for top in range(0, self.height, step):
            band = self._stored(0, top, self.width, min(top + step, self.height))
            whole[top : top + step] = self._turn(convert(band))
        return whole

    def cropped(self, box: Box) -> "Photo":
        if box == (0, 0, self.width, self.height):
            return self
        return Photo(self._stored(*box), self._convert, self._orientation, self.factor)

    def with_profile_of(self, other: "Photo") -> "Photo | None":
        """These samples in the other's colour space, if they may have lost that profile."""
        convert = self._convert.with_profile_of(other._convert)
        if convert is None:
            return None
        return Photo(self._samples, convert, self._orientation, self.factor)

    def converted(self) -> "Photo":
        """The same photo, turned and converted once, so that many cuts are quick."""
        return self if self._ready is not None else Photo.of(self.pixels(), self.factor)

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
            if self._convert.has_alpha:  # Hidden colours must be gone before they are averaged.
                result[top : top + step] = _block_means(self._cut(*band), factor)
            else:
                means = _block_means(self._stored(*band), factor)
                result[top : top + step] = self._turn(self._convert(means))
        return Photo.of(result, self.factor * factor)

    def within(self, shorter_side: int | None) -> "Photo":
        """Halved as often as it takes to bring the shorter side within this many pixels."""
        return self.reduced(halving_factor(self.width, self.height, shorter_side))

    def shrunk(self, max_side: int | None) -> "Photo":
        """Resized with Lanczos, if its longer side is over `max_side`."""
        size = shrunk_size(self.width, self.height, max_side)
        if size == (self.width, self.height):
            return self
        image = Image.fromarray(self.pixels()).resize(size, Image.Resampling.LANCZOS)
        return Photo.of(np.asarray(image))

    def _cut(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        if self._ready is not None:
            return self._ready[top:bottom, left:right]
        return self._turn(self._convert(self._stored(left, top, right, bottom)))

    def _stored(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        """The samples of an upright box, neither turned nor converted."""
        if self._mirrored:
            left, right = self.width - right, self.width - left
        if self._flipped:
            top, bottom = self.height - bottom, self.height - top
        if self._transposed:
            left, top, right, bottom = top, left, bottom, right
        if isinstance(self._samples, Image.Image):
            return np.asarray(self._samples.crop((left, top, right, bottom)))
        return self._samples[top:bottom, left:right]

    def _turn(self, pixels: np.ndarray) -> np.ndarray:
        if self._transposed:
            pixels = cv2.transpose(pixels)
        if self._mirrored:
            pixels = cv2.flip(pixels, 1)
        return pixels[::-1] if self._flipped else pixels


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
