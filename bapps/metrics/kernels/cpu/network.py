"""A backbone's stages on arrays, forward and back, as lists of steps that all threads work on."""

import math
import operator
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numpy import float32
from torch import Tensor

from _bapps_common.compiled import compiled
from _bapps_common.lanes import FLOAT, INDEX, Floats, at, operation, pointer_type
from bapps._support.ranges import ValueRange
from bapps.metrics.base import OVERSHOOT
from bapps.metrics.kernels.blueprint import Blueprint
from bapps.metrics.kernels.cpu import comparison, convolution, memory, pooling
from bapps.metrics.kernels.cpu.convolution import Convolutions, Shape
from bapps.metrics.kernels.cpu.pooling import Pooling
from bapps.metrics.kernels.cpu.sharing import (
    Arrays,
    Numbers,
    Step,
    jobs_for,
    share,
    span,
    thread_count,
)
from bapps.metrics.kernels.cpu.weight_gradients import weight_gradients

Maps = Sequence[Floats]
"""N×H×W×C maps by depth: 0 for the normalised images, and n for the output of n stages."""


class Network:
    """Runs a blueprint on images of one size."""

    def __init__(self, blueprint: Blueprint, height: int, width: int, goes_back: bool) -> None:
        self.blueprint = blueprint
        self.shapes: list[Shape] = [(height, width, 3)]
        self.stages: list[Convolutions | Pooling] = []
        for stage in blueprint.stages:
            if isinstance(stage, tuple):
                self.stages.append(Convolutions(stage, self.shapes[-1], goes_back))
            else:
                self.stages.append(Pooling(stage, self.shapes[-1]))
            self.shapes.append(self.stages[-1].shape)
        self.branches = [
            (depth, branch)
            for depth, stage in enumerate(self.stages)
            if isinstance(stage, Convolutions)
            for branch in stage.branches
        ]
        self._strayed = np.zeros((1, 1, 1, 1), float32)

    @property
    def has_strayed(self) -> bool:
        """Whether any pixel so far was far outside its range."""
        return bool(self._strayed.item())

    @property
    def is_stale(self) -> bool:
        """Whether `checks` found changed weights. Then a new `Network` must do the work again."""
        return any(branch.is_stale for _, branch in self.branches)

    def checks(self) -> list[Callable[[], None]]:
        """Jobs to run beside the first pass. Before it, they would keep all threads waiting."""
        return [branch.check for _, branch in self.branches if not branch.is_checked]

    def scaling(self, value_range: ValueRange) -> Floats:
        """Return 4×3 numbers: the factors and offsets that normalise pixels, and their limits."""
        (low, high), mean, std = value_range, self.blueprint.mean, self.blueprint.std
        factors = [1 / (spread * (high - low)) for spread in std]
        offsets = [-low * f - m / s for f, m, s in zip(factors, mean, std, strict=True)]
        slack = OVERSHOOT * (high - low)
        return np.array([factors, offsets, [low - slack] * 3, [high + slack] * 3], float32)

    def room(self, images: int, kept: Collection[int]) -> Maps:
        """Allocate a map for each depth. Those that are not `kept` take turns in two arrays."""
        sizes = [images * math.prod(shape) for shape in self.shapes]
        passing = [0 if depth in kept else size for depth, size in enumerate(sizes)]
        turns = [memory.empty(max(passing[parity::2])) for parity in (0, 1)]
        return [
            (memory.empty(size) if depth in kept else turns[depth % 2][:size]).reshape(-1, *shape)
            for depth, (size, shape) in enumerate(zip(sizes, self.shapes, strict=True))
        ]

    def forward(
        self,
        batches: Sequence[np.ndarray],
        ranges: Sequence[ValueRange],
        maps: Maps,
        at_tap: Callable[[int], Iterable[Step]],
    ) -> Iterator[Step]:
        """Fill `maps` for N×C×H×W batches, one after another. `at_tap` adds steps for each tap."""
        first = 0
        for batch, value_range in zip(batches, ranges, strict=True):
            out, first = maps[0][first : first + len(batch)], first + len(batch)
            strides = [stride // batch.itemsize for stride in batch.strides]
            strides[1] *= batch.shape[1] == 3  # Grey counts as three equal channels.
            arrays = out, self.scaling(value_range)[None, None], self._strayed
            numbers = batch.ctypes.data, batch.itemsize, *strides
            yield Step(normalise, jobs_for(len(out) * out.shape[1]), arrays, numbers)
        for depth, stage in enumerate(self.stages, start=1):
            yield from stage.forward(maps[depth - 1], maps[depth])
            if depth in self.blueprint.taps:
                yield from at_tap(self.blueprint.taps.index(depth))

    def backward(self, maps: Maps, gradients: Maps, to_images: bool) -> Iterator[Step]:
        """Complete `gradients`, which hold the taps' own, and may cover only the first images.

        That of a convolution's output ends up taken before its ReLU.
        """
        images = len(gradients[0])
        for depth, stage in reversed(list(enumerate(self.stages))):
            out = gradients[depth] if depth or to_images else None
            if out is not None and depth not in self.blueprint.taps:
                yield memory.clearing(out)
            given, result = maps[depth][:images], maps[depth + 1][:images]
            yield from stage.backward(given, result, gradients[depth + 1], out)

    def of_parameters(self, maps: Maps, gradients: Maps) -> list[Tensor]:
        """After `backward`, return the gradient of each convolution's weights and of its bias."""
        # Last layer first: the first one is left to torch, whose threads would slow the loops.
        pairs = [
            weight_gradients(branch, maps[depth], gradients[depth + 1])
            for depth, branch in reversed(self.branches)
        ]
        return [gradient for pair in reversed(pairs) for gradient in pair]


@operation(pointer_type, types.intp)
def _floats_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, FLOAT.as_pointer())


