"""What is done to an image before a network or an algorithm restores it."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from distortions import SpecError, Stream, exact
from distortions.images import Pixels
from distortions.operators.compression import Jpeg
from generators.canvas import Canvas, Span, cut, widened
from generators.chroma import DOT, hint_reads, with_hints

LEVELS = {
    "none": (0, 0),
    "white_noise": (0, 255),
    "pink_noise": (0, 255),
    "grey": (0, 0),
    "hints": (8, 128),
    "downsample": (2, 8),
    "defocus": (0.5, 12),
    "shake": (0.5, 12),
    "jpeg": (1, 100),
}
"""The limits of each kind's level."""
WHOLE_LEVELS = ("hints", "downsample", "jpeg")
SENSOR_NOISE = 1.0
"""The deviation of the noise that follows a blur."""
CUBIC_REACH = 2
_JPEG_BLOCK = 16
_SHAKE_POINTS = 24
_SHAKE_TOTAL = 900  # small enough for the fast path of `exact.convolve`


@dataclass(frozen=True)
class Corruption:
    """One way to degrade an image, with everything random fixed.

    Args:
        kind: "none", "white_noise", "pink_noise", "grey", "hints" (grey, with dots of colour),
            "downsample", "defocus", "shake" or "jpeg".
        level: The deviation of noise, the spacing of hints, the factor of shrinking, the radius of
            a blur, or the quality of JPEG.
        seed: Fixes the noise, the hints or the path of the shake.

    Example:
        >>> Corruption("downsample", 4).factor
        4
        >>> Corruption("shake", 3, seed=1).kernel.shape
        (7, 7)
    """

    kind: str
    level: float = 0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.kind not in LEVELS:
            raise SpecError(f"a corruption is one of {', '.join(LEVELS)}, not {self.kind!r}")
        low, high = LEVELS[self.kind]
        whole = self.kind in WHOLE_LEVELS
        if not low <= self.level <= high or (whole and self.level % 1):
            number = "a whole number" if whole else "a number"
            raise SpecError(f"the level of {self.kind} is {number} from {low} to {high}")

    @property
    def factor(self) -> int:
        """How many times smaller the degraded image is."""
        return int(self.level) if self.kind == "downsample" else 1

    @property
    def period(self) -> int:
        """The step of the grid that it works on, in pixels."""
        return {"jpeg": _JPEG_BLOCK, "hints": DOT}.get(self.kind, self.factor)

    @property
    def radius(self) -> int:
        """How far the blur kernel reaches."""
        return math.ceil(self.level) if self.kind in ("defocus", "shake") else 0

    @cached_property
    def kernel(self) -> np.ndarray:
        """The blur's weights, as a correlation uses them: a square of integers."""
        return self.altered_kernel(1, 0)

    def altered_kernel(self, stretch: float, degrees: float) -> np.ndarray:
        """The kernel, `stretch` times as wide and turned by `degrees`."""
        radius = self.level * stretch
        if self.kind == "shake":
            return _shake_kernel(radius, degrees, self.seed)
        if self.kind == "defocus":
            disc = exact.disc_kernel(radius)
            return np.pad(disc, math.ceil(radius) - len(disc) // 2)
        return np.ones((1, 1), np.int32)

    def reads(self, span: Span) -> Span:
        """The clean pixels that `degraded` needs."""
        if self.kind == "downsample":
            return widened(span, CUBIC_REACH * self.factor, self.factor)
        if self.kind == "jpeg":  # chroma is interpolated across the edges of blocks
            return widened(span, 1, _JPEG_BLOCK)
        if self.kind == "hints":
            return hint_reads(span)
        return widened(span, self.radius)

    def degraded(self, clean: Canvas, rows: Span, columns: Span) -> Pixels:
        """A box of the degraded canvas. Its ends are multiples of `factor`."""
        held = self.reads(rows), self.reads(columns)
        pixels = np.ascontiguousarray(clean(*held))
        match self.kind:
            case "white_noise" | "pink_noise":
                return self._noisy(pixels, rows, columns, self.level)
            case "grey":
                return cv2.cvtColor(exact.luma(pixels), cv2.COLOR_GRAY2RGB)
            case "hints":
                hinted = with_hints(pixels, held, int(self.level), self.seed)
                return cut(hinted, held, rows, columns)
            case "downsample":
                inner = slice(CUBIC_REACH, -CUBIC_REACH)
                return shrink(pixels, self.factor)[inner, inner]
            case "defocus" | "shake":
                blurred = cut(exact.convolve(pixels, self.kernel), held, rows, columns)
                return self._noisy(blurred, rows, columns, SENSOR_NOISE)
            case "jpeg":
                return cut(Jpeg.apply(pixels, quality=int(self.level)), held, rows, columns)
        return pixels

    def _noisy(self, pixels: Pixels, rows: Span, columns: Span, deviation: float) -> Pixels:
        exponent, corner = float(self.kind == "pink_noise"), (rows[0], columns[0])
        field = exact.spectral(self.seed, pixels.shape, exact.power_law, exponent, corner)
        return exact.add_noise(pixels, field, deviation)

    def _before_enlarging(self, span: Span) -> Span:
        return widened(span, CUBIC_REACH * self.factor, self.factor) if self.factor > 1 else span

    def full_size_reads(self, span: Span) -> Span:
        return self.reads(self._before_enlarging(span))

    def full_size(self, clean: Canvas, rows: Span, columns: Span) -> Pixels:
        """Any box of the degraded canvas as a network sees it: enlarged bicubically if smaller."""
        held = self._before_enlarging(rows), self._before_enlarging(columns)
        pixels = self.degraded(clean, *held)
        return cut(enlarge(pixels, self.factor), held, rows, columns) if self.factor > 1 else pixels


def shrink(pixels: Pixels, factor: int) -> Pixels:
    """Antialiased bicubic, the standard degradation of super-resolution."""
    return exact.resize(pixels, (pixels.shape[0] // factor, pixels.shape[1] // factor), "cubic")


def enlarge(pixels: Pixels, factor: int, kernel: str = "cubic") -> Pixels:
    return exact.resize(pixels, (pixels.shape[0] * factor, pixels.shape[1] * factor), kernel)


@lru_cache(maxsize=256)  # Both sides of a triplet have the same shake, and may estimate it too.
def _shake_path(seed: int) -> np.ndarray:
    """The trace of a hand with inertia, centred on its mean so that the picture does not move."""
    stream = Stream("shake", seed)
    pushes = np.array([[stream.uniform(-1, 1) for _ in "yx"] for _ in range(_SHAKE_POINTS)])
    pushes[0] *= 2
    path = pushes.cumsum(axis=0).cumsum(axis=0)
    return path - path.cumsum(axis=0)[-1] / _SHAKE_POINTS


def _shake_kernel(radius: float, degrees: float, seed: int) -> np.ndarray:
    path = _shake_path(seed)
    cos, sin = exact.polar(1.0, degrees)
    path = path * cos + path[:, ::-1] * (sin, -sin)
    path *= radius / math.sqrt((path[:, 0] * path[:, 0] + path[:, 1] * path[:, 1]).max())
    taps = np.arange(-math.ceil(radius), math.ceil(radius) + 1)
    # Whole-number shares, since a matrix product of fractions depends on the order of its sums.
    down, across = np.rint(np.maximum(1 - np.abs(path.T[..., None] - taps), 0) * 64)
    kernel = down.T @ across
    return np.rint(kernel * (_SHAKE_TOTAL / kernel.sum())).astype(np.int32)
