"""The generators of a zoo, as a distortion and as solvers."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from distortions import Distortion, Recipe, SpecError, Step, Stream
from distortions.base import Spec
from distortions.errors import inside, not_among
from distortions.images import Pixels
from distortions.parameters import SEVERITY, Text, listed
from generators.canvas import Span, margin_of
from generators.corruptions import Corruption
from generators.networks.weights import (
    SHA256,
    Generator,
    find_generator,
    read_zoo,
    shipped_generators,
)
from generators.solvers.base import Case, Solver

MILD = (0.0, 0.25)
MILD_BIAS = 3
"""The mildest generator is about this much likelier than the harshest: real BAPPS leans mild."""


def _having(
    zoo: Sequence[Generator], what: str, wanted: Any, value: Callable[[Generator], str]
) -> list[Generator]:
    with inside(what):
        present = sorted(set(map(value, zoo)))
        for each in listed(wanted):
            if each not in present:
                raise not_among(what, each, present)
    return [generator for generator in zoo if value(generator) in listed(wanted)]


def _decibels(generator: Generator, key: str = "psnr") -> float:
    return generator.record[key] or math.inf


def _mildest_first(zoo: Sequence[Generator]) -> list[Generator]:
    return sorted(zoo, key=lambda generator: (-_decibels(generator), generator.sha256))


def _within(zoo: Sequence[Generator], severity: Any) -> Sequence[Generator]:
    """The generators whose place in the zoo, from 0 to 1, meets a number or a range."""
    with inside("severity"):
        ends = listed(SEVERITY.given(severity)[0])
    first = min(math.floor(ends[0] * len(zoo)), len(zoo) - 1)
    return zoo[first : max(math.ceil(ends[-1] * len(zoo)), first + 1)]


class Cnn(Solver):
    """A generator of a zoo, given the corruption that it was trained on.

    Args:
        severity: A place or a range in the order of falling PSNR, from 0 to 1.
        zoo: A folder from `bapps generators train`. By default the shipped zoo.
        task: Only generators of this task, such as "denoise", or of these tasks.
        generator: Only those of this name or these names. Shipped restorers can be named too.
        sha256: The generators' hashes, in place of `zoo`.

    Example:
        >>> recipe = generators.Cnn(generator="001-denoise").sample(seed=7)
        >>> print(recipe)
        cnn(corruption=white_noise, level=25.0, generator=001-denoise)
    """

    generator = Text(".+", "a generator's name")
    sha256 = SHA256

    def __init__(
        self,
        severity: Any = None,
        zoo: str | Path | None = None,
        task: Any = None,
        generator: Any = None,
        sha256: Any = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            key = next(iter(unknown))
            with inside(key):
                raise not_among("cnn option", key, ("severity", "zoo", "task", "generator"))
        chosen: Sequence[Generator]
        if sha256 is None and zoo is None and generator is not None:
            chosen = shipped_generators()
        elif sha256 is None:
            with inside("zoo"):
                chosen = read_zoo(None if zoo is None else str(zoo))
        elif zoo is None:
            with inside("sha256"):
                chosen = [find_generator(SHA256.check(each)) for each in listed(sha256)]
        else:
            raise SpecError("give either zoo or sha256, not both")
        if task is not None:
            chosen = _having(chosen, "task", task, lambda each: each.settings.task)
        if generator is not None:
            chosen = _having(chosen, "generator", generator, lambda each: each.name)
        chosen = _mildest_first(chosen)
        self.generators = tuple(chosen if severity is None else _within(chosen, severity))
        count = len(self.generators)
        self._chances = [MILD_BIAS * (count - at) + at for at in range(count)]

    def spec(self) -> Spec:
        return {"name": self.name, "sha256": [generator.sha256 for generator in self.generators]}

    def weight_files(self) -> Sequence[Path]:
        shipped = {generator.sha256 for generator in shipped_generators()}
        return [each.path for each in self.generators if each.sha256 not in shipped]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, ([generator.path for generator in self.generators],)

    def _recipe(self, generator: Generator, stream: Stream) -> Recipe:
        values = (
            ("corruption", generator.settings.corruption),
            ("level", float(generator.settings.level)),
            ("seed", stream.seed()),
            ("generator", generator.name),
            ("sha256", generator.sha256),
        )
        return Recipe((Step(self.name, None, values),))

    def draw(self, stream: Stream) -> Recipe:
        return self._recipe(stream.choice(self.generators, self._chances), stream)

    def draw_pair(self, stream: Stream) -> tuple[Recipe, Recipe]:
        """Two different generators, if there are two."""
        count, chances = len(self.generators), self._chances.copy()
        first = stream.choice(range(count), chances)
        chances[first] = 0
        second = stream.choice(self.generators, chances if count > 1 else None)
        return self._recipe(self.generators[first], stream), self._recipe(second, stream)

    def methods(self, kind: str, factor: int) -> Sequence[Solver]:
        return [
            Cnn(sha256=generator.sha256)
            for generator in self.generators
            if generator.settings.corruption == kind
            and Corruption(kind, generator.settings.level).factor == factor
        ]

    @classmethod
    def margin(cls, **values: Any) -> int:
        return _margin(values["corruption"], math.ceil(values["level"]), values["sha256"])

    @classmethod
    def solve(
        cls, cases: Sequence[Case], rows: Span, columns: Span, **own: Any
    ) -> Sequence[Pixels]:
        network = find_generator(own["sha256"]).network
        held = network.reads(rows), network.reads(columns)
        inputs = np.stack([corruption.full_size(clean, *held) for clean, corruption in cases])
        return list(network(inputs, rows, columns))


@cache
def _margin(kind: str, level: int, sha256: str) -> int:
    corruption, network = Corruption(kind, level), find_generator(sha256).network
    period = math.lcm(corruption.period, network.period)
    return margin_of(lambda span: corruption.full_size_reads(network.reads(span)), period)


def _unpickled(paths: Sequence[Path]) -> Cnn:
    """A worker reads the files again, which also lets its recipes find them."""
    return Cnn(sha256=[Generator.read(path).sha256 for path in paths])


def improving_generators(zoo: str | Path | None) -> list[Cnn]:
    """Each generator that improves on its input, as a method of restoration would."""
    return [
        Cnn(sha256=generator.sha256)
        for generator in Cnn(zoo=zoo).generators
        if _decibels(generator) > _decibels(generator, "input_psnr")
    ]


def cnn_jnd(severity: Any = MILD, **options: Any) -> Distortion:
    """The quarter of the generators that stay closest to the original."""
    return Cnn(severity, **options)