@operation(types.CPointer(types.uint8), types.intp)
def _bytes_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(8).as_pointer())


@compiled
def normalise(arrays: Arrays, numbers: Numbers, job: int, jobs: int) -> None:
    """The batch may be bytes and have any strides, so it is given by its address."""
    out, scaling, strayed = arrays[:3]
    address, itemsize, image_step, channel_step, line_step, pixel_step = numbers
    count, height, width, _ = out.shape
    strays = False
    for line in range(*span(count * height, job, jobs)):
        image, y = divmod(line, height)
        for channel in range(3):
            factor, offset, least, most = scaling[0, 0, :, channel]
            start = address + itemsize * (
                image * image_step + channel * channel_step + y * line_step
            )
            target, levels, values = (
                at(out, (image, y, 0, channel)),
                _bytes_at(start),
                _floats_at(start),
            )
            if itemsize == 1:
                for x in range(width):
                    target[3 * x] = float32(levels[x * pixel_step]) * factor + offset
            else:
                for x in range(width):
                    value = values[x * pixel_step]
                    strays |= (value < least) | (value > most)
                    target[3 * x] = value * factor + offset
    if strays:
        strayed[0, 0, 0, 0] = 1


# Running the steps. Compiled code cannot read a list of Python objects, so each step becomes a row
# of integers: its loop's place in `_LOOPS`, its jobs, each array's address and shape, its numbers.

_LOOPS = (
    normalise,
    convolution.pad,
    convolution.convolve_tiles,
    convolution.convolve_lines,
    pooling.pool,
    comparison.power_sums,
    comparison.average,
    memory.clear,
    comparison.add_gradient,
    convolution.relu_gradient,
    convolution.add_windows,
    pooling.pool_gradient,
)
_ARRAYS_AT, _NUMBERS_AT, _ROW = 3, 23, 32
# Each step counts the jobs that are taken and those that are done, on cache lines of their own.
_TAKEN, _DONE, _COUNTERS = 0, 16, 32
# A thread that waits looks so often, which takes some microseconds, before it offers its core.
_LOOKS = 50_000
_offer_core = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.intc()
)


