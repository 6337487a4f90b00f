"""The base of every restoration method."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from distortions import Choice, Operator, Recipe, Seed, SpecError, Stream, Uniform
from distortions.errors import inside
from distortions.images import Pixels
from generators.canvas import Canvas, Span, cut, margin_of, mirrored, tiles, whole, widened
from generators.corruptions import LEVELS, Corruption

Case = tuple[Canvas, Corruption]
"""A clean canvas, and what is done to it."""

BATCH_PIXELS = 4 * 64 * 64
"""How much `solve` is given at once. Larger batches fall out of the CPU's cache."""
_TRIAL_DRAWS = 8
_SHARED = ("corruption", "level", "seed")


def split_parameters(parameters: Mapping[str, Any]) -> tuple[Corruption, dict[str, Any]]:
    """A step's corruption, and the values that are the solver's own."""
    own = dict(parameters)
    return Corruption(*(own.pop(key) for key in _SHARED)), own


class Solver(Operator):
    """An operator that corrupts an image and then restores it.

    A subclass defines `restore`. It may declare parameters as any operator does, and is given
    their values as keywords. It is given large images in tiles, each with `context` around it.
    Most subclass `SuperResolver`, `Deblurrer` or `Colorizer`, which fix the kind of corruption.

    Args:
        severity: Only for a solver that declares `Graded` parameters.
        **settings: Values or ranges for `corruption`, `level` and the solver's own parameters.

    Example:
        >>> class Median(generators.Solver):
        ...     context = 1
        ...
        ...     @staticmethod
        ...     def restore(degraded, corruption):
        ...         import cv2
        ...
        ...         return cv2.medianBlur(degraded, 3)
        >>> denoise = Median(corruption="white_noise", level=20)
        >>> denoise(np.full((32, 32, 3), 128, np.uint8), seed=0).std() < 10
        np.True_
    """

    abstract = True
    corruption = Choice("none", also=tuple(kind for kind in LEVELS if kind != "none"))
    level = Uniform(0.0, 0.0, limits=(0, 255))
    seed = Seed()

    context: ClassVar[int] = 16
    """How far `restore` looks from a pixel, in pixels of the degraded image."""
    grid: ClassVar[int] = 1
    """`restore` is given boxes whose edges lie on a grid of this step, in the same pixels."""

    restore: ClassVar[Callable[..., Pixels]]
    """Maps `degraded` and `corruption` to the image as it was: `corruption.factor` times larger."""
    reach: ClassVar[Callable[..., int] | None] = None
    """Maps `corruption` and the parameters to the context, where that depends on them."""

    def __init__(self, severity: Any = None, **settings: Any) -> None:
        super().__init__(severity, **settings)
        with inside("level"):  # it has to suit the corruption, which no parameter sees alone
            for seed in range(_TRIAL_DRAWS):
                split_parameters(self.sample(seed).steps[0].parameters)

    @classmethod
    def _window(cls, span: Span, corruption: Corruption, own: Mapping[str, Any]) -> Span:
        context = cls.reach(corruption, **own) if cls.reach else cls.context
        return widened(span, context * corruption.factor, cls.grid * corruption.factor)

    @classmethod
    def solve(
        cls, cases: Sequence[Case], rows: Span, columns: Span, **own: Any
    ) -> Sequence[Pixels]:
        """One box of each restored canvas."""
        results = []
        for clean, corruption in cases:
            held = cls._window(rows, corruption, own), cls._window(columns, corruption, own)
            degraded = corruption.degraded(clean, *held).copy()
            restored = cls.restore(degraded, corruption, **own)
            shape = (*(end - start for start, end in held), 3)
            if getattr(restored, "shape", None) != shape or restored.dtype != np.uint8:
                raise SpecError(
                    f"{cls.name}.restore was given {degraded.shape} and must return uint8 {shape}"
                )
            results.append(cut(restored, held, rows, columns))
        return results

    @classmethod
    def margin(cls, **parameters: Any) -> int:
        corruption, own = split_parameters(parameters)
        period = math.lcm(corruption.period, cls.grid * corruption.factor)
        return margin_of(lambda span: corruption.reads(cls._window(span, corruption, own)), period)

    @classmethod
    def batch_key(cls, **parameters: Any) -> Hashable:
        # With any key, steps go to `apply_batch`, which can skip the border that will be cut off.
        return cls.name

    @classmethod
    def apply(cls, image: Pixels, **parameters: Any) -> Pixels:
        return cls.apply_batch([image], [parameters], [0])[0]

    @classmethod
    def apply_batch(
        cls,
        images: Sequence[Pixels],
        parameters: Sequence[Mapping[str, Any]],
        borders: Sequence[int],
    ) -> Sequence[Pixels]:
        alike: dict[tuple, dict[int, Case]] = defaultdict(dict)
        for row, image in enumerate(images):
            corruption, own = split_parameters(parameters[row])
            for box in tiles(*whole(image, borders[row])):
                alike[box, tuple(own.items())][row] = mirrored(image), corruption
        results = [np.empty_like(image) for image in images]
        for ((rows, columns), values), cases in alike.items():
            step = max(BATCH_PIXELS // ((rows[1] - rows[0]) * (columns[1] - columns[0])), 1)
            members = list(cases)
            for batch in (members[at : at + step] for at in range(0, len(members), step)):
                solved = cls.solve([cases[row] for row in batch], rows, columns, **dict(values))
                for row, pixels in zip(batch, solved, strict=True):
                    cut(results[row], whole(results[row]), rows, columns)[...] = pixels
        return results

    def methods(self, kind: str, factor: int) -> Sequence["Solver"]:
        """The different ways in which this solver can undo a kind of corruption; maybe none."""
        kinds = np.atleast_1d(self._settings.get("corruption", self.corruption.options))
        levels = self._settings.get("level", self.level.limits)
        scales = kind != "downsample" or np.min(levels) <= factor <= np.max(levels)
        return [self] if kind in kinds and scales else []

    def draw_for(self, corruption: Corruption, stream: Stream) -> Recipe:
        """A recipe that solves the given corruption, not one of its own drawing."""
        (step,) = self.draw(stream).steps
        given = dict(
            zip(_SHARED, (corruption.kind, corruption.level, corruption.seed), strict=True)
        )
        return Recipe((step._replace(values=self.checked_values(step.parameters | given)),))


class SuperResolver(Solver):
    """Is given an image that was shrunk by `corruption.factor`, and enlarges it by as much.

    Example:
        >>> class Repeat(generators.SuperResolver):
        ...     @staticmethod
        ...     def restore(degraded, corruption):
        ...         return degraded.repeat(corruption.factor, 0).repeat(corruption.factor, 1)
        >>> problem = distortions.get("superres", solvers=["repeat", "cnn"])
    """

    abstract = True
    corruption = Choice("downsample")
    level = Uniform(2, 4, limits=LEVELS["downsample"])


class Deblurrer(Solver):
    """Is given an image that was correlated with `corruption.kernel`, plus slight noise.

    Example:
        >>> class Harsher(generators.Deblurrer):
        ...     @staticmethod
        ...     def restore(degraded, corruption):
        ...         return (degraded * 1.25 - 32).clip(0, 255).astype("uint8")
        >>> problem = distortions.get("deblur", solvers=["harsher", "wiener"])
    """

    abstract = True
    corruption = Choice("shake", "defocus")
    level = Uniform(1.0, 2.5, limits=LEVELS["shake"])


class Colorizer(Solver):
    """Is given a grey image, in three equal channels.

    Example:
        >>> class Sepia(generators.Colorizer):
        ...     @staticmethod
        ...     def restore(degraded, corruption):
        ...         return (degraded * (1.0, 0.9, 0.75)).astype("uint8")
        >>> problem = distortions.get("color", solvers=["sepia", "cnn"])
    """

    abstract = True
    corruption = Choice("grey")
    level = Uniform(0.0, 0.0)
