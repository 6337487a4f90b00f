"""Any `nn.Module` as a distortion and as a solver."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from distortions import SpecError, Uniform
from distortions.errors import inside
from distortions.images import Pixels
from distortions.parameters import Text, checked_range
from generators.canvas import Span, cut, margin_of, mirrored, whole, widened
from generators.corruptions import Corruption
from generators.modules import known
from generators.modules.files import existing_file
from generators.modules.placement import hosted
from generators.modules.running import TOLERANCE, WHOLE_IMAGE_TILE, trial_images
from generators.networks.weights import SHA256
from generators.solvers.base import Case, Solver, split_parameters


class ScalingSolver(Solver):
    """A network that enlarges by a fixed `scale`. One of scale 1 solves every other problem."""

    abstract = True
    float_tolerance = TOLERANCE

    def __init__(self, scale: int, **settings: Any) -> None:
        self._scale = scale
        if scale > 1:
            for key, value in (("corruption", "downsample"), ("level", scale)):
                if settings.setdefault(key, value) != value:
                    raise SpecError(f"must be {value!r} for a ×{scale} model", (key,))
        elif "downsample" in np.atleast_1d(settings.get("corruption", ())):
            raise SpecError("needs a model that enlarges its input", ("corruption",))
        super().__init__(**settings)

    def methods(self, kind: str, factor: int) -> Sequence[Solver]:
        return super().methods(kind, factor) if factor == self._scale else []


class _Context(Uniform):
    """A number of pixels, or None for the whole image."""

    def draw(self, stream: Any, severity: Any) -> None:
        return None

    def check(self, value: Any) -> int | None:
        return None if value is None else super().check(value)


class Module(ScalingSolver):
    """The user's `network`, with the weights whose hash is `sha256`: see `from_module`.

    In a manifest, `network` names a function or a class of a plugin file, which makes the module.
    `weights` is a file to load into it.
    """

    network = Text(".+", "the name of a network")
    sha256 = SHA256
    low = Uniform(0.0, 0.0, limits=(-1e6, 1e6))
    high = Uniform(1.0, 1.0, limits=(-1e6, 1e6))
    multiple = Uniform(1, 1, limits=(1, 1024))
    context = _Context(0, 256)  # type: ignore[assignment]

    def __init__(
        self,
        network: str | None = None,
        sha256: str | None = None,
        weights: str | Path | None = None,
        value_range: Sequence[float] = (0, 1),
        multiple: int | None = None,
        **settings: Any,
    ) -> None:
        if "low" in settings or "high" in settings:
            raise SpecError("give `low` and `high` together, as value_range = [low, high]")
        low, high = checked_range(value_range)
        with inside("weights"):
            file = None if weights is None else existing_file(weights)
        with inside("network"):
            name = self.network.check(network)
            is_new = sha256 is None
            if is_new:
                sha256 = known.add_network(known.made_network(name, file)).sha256
            self._key = name, SHA256.check(sha256)
            scale, multiple, batches = _tried(*self._key, (low, high), _checked_multiple(multiple))
            if is_new:  # A stored dataset has to replay, whatever its range was.
                known.find_network(*self._key).runner((low, high), multiple).check_range()
        # A pickle of this distortion carries the network. A build's worker may not have it.
        self._network = known.known_network(*self._key)
        if batches and "corruption" not in settings:
            settings.setdefault("seed", 0)  # Nothing is random, so equal results get equal recipes.
        found = {"sha256": sha256, "multiple": multiple}
        super().__init__(scale, network=name, low=low, high=high, **found, **settings)

    def spec(self) -> dict[str, Any]:
        spec = {key: value for key, value in self._settings.items() if value is not None}
        value_range = [spec.pop("low"), spec.pop("high")]
        return {"name": self.name, **spec, "value_range": value_range}

    def weight_files(self) -> Sequence[Path]:
        return [(self._network or known.find_network(*self._key)).weight_file()]

    @staticmethod
    def tile_needed(context: int | None, **_: Any) -> int:
        return WHOLE_IMAGE_TILE if context is None else 0

    @classmethod
    def _window(cls, span: Span, corruption: Corruption, own: Mapping[str, Any]) -> Span:
        factor = corruption.factor
        return widened(span, own["context"] * factor, own["multiple"] * factor)

    @classmethod
    def margin(cls, **parameters: Any) -> int:
        corruption, own = split_parameters(parameters)
        if own["context"] is None:
            return 0
        period = math.lcm(corruption.period, own["multiple"] * corruption.factor)
        return margin_of(lambda span: corruption.reads(cls._window(span, corruption, own)), period)

    @classmethod
    def solve(
        cls, cases: Sequence[Case], rows: Span, columns: Span, **own: Any
    ) -> Sequence[Pixels]:
        # All cases share the network, and so the factor that decides the window.
        held = cls._window(rows, cases[0][1], own), cls._window(columns, cases[0][1], own)
        degraded = [corruption.degraded(clean, *held) for clean, corruption in cases]
        restored = _restored(degraded, [corruption.seed for _, corruption in cases], **own)
        return [cut(pixels, held, rows, columns) for pixels in restored]

    @classmethod
    def apply_batch(
        cls,
        images: Sequence[Pixels],
        parameters: Sequence[Mapping[str, Any]],
        borders: Sequence[int],
    ) -> Sequence[Pixels]:
        by_network: dict[tuple, list[int]] = defaultdict(list)
        for row, each in enumerate(parameters):
            by_network[tuple(split_parameters(each)[1].items())].append(row)
        results: dict[int, Pixels] = {}
        for values, rows in by_network.items():
            some = [images[row] for row in rows], [parameters[row] for row in rows]
            if dict(values)["context"] is None:
                done = _whole_images(*some, dict(values))
            else:
                done = super().apply_batch(*some, [borders[row] for row in rows])
            results |= zip(rows, done, strict=True)
        return [results[row] for row in range(len(images))]


@hosted
def _tried(
    network: str, sha256: str, value_range: tuple[float, float], multiple: int | None
) -> tuple[int, int, bool]:
    """What trial runs show: the network's scale, its stride, and whether it takes batches."""
    runner = known.find_network(network, sha256).runner(value_range, multiple)
    return runner.scale, runner.multiple, runner.batches