def run(
    steps: Iterable[Step], beside: Sequence[Callable[[], None]] = (), *, backward: bool = False
) -> None:
    """Do the steps in order. A step begins once every job of the one before is done.

    The jobs `beside` them are done meanwhile.
    """
    steps = list(steps)  # This keeps their arrays alive.
    table = np.zeros((len(steps), _ROW), np.int64)
    for row, (loop, jobs, arrays, numbers) in zip(table, steps, strict=True):
        start = [_LOOPS.index(loop), jobs, len(numbers)]
        for array in arrays:
            assert array.flags.c_contiguous and array.ndim == 4
            start += array.ctypes.data, *array.shape
        row[: _NUMBERS_AT + len(numbers)] = [*start, *[0] * (_NUMBERS_AT - len(start)), *numbers]
    counters = np.zeros((len(steps), _COUNTERS), np.int64)

    def work() -> None:
        try:
            _work(table, counters, backward or None)
        except BaseException:
            # The others would wait for ever for this thread's job. Leave them none to take.
            counters[:, _TAKEN] = table[:, 1]
            counters[:, _DONE] = table[:, 1]
            raise

    share(operator.call, [*beside, *[work] * thread_count()])


@operation(types.int64, types.CPointer(types.int64))
def _count_up(builder: Any, counter: Any) -> Any:
    """Add 1 in one indivisible step, and return the count before."""
    return builder.atomic_rmw("add", counter, INDEX(1), "acq_rel")


@operation(types.int64, types.CPointer(types.int64))
def _look(builder: Any, counter: Any) -> Any:
    """Read a count, and so see all that other threads wrote before they counted."""
    return builder.load_atomic(counter, "acquire", 8)


@compiled
def _array(row: np.ndarray, number: int) -> Floats:
    place = at(row, (_ARRAYS_AT + 5 * number,))
    return numba.carray(_floats_at(place[0]), (place[1], place[2], place[3], place[4]))


@compiled
def _work(table: np.ndarray, counters: np.ndarray, backward: bool | None) -> None:
    """Take jobs until none is left. Any number of threads may join, at any time."""
    for step in range(len(table)):
        row = table[step]
        loop, jobs, numbers = row[0], row[1], row[_NUMBERS_AT : _NUMBERS_AT + row[2]]
        arrays = _array(row, 0), _array(row, 1), _array(row, 2), _array(row, 3)
        looks = 0
        while step and _look(at(counters, (step - 1, _DONE))) < table[step - 1, 1]:
            looks += 1
            if looks % _LOOKS == 0:
                _offer_core()
        for _ in range(jobs):
            job = _count_up(at(counters, (step, _TAKEN)))
            if job >= jobs:
                break
            if loop == 0:
                normalise(arrays, numbers, job, jobs)
            elif loop == 1:
                convolution.pad(arrays, numbers, job, jobs)
            elif loop == 2:
                convolution.convolve_tiles(arrays, numbers, job, jobs)
            elif loop == 3:
                convolution.convolve_lines(arrays, numbers, job, jobs)
            elif loop == 4:
                pooling.pool(arrays, numbers, job, jobs)
            elif loop == 5:
                comparison.power_sums(arrays, numbers, job, jobs)
            elif loop == 6:
                comparison.average(arrays, numbers, job, jobs)
            elif backward is not None:  # Given None, numba does not compile what follows.
                if loop == 7:
                    memory.clear(arrays, numbers, job, jobs)
                elif loop == 8:
                    comparison.add_gradient(arrays, numbers, job, jobs)
                elif loop == 9:
                    convolution.relu_gradient(arrays, numbers, job, jobs)
                elif loop == 10:
                    convolution.add_windows(arrays, numbers, job, jobs)
                else:
                    pooling.pool_gradient(arrays, numbers, job, jobs)
            _count_up(at(counters, (step, _DONE)))
