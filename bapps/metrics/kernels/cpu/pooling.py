"""Max pooling, and the L2 pooling of DISTS, on N×H×W×C maps."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from _bapps_common.compiled import compiled
from _bapps_common.lanes import LANES, Floats, at, if_less, load, root, spread, store
from bapps.metrics.dists import HANN, LEAST_POWER
from bapps.metrics.kernels.cpu.convolution import Shape
from bapps.metrics.kernels.cpu.sharing import Arrays, Numbers, Step, jobs_for, span


class Pooling:
    """An `nn.MaxPool2d` of up to 3×3 without padding, or an `L2Pool`."""

    def __init__(self, layer: Any, given: Shape) -> None:
        size, stride, padding = layer.kernel_size, layer.stride, layer.padding
        self.numbers = size, stride, padding, isinstance(layer, nn.MaxPool2d)
        reach = 2 * padding - size + (stride - 1 if layer.ceil_mode else 0)
        height, width = ((side + reach) // stride + 1 for side in given[:2])
        self.shape: Shape = height, width, given[2]

    def forward(self, maps: Floats, out: Floats) -> Iterator[Step]:
        yield Step(pool, jobs_for(len(out) * self.shape[0]), (maps, out), self.numbers)

    def backward(
        self, maps: Floats, pooled: Floats, gradient: Floats, out: Floats | None
    ) -> Iterator[Step]:
        """Add the gradient of `maps` to `out`, given that of `pooled`."""
        assert out is not None  # no network starts with pooling
        # Windows overlap, so threads divide the images and channels, and not the lines.
        jobs = jobs_for(len(out) * out.shape[3] // LANES)
        yield Step(pool_gradient, jobs, (maps, pooled, gradient, out), self.numbers)


@compiled
def pool(arrays: Arrays, numbers: Numbers, job: int, jobs: int) -> None:
    maps, out = arrays[:2]
    _, height, width, channels = maps.shape
    size, stride, padding, is_max = numbers
    for line in range(*span(len(out) * out.shape[1], job, jobs)):
        image, row = divmod(line, out.shape[1])
        for column in range(out.shape[2]):
            top, left = row * stride - padding, column * stride - padding
            # A fixed 3×3 loop is unrolled. Where it passes the window or the map, it meets a value
            # again, which leaves a maximum as it is and gets no weight in a sum.
            bottom, right = min(top + size, height) - 1, min(left + size, width) - 1
            for channel in range(0, channels, LANES):
                result = spread(0.0 if is_max else LEAST_POWER)  # no ReLU gives less than 0
                for down in range(3):
                    for across in range(3):
                        y, x = min(max(top + down, 0), bottom), min(max(left + across, 0), right)
                        value = load(at(maps, (image, y, x, channel)))
                        if is_max:
                            result = if_less(value, result, result, value)
                        elif y == top + down and x == left + across:
                            result = result + spread(HANN[down] * HANN[across]) * value * value
                store(at(out, (image, row, column, channel)), result if is_max else root(result))


@compiled
def pool_gradient(arrays: Arrays, numbers: Numbers, job: int, jobs: int) -> None:
    maps, pooled, gradient, out = arrays
    count, height, width, channels = maps.shape
    size, stride, padding, is_max = numbers
    zero = spread(0.0)
    for part in range(*span(count * channels // LANES, job, jobs)):
        image, channel = divmod(part * LANES, channels)
        for place in range(pooled.shape[1] * pooled.shape[2]):
            row, column = divmod(place, pooled.shape[2])
            top, left = row * stride - padding, column * stride - padding
            result = load(at(pooled, (image, row, column, channel)))
            owed = load(at(gradient, (image, row, column, channel)))
            for y in range(max(top, 0), min(top + size, height)):
                for x in range(max(left, 0), min(left + size, width)):
                    value = load(at(maps, (image, y, x, channel)))
                    if is_max:  # the first of the largest values gets it all, as in torch
                        part_of_it = if_less(value, result, zero, owed)
                        owed = if_less(value, result, owed, zero)
                    else:
                        part_of_it = spread(HANN[y - top] * HANN[x - left]) * value * owed / result
                    target = at(out, (image, y, x, channel))
                    store(target, load(target) + part_of_it)
