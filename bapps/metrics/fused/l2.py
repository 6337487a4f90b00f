"""The mean squared error."""

import numpy as np
from numpy import float32, int32

from bapps.metrics.cores import share, spans
from bapps.metrics.fused import RawImages
from bapps.metrics.fused.reading import is_stray, loop

# Values summed at a time: few enough that int32 cannot overflow, and that float32 stays accurate.
_BLOCK = 2**14
# Fewer bytes than this are done sooner than another thread wakes.
_BYTES_A_JOB = 3 * 2**20


def mean_squares(x: RawImages, y: RawImages, count: int) -> np.ndarray:
    """Return the error of each pair, on [0, 1]."""
    other = y.data
    if x.is_interleaved != y.is_interleaved:
        shape = (-1, 3) if y.is_interleaved else (3, -1)
        other = other.reshape(len(other), *shape).swapaxes(1, 2).reshape(len(other), -1)
    blocks = -(-x.data.shape[1] // _BLOCK)
    sums = np.empty((count, blocks))
    arguments = x.data, other, x.middle, x.reach, x.strayed, sums
    parts = count * x.data[0].nbytes // _BYTES_A_JOB
    share(lambda span: _sum_blocks(*arguments, *span), spans(sums.size, parts))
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
