"""A decoded photo. Turning and colour conversion are paid for the pixels that are cut, only."""

from typing import Self

import cv2
import numpy as np
from PIL import Image

from bapps.photos.colour import Converter

Box = tuple[int, int, int, int]
"""Left, top, right and bottom in the upright photo, as Pillow's `crop` takes them."""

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
    def __init__(
        self, samples: Image.Image | np.ndarray, convert: Converter, orientation: int = 1
    ) -> None:
        self._samples, self._convert = samples, convert
        self._transposed, self._mirrored, self._flipped = _TURNS.get(orientation, (False,) * 3)
        self._stored_size = (
            samples.size if isinstance(samples, Image.Image) else samples.shape[1::-1]
        )
        self.width, self.height = self._stored_size[:: -1 if self._transposed else 1]

    @classmethod
    def of(cls, pixels: np.ndarray) -> Self:
        """Wrap pixels that are upright sRGB already."""
        return cls(pixels, Converter("RGB", None))

    def cut(self, box: Box, margin: int = 0) -> np.ndarray:
        """The box and a margin around it. Past the edge of the photo, the margin is a mirror."""
        left, top, right, bottom = (
            box[0] - margin,
            box[1] - margin,
            box[2] + margin,
            box[3] + margin,
        )
        over = max(0, -top), max(0, bottom - self.height), max(0, -left), max(0, right - self.width)
        pixels = self._cut(left + over[2], top + over[0], right - over[3], bottom - over[1])
        return np.pad(pixels, (over[:2], over[2:], (0, 0)), "reflect") if any(over) else pixels

    def pixels(self) -> np.ndarray:
        """The whole photo, as a new array."""
        whole = np.empty((self.height, self.width, 3), np.uint8)
        step = max(1, _BAND_PIXELS // self.width)
        for top in range(0, self.height, step):
            whole[top : top + step] = self._cut(0, top, self.width, min(top + step, self.height))
        return whole

    def shrunk(self, max_side: int | None) -> "Photo":
        size = shrunk_size(self.width, self.height, max_side)
        if size == (self.width, self.height):
            return self
        image = Image.fromarray(self.pixels()).resize(size, Image.Resampling.LANCZOS)
        return Photo.of(np.asarray(image))

    def thumbnail(self, side: int) -> np.ndarray:
        """A square miniature, averaged from at most 512×512 samples to keep it cheap."""
        width, height = (min(512, length) for length in self._stored_size)
        if isinstance(self._samples, Image.Image):
            sampled = np.asarray(self._samples.resize((width, height), Image.Resampling.NEAREST))
        else:
            sampled = cv2.resize(
                self._samples, (width, height), None, 0, 0, cv2.INTER_NEAREST_EXACT
            )
        averaged = cv2.resize(sampled, (side, side), interpolation=cv2.INTER_AREA)
        return self._turn(self._convert(averaged))

    def _cut(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        if self._mirrored:
            left, right = self.width - right, self.width - left
        if self._flipped:
            top, bottom = self.height - bottom, self.height - top
        if self._transposed:
            left, top, right, bottom = top, left, bottom, right
        if isinstance(self._samples, Image.Image):
            samples = np.asarray(self._samples.crop((left, top, right, bottom)))
        else:
            samples = self._samples[top:bottom, left:right]
        return self._turn(self._convert(samples))

    def _turn(self, pixels: np.ndarray) -> np.ndarray:
        if self._transposed:
            pixels = cv2.transpose(pixels)
        if self._mirrored:
            pixels = cv2.flip(pixels, 1)
        return pixels[::-1] if self._flipped else pixels


def shrunk_size(width: int, height: int, max_side: int | None) -> tuple[int, int]:
    scale = min(1, (max_side or np.inf) / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))
