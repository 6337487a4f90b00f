"""The mean squared error, and PSNR."""

import numpy as np
from numpy import float32, int32
from torch import Tensor

from bapps.metrics.base import Images, Metric
from bapps.metrics.kernels.cpu.pixels import RawImages, is_stray, loop, measured
from bapps.metrics.kernels.cpu.sharing import share_range
from bapps.metrics.l2 import decibels

# Values summed at a time: few enough that int32 cannot overflow, and that float32 stays accurate.
_BLOCK = 2**14
# Fewer bytes than this are done sooner than another thread wakes.
_BYTES_A_JOB = 3 * 2**20


def mean_squares(metric: Metric, batches: Images) -> Tensor:
    def compute(images: list[RawImages], count: int) -> np.ndarray:
        return np.array([_of_pairs(images[0], other, count) for other in images[1:]])

    return measured(metric, batches, compute)


def psnr(metric: Metric, batches: Images) -> Tensor:
    return decibels(mean_squares(metric, batches))


def _of_pairs(x: RawImages, y: RawImages, count: int) -> np.ndarray:
    """Return the error of each pair, on [0, 1]."""
    other = y.data
    if x.is_interleaved != y.is_interleaved:
        shape = (-1, 3) if y.is_interleaved else (3, -1)
        other = other.reshape(len(other), *shape).swapaxes(1, 2).reshape(len(other), -1)
    blocks = -(-x.data.shape[1] // _BLOCK)
    sums = np.empty((count, blocks))
    arguments = x.data, other, x.middle, x.reach, x.strayed, sums
    share_range(_sum_blocks, sums.size, *arguments, jobs=count * x.data[0].nbytes // _BYTES_A_JOB)
    return sums.sum(axis=1) * (x.scale**2 / x.data.shape[1])


@loop
def _sum_blocks(
    xs: np.ndarray,
    ys: np.ndarray,
    middle: float,
    reach: float,
    strayed: np.ndarray,
    sums: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for job in range(start, stop):
        number, block = divmod(job, sums.shape[1])
        x = xs[min(number, len(xs) - 1), block * _BLOCK : (block + 1) * _BLOCK]
        y = ys[min(number, len(ys) - 1), block * _BLOCK : (block + 1) * _BLOCK]
        if xs.itemsize == 1:
            levels = int32(0)
            for at in range(len(x)):
                steps = int32(x[at]) - int32(y[at])
                levels = int32(levels + int32(steps * steps))
            sums[number, block] = levels
            continue
        total, strays = float32(0), False
        for at in range(len(x)):
            a, b = float32(x[at]), float32(y[at])
            total += (a - b) * (a - b)
            strays |= is_stray(a, middle, reach) | is_stray(b, middle, reach)
        sums[number, block] = total
        if strays:
            strayed[0] = True
