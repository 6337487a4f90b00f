"""Codecs set by bit rate, and the preset `codecs`: which looks better for the same bits?"""

import functools
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distortions import exact
from distortions.base import Distortion, Spec
from distortions.errors import SpecError, inside, require
from distortions.images import Pixels
from distortions.operator import Operator
from distortions.operators.compression import avif_file, decoded, webp_file
from distortions.parameters import SEVERITY, Choice, Graded, Uniform
from distortions.recipe import Recipe, Step
from distortions.stream import Stream

BITS_PER_PIXEL = (0.02, 8)
_QUALITIES = range(100)
_SHRINK_FACTORS = (1, 1.25, 1.5, 2, 3, 4, 6)
_TILE = 256


class _AtBitRate(Operator):
    """Encodes at the quality that comes nearest to `bpp` bits a pixel, not counting the header.

    If even the lowest quality needs more, the image is shrunk first and enlarged afterwards.
    """

    bpp = Uniform(0.25, 1.0, limits=BITS_PER_PIXEL)

    @staticmethod
    def encode(image: Pixels, quality: int) -> bytes:
        """The file at a quality from 0 to 99."""
        raise NotImplementedError

    @staticmethod
    def decode(file: bytes) -> Pixels:
        return decoded(file)

    @classmethod
    def file(cls, image: Pixels, bpp: float) -> bytes:
        wanted = _header_bytes(cls.encode) + bpp * image.shape[0] * image.shape[1] / 8
        for factor in _SHRINK_FACTORS:
            small = image if factor == 1 else exact.shrunk(image, factor, "cubic")
            at_quality = functools.cache(functools.partial(cls.encode, small))
            if len(at_quality(0)) <= wanted:
                break
        above = bisect_right(_QUALITIES, wanted, key=lambda quality: len(at_quality(quality)))
        nearest = map(at_quality, _QUALITIES[max(above - 1, 0) : above + 1])
        return min(nearest, key=lambda file: abs(len(file) - wanted))

    @classmethod
    def apply(cls, image: Pixels, bpp: float) -> Pixels:
        result = cls.decode(cls.file(image, bpp))
        return result if result.shape == image.shape else exact.resize(result, image.shape, "cubic")

    @staticmethod
    def tile_needed(**_: float) -> int:
        return _TILE  # A codec spreads its bits over the whole image, and a patch has few blocks.


@functools.cache
def _header_bytes(encode: Callable[[Pixels, int], bytes]) -> int:
    return len(encode(np.full((8, 8, 3), 128, np.uint8), 0))


class AvifAtRate(_AtBitRate):
    """AVIF at `bpp` bits a pixel."""

    libraries = ("pillow", "avif", "aom")

    @staticmethod
    def encode(image: Pixels, quality: int) -> bytes:
        return avif_file(image, quality, speed=10)


class WebpAtRate(_AtBitRate):
    """WebP at `bpp` bits a pixel."""

    libraries = ("pillow", "webp")

    @staticmethod
    def encode(image: Pixels, quality: int) -> bytes:
        return webp_file(image, quality, effort=4)


class JxlAtRate(_AtBitRate):
    """JPEG XL at `bpp` bits a pixel. It computes in floating point, so it is not exact."""

    float_tolerance = 1.0

    def __init__(self, severity: Any = None, **settings: Any) -> None:
        _imagecodecs()
        super().__init__(severity, **settings)

    @staticmethod
    def encode(image: Pixels, quality: int) -> bytes:
        # libjxl's own setting runs from 25, the worst, to 0. These steps change the size evenly.
        distance = round(25 * 0.955**quality, 3)
        return _imagecodecs().jpegxl_encode(image, distance=distance, effort=5, numthreads=1)

    @staticmethod
    def decode(file: bytes) -> Pixels:
        return _imagecodecs().jpegxl_decode(file, numthreads=1)


def _imagecodecs() -> Any:
    return require("imagecodecs", "jxl", "JPEG XL")


_OPERATORS = {"avif": AvifAtRate, "webp": WebpAtRate, "jxl": JxlAtRate}
_BPP = Graded(2.0, 0.8, 0.42, 0.24, 0.12, limits=BITS_PER_PIXEL)


class Codecs(Distortion):
    """One of `codecs`, at the `bpp` bits a pixel that severity sets.

    The two sides of a triplet get the same rate and different codecs.
    """

    name = "codecs"

    def __init__(
        self, severity: Any = None, codecs: Sequence[str] = ("avif", "webp"), bpp: Any = None
    ) -> None:
        with inside("codecs"):
            names = codecs if isinstance(codecs, list | tuple) and codecs else [codecs]
            self.codecs = sorted({Choice(*_OPERATORS).check(name) for name in names})
            self._operators = [_OPERATORS[name]() for name in self.codecs]
        if severity is not None and bpp is not None:
            raise SpecError("has no effect, since bpp is given: leave it out", ("severity",))
        self._key = "severity" if bpp is None else "bpp"
        with inside(self._key):
            if bpp is None:
                self._setting, self._draw = SEVERITY.given((0, 1) if severity is None else severity)
            else:
                self._setting, self._draw = _BPP.given(bpp)

    def spec(self) -> Spec:
        return {"name": self.name, "codecs": self.codecs, self._key: self._setting}

    def leaves(self) -> Sequence[Distortion]:
        return self._operators

    def draw(self, stream: Stream) -> Recipe:
        return self.draw_pair(stream)[0]

    def draw_pair(self, stream: Stream) -> tuple[Recipe, Recipe]:
        drawn = self._draw(stream, None)
        severity, bpp = (None, drawn) if self._key == "bpp" else (drawn, _BPP.draw(stream, drawn))
        others = [Recipe((Step(each.name, severity, (("bpp", bpp),)),)) for each in self._operators]
        first = others.pop(stream.integer(len(others)))
        return first, stream.choice(others or [first])
