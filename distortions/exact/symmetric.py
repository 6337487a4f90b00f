"""Convolution with a dense kernel that a half turn leaves unchanged. Borders are mirrored."""

import cv2
import numpy as np

from _bapps_common.compiled import compiled
from distortions.images import Pixels

# What the rounded weights sum to. Their magnitudes may sum to 8 times this before a float32 sum
# of levels needs rounding, and those of a sinc of 31×31 taps stay under 7 times.
_TOTAL = 8192
# The compiled loop adds this many pairs of taps in each pass over a line.
_PAIRS = 4


def convolve_symmetric(image: Pixels, weights: np.ndarray) -> Pixels:
    """The mean around each pixel under an odd square of float weights, rounded half up."""
    radius = len(weights) // 2
    before_centre = np.rint(weights.ravel()[: weights.size // 2] * (_TOTAL / weights.sum()))
    (taps,) = before_centre.nonzero()
    padded = cv2.copyMakeBorder(image, radius, radius, radius, radius, cv2.BORDER_REFLECT_101)
    line = padded.shape[1] * 3
    down, right = np.divmod(taps, len(weights))
    # The centre is a pair of its own, at distance 0. Pairs without weight fill the last pass.
    count = (len(taps) // _PAIRS + 1) * _PAIRS
    distances, pair_weights = np.zeros(count, np.int64), np.zeros(count, np.float32)
    distances[: len(taps)] = (radius - down) * line + (radius - right) * 3
    pair_weights[: len(taps)] = before_centre[taps]
    pair_weights[len(taps)] = _TOTAL / 2 - before_centre.sum()
    result = np.empty(image.shape, np.uint8)
    source, lines = padded.ravel().astype(np.float32), result.reshape(len(image), -1)
    _sum_pairs(source, radius * (line + 3), line, distances, pair_weights, lines)
    return result


@compiled
def _sum_pairs(
    source: np.ndarray,
    first: int,
    line: int,
    distances: np.ndarray,
    weights: np.ndarray,
    result: np.ndarray,
) -> None:
    """Weigh the values at each distance before and after a pixel. Rows start at `first`."""
    length = result.shape[1]
    total = np.empty(length, np.float32)
    for y in range(len(result)):
        start = first + y * line
        total[:] = _TOTAL // 2
        for at in range(0, len(weights), _PAIRS):
            a, b, c, d = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
            a0, a1 = source[start - distances[at] :], source[start + distances[at] :]
            b0, b1 = source[start - distances[at + 1] :], source[start + distances[at + 1] :]
            c0, c1 = source[start - distances[at + 2] :], source[start + distances[at + 2] :]
            d0, d1 = source[start - distances[at + 3] :], source[start + distances[at + 3] :]
            for x in range(length):
                total[x] += (a * (a0[x] + a1[x]) + b * (b0[x] + b1[x])) + (
                    c * (c0[x] + c1[x]) + d * (d0[x] + d1[x])
                )
        for x in range(length):
            result[y, x] = min(max(np.int32(total[x] * np.float32(1 / _TOTAL)), 0), 255)