@hosted
def _restored(images: Sequence[Pixels], seeds: Sequence[int], **own: Any) -> list[Pixels]:
    network = known.find_network(own["network"], own["sha256"])
    return network.runner((own["low"], own["high"]), own["multiple"])(images, seeds)


def _whole_images(
    images: Sequence[Pixels], parameters: Sequence[Mapping[str, Any]], own: Mapping[str, Any]
) -> Sequence[Pixels]:
    """Corrupt and restore each image in one piece, with no context added."""
    corruptions = [split_parameters(each)[0] for each in parameters]
    scale = corruptions[0].factor  # They all shrink by as much as the network enlarges.
    boxes = [
        (widened(rows, 0, scale), widened(columns, 0, scale))
        for rows, columns in map(whole, images)
    ]
    degraded = [
        corruption.degraded(mirrored(image), *box)
        for corruption, image, box in zip(corruptions, images, boxes, strict=True)
    ]
    restored = _restored(degraded, [corruption.seed for corruption in corruptions], **own)
    return [
        cut(pixels, box, *whole(image))
        for pixels, box, image in zip(restored, boxes, images, strict=True)
    ]


def _checked_multiple(multiple: Any) -> int | None:
    with inside("multiple"):
        return None if multiple is None else Module.multiple.check(multiple)


def from_module(
    module: Any,
    value_range: Sequence[float] = (0, 1),
    multiple: int | None = None,
    *,
    context: int | None = None,
    name: str | None = None,
    device: Any = None,
    **corruption: Any,
) -> Module:
    """Make a torch module a distortion, and a solver for `superres`, `deblur` or `color`.

    The module is copied, in eval mode and float32, so training it further changes nothing here.
    One that enlarges its input is given an image that was shrunk by the same factor.

    Args:
        module: Maps N×3×H×W floats to images. Of a tuple or a dict, the first item is taken.
        value_range: The values of black and of white, in its input and its output.
        multiple: Sides are padded to a multiple of this, and cropped again. By default the
            module's stride is found by trial, among the powers of two up to 64.
        context: How many pixels around it can change an output pixel. By default the module is
            taken to see the whole image: a build runs it on a 256 px tile, for many rows at once.
        name: What recipes call it; by default the name of its class.
        device: Where it runs; by default on a GPU if there is one.
        **corruption: `corruption` and `level`: what to do to an image before the module gets it.

    Returns:
        A distortion. Its recipes hold the SHA-256 of the weights, and a dataset keeps a copy.

    Example:
        >>> blur = generators.from_module(torch.nn.AvgPool2d(3, stride=1, padding=1))
        >>> chain = blur >> distortions.get("jpeg")
        >>> chain(np.zeros((37, 53, 3), np.uint8), seed=0).shape
        (37, 53, 3)
    """
    value_range, multiple = checked_range(value_range), _checked_multiple(multiple)
    network = known.UserNetwork.copy_of(module, name or type(module).__name__, device)
    runner = network.runner(value_range, multiple)
    runner.check_range()
    multiple = runner.multiple
    if name is None:
        network.name = _free_name(network, value_range, multiple)
    known.add_network(network)
    return Module(
        network.name, network.sha256, None, value_range, multiple, context=context, **corruption
    )


def _free_name(network: known.UserNetwork, value_range: tuple[float, float], multiple: int) -> str:
    """Number the name if another network has it and the same weights, as two poolings would."""
    trial = list(trial_images(multiple * math.ceil(64 / multiple))), [0, 0]
    for number in count(1):
        name = network.name if number == 1 else f"{network.name}_{number}"
        if (other := known.known_network(name, network.sha256)) is None:
            break
        try:
            theirs = other.runner(value_range, multiple)(*trial)
        except SpecError:  # It cannot even take this network's sizes.
            continue
        if np.array_equal(theirs, network.runner(value_range, multiple)(*trial)):
            break
    return name


def user_networks(specs: Any) -> list[known.UserNetwork]:
    """The networks that some specs name, without their weights, to be sent to a worker process.

    One whose code is missing is left out, so that it stops only the rows that need it.
    """
    named = dict.fromkeys(_named_networks(specs))
    return [known.find_network(*key).architecture() for key in named if known.has_code(key[0])]


def _named_networks(spec: Any) -> Iterator[tuple[str, str]]:
    if isinstance(spec, dict) and spec.get("name") == Module.name:
        yield str(spec.get("network")), str(spec.get("sha256"))
    elif isinstance(spec, dict | list):
        for part in spec.values() if isinstance(spec, dict) else spec:
            yield from _named_networks(part)
