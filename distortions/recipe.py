"""Recipes: distortions with everything random already drawn."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distortions.errors import OperatorError, SpecError, inside
from distortions.images import (
    UINT8,
    Pixels,
    as_tensor,
    checked,
    inner,
    is_tensor,
    tensor_pixels,
    through_array,
)
from distortions.parameters import SEVERITY
from distortions.registry import OPERATORS

VERSION = 1
# How much a later step, such as a codec, is allowed to magnify a difference between machines.
_MAGNIFICATION = 8
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Step(NamedTuple):
    """One operator of a recipe, with its drawn values.

    Args:
        op: The operator's name, followed by its version from the second on: "fog", "fog@2".
        severity: The severity that set the values, or None if the user gave them.
        values: The (name, value) pairs of its parameters. `parameters` has them as a dictionary.

    Example:
        >>> distortions.get("jpeg", severity=0.5).sample(0).steps
        (Step(op='jpeg', severity=0.5, values=(('quality', 18),)),)
    """

    op: str
    severity: float | None
    values: tuple[tuple[str, Any], ...]

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.values)

    def __str__(self) -> str:
        if self.severity is not None:
            return f"{self.op} {self.severity:.2f}"
        telling = [(key, value) for key, value in self.values if key not in ("seed", "sha256")]
        shown = ", ".join(f"{key}={value}" for key, value in telling)
        return f"{self.op}({shown})" if shown else self.op


@dataclass(frozen=True, slots=True)
class Recipe:
    """A distortion with everything random already drawn. `Distortion.sample` makes one.

    Calling it on an image gives the same result every time, and leaves the image unchanged.

    Args:
        steps: The steps, in the order in which they are applied.

    Example:
        >>> recipe = distortions.get("jpeg", quality=30).sample(seed=7)
        >>> recipe(np.zeros((8, 8, 3), np.uint8)).shape
        (8, 8, 3)
        >>> recipe.to_json()
        '{"version":1,"steps":[{"op":"jpeg","quality":30}]}'
        >>> distortions.Recipe.from_json(recipe.to_json()) == recipe
        True
    """

    steps: tuple[Step, ...] = ()

    def __call__(self, image: Any) -> Any:
        if not isinstance(image, np.ndarray):
            return through_array(self, image)
        result = checked(image)
        for op, _, values in self.steps:
            result = _applied(op, result, dict(values), image.shape)
        return result if self.steps else result.copy()

    def __rshift__(self, other: "Recipe") -> "Recipe":
        return Recipe(self.steps + other.steps)

    def __str__(self) -> str:
        return " > ".join(map(str, self.steps)) or "unchanged"

    @property
    def margin(self) -> int:
        """The pixels of context that a patch needs on each side."""
        margin, scale = 0.0, 1.0
        for op, _, values in self.steps:
            operator, parameters = OPERATORS[op], dict(values)
            # The pixels of a shrunken image span more of the original.
            after = parameters["scale"] if operator.resizes else scale
            margin += operator.margin(**parameters) / min(scale, after)
            scale = after
        return math.ceil(margin)

    @property
    def tile(self) -> int:
        """If a step sees the whole image, the side of the square to cut patches from; else 0."""
        sides = [OPERATORS[op].tile_needed(**dict(values)) for op, _, values in self.steps]
        return max(sides, default=0)

    @property
    def tolerance(self) -> float:
        """The mean difference, in levels, allowed between two machines' results. 0 is exact."""
        each = [OPERATORS[step.op].float_tolerance for step in self.steps]
        return max(each, default=0.0) * (_MAGNIFICATION if any(each[:-1]) else 1)

    def agrees(self, stored: Pixels, again: Pixels) -> bool:
        """Whether two results of this recipe are the same, within its tolerance."""
        return bool(np.abs(stored.astype(np.int16) - again).mean() <= self.tolerance)

    def to_json(self) -> str:
        steps = []
        for op, severity, values in self.steps:
            step: dict[str, Any] = {"op": op}
            if severity is not None:
                step["severity"] = severity
            step.update(values)
            steps.append(step)
        stored: dict[str, Any] = {"version": VERSION, "steps": steps}
        if tolerance := self.tolerance:
            stored["tolerance"] = tolerance
        return _encode(stored)

    @classmethod
    def from_json(cls, text: str | bytes | Mapping[str, Any]) -> "Recipe":
        """Read what `to_json` wrote, as text or already parsed."""
        try:
            stored = text if isinstance(text, Mapping) else json.loads(text)
            version = stored["version"]
            entries = [dict(entry) for entry in stored["steps"]] if version == VERSION else []
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise SpecError('not a recipe: expected JSON with "version" and "steps"') from error
        if version != VERSION:
            raise SpecError(
                f"the recipe has format version {version!r} and this release reads {VERSION}: "
                "upgrade bapps"
            )
        steps = []
        for position, entry in enumerate(entries):
            with inside("steps", position):
                op, severity = str(entry.pop("op", "")), entry.pop("severity", None)
                severity = None if severity is None else SEVERITY.check(severity)
                steps.append(Step(op, severity, OPERATORS[op].checked_values(entry)))
        return cls(tuple(steps))


# Their messages say all that there is to say, so they are not blamed on the operator.
_NO_FAULT_OF_THE_OPERATOR = (SpecError, OperatorError, MemoryError)


def _applied(
    op: str, image: Pixels, parameters: dict[str, Any], first_shape: tuple[int, ...]
) -> Pixels:
    operator = OPERATORS[op]
    try:
        if operator.resizes:
            return operator.apply(image, full_size=first_shape[:2], **parameters)
        result = operator.apply(image, **parameters)
    except _NO_FAULT_OF_THE_OPERATOR:
        raise
    except Exception as error:
        raise _failure(op, error, f"an image of shape {image.shape}, with {parameters}") from error
    return _vetted(op, result, image)


def _applied_to_batch(
    op: str, images: list[Pixels], parameters: list[dict[str, Any]], borders: list[int]
) -> list[Pixels]:
    try:
        results = OPERATORS[op].apply_batch(images, parameters, borders)
        return [_vetted(op, *pair) for pair in zip(results, images, strict=True)]
    except _NO_FAULT_OF_THE_OPERATOR:
        raise
    except Exception as error:
        raise _failure(op, error, f"a batch of {len(images)}") from error


def _failure(op: str, error: Exception, given: str) -> OperatorError:
    return OperatorError(f"the operator {op} failed on {given}: {type(error).__name__}: {error}")


def _vetted(op: str, result: Any, image: Pixels) -> Pixels:
    """An operator may be a user's: catch its mistakes here, where it can still be named."""
    if getattr(result, "shape", None) != image.shape or result.dtype != UINT8:
        raise SpecError(f"{op}.apply must return a uint8 array of its input's shape")
    return result.copy() if result is image else np.ascontiguousarray(result)


def apply_many(recipes: Sequence[Recipe], images: Any, crop: int | Sequence[int] = 0) -> list[Any]:
    """Apply each recipe to its image, then cut off the context around it.

    Steps with the same `batch_key` run as one batch, and may skip the pixels that will be cut.

    Args:
        recipes: One for each image.
        images: A sequence or a batch, of arrays or of tensors.
        crop: How many pixels to cut from each side: one number, or one for each image.

    Returns:
        A list of results, of the images' kind.

    Example:
        >>> recipe = distortions.get("shift", distance=3).sample(0)
        >>> context = np.zeros((70, 70, 3), np.uint8)
        >>> distortions.apply_many([recipe], [context], crop=recipe.margin)[0].shape
        (64, 64, 3)
    """
    crops = [crop] * len(images) if isinstance(crop, int) else crop
    if not len(recipes) == len(images) == len(crops):
        raise SpecError(f"{len(recipes)} recipes need as many images and crops")
    if len(images) and is_tensor(images[0]):
        arrays = apply_many(recipes, [tensor_pixels(image) for image in images], crops)
        return [as_tensor(*pair) for pair in zip(arrays, images, strict=True)]
    results = [checked(image) for image in images]
    remaining = [list(reversed(recipe.steps)) for recipe in recipes]
    active: Sequence[int] = range(len(results))
    while active:
        batches: dict[tuple[str, Hashable], dict[int, dict[str, Any]]] = defaultdict(dict)
        for row in active:
            while remaining[row]:
                op, _, values = remaining[row].pop()
                parameters = dict(values)
                if (key := OPERATORS[op].batch_key(**parameters)) is not None:
                    batches[op, key][row] = parameters
                    break
                results[row] = _applied(op, results[row], parameters, images[row].shape)
        for (op, _), batch in batches.items():
            # A later step may read any pixel, as a codec's blocks and an image's histogram do.
            borders = [0 if remaining[row] else crops[row] for row in batch]
            inputs = [results[row] for row in batch]
            done = _applied_to_batch(op, inputs, list(batch.values()), borders)
            for row, result in zip(batch, done, strict=True):
                results[row] = result
        active = [row for batch in batches.values() for row in batch]
    for result, image, border in zip(results, images, crops, strict=True):
        if border and result.shape != image.shape:
            raise SpecError("patches must keep their size: leave out `low_resolution`")
    return [
        inner(result if recipe.steps else result.copy(), border)
        for recipe, result, border in zip(recipes, results, crops, strict=True)
    ]
