"""Small spots by which two pictures of one scene can be laid over each other.

A landmark is a light or dark blob, found as in SIFT (Lowe, 2004), with a 64-bit code for what lies
around it. Landmarks decide splits, so they must not depend on the CPU: every filter and product
here sums whole numbers, which float64 holds exactly in any order.
"""

import math

import cv2
import numpy as np
from PIL import Image

LANDMARK = np.dtype([("x", "u1"), ("y", "u1"), ("code", "<u8")])
TURNS = range(8)
"""The ways to turn or mirror a picture: 1 mirrors x, 2 mirrors y, and 4 then swaps the two."""

_AREA = 128 * 128
_FRAME_PIXELS = 4
"""Of that area. A frame that many photos share gives no landmarks."""
_MOST_LANDMARKS = 80
_SIGMAS = np.array([1.1, 1.39, 1.75, 2.2, 2.77, 3.49, 4.4, 5.55, 7.0])
_KERNEL_SUM = 4096
_LEAST_CONTRAST = 0.1 * _KERNEL_SUM**2
_MOST_ELONGATION = 14
"""Squared trace over determinant of the curvature. A longer blob is an edge, which can slide."""
_SAMPLE_STEPS = 1.25 * (np.arange(8) - 3.5)
"""Where a code samples the picture, in sigmas from its landmark."""

_MOST_BITS_APART = 16
_MOST_PIXELS_APART = 2.5
_LEAST_AGREEING = 5
_BEST_PAIRS = np.triu_indices(10, 1)


def find_landmarks(grey: Image.Image) -> np.ndarray:
    """The strongest blobs in each quarter of a picture, as an array of `LANDMARK`."""
    scale = min(math.sqrt(_AREA / (grey.width * grey.height)), 255 / max(grey.size))
    size = max(8, round(grey.width * scale)), max(8, round(grey.height * scale))
    levels = np.asarray(grey.resize(size, Image.Resampling.BILINEAR), np.float64)
    blurred = np.stack([cv2.sepFilter2D(levels, -1, kernel, kernel) for kernel in _KERNELS])
    bands = np.diff(blurred, axis=0)
    band, y, x = _strongest(bands, *_peaks(bands))

    sigma = _SIGMAS[band] * (1 + 0.23 * _vertex(*(bands[band + d, y, x] for d in (-1, 0, 1))))
    across = x + _vertex(*(bands[band, y, x + d] for d in (-1, 0, 1)))
    down = y + _vertex(*(bands[band, y + d, x] for d in (-1, 0, 1)))
    steps = sigma[:, None] * _SAMPLE_STEPS
    found = np.empty(len(x), LANDMARK)
    found["x"], found["y"] = x, y
    found["code"] = codes_of(_sample(blurred, band, down[:, None] + steps, across[:, None] + steps))
    return found


def codes_of(squares: np.ndarray) -> np.ndarray:
    """The signs of each square's lowest 8×8 cosine frequencies, which exposure does not change."""
    side = squares.shape[-1]
    cosines = np.rint(64 * np.cos(np.pi * np.outer(range(8), np.arange(side) + 0.5) / side))
    return _packed(cosines @ squares @ cosines.T > 0)


def turned_codes(codes: np.ndarray, turn: int) -> np.ndarray:
    """The codes that the turned picture would have. A mirror negates the odd frequencies."""
    down, across = np.indices((8, 8))
    mirrored = codes ^ _packed((across * (turn & 1) + down * (turn >> 1 & 1)) % 2 == 1)
    return reordered_bits(mirrored, (across * 8 + down).ravel()) if turn & 4 else mirrored


def reordered_bits(codes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Codes whose bit `n` is the given codes' bit `order[n]`."""
    weights = (np.uint64(1) << np.argsort(order).astype(np.uint64)).reshape(8, 8)
    tables = weights @ ((np.arange(256) >> np.arange(8)[:, None]) & 1).astype(np.uint64)
    each_byte = np.ascontiguousarray(codes).view(np.uint8).reshape(-1, 8).T
    return np.asarray(sum(table[byte] for table, byte in zip(tables, each_byte, strict=True)))


def overlap(ours: np.ndarray, theirs: np.ndarray, turn: int) -> bool:
    """Whether one shift, zoom and slight rotation lays several landmarks on their likes."""
    if min(len(ours), len(theirs)) < _LEAST_AGREEING:
        return False
    apart = np.bitwise_count(ours["code"][:, None] ^ turned_codes(theirs["code"], turn))
    nearest, bits = apart.argmin(1), apart.min(1)
    best = np.argsort(bits, kind="stable")
    best = best[(bits[best] <= _MOST_BITS_APART) & (apart.argmin(0)[nearest[best]] == best)]
    if len(best) < _LEAST_AGREEING:
        return False
    our_places, their_places = _places(ours, 0), _places(theirs, turn)
    here, there = our_places[best], their_places[nearest[best]]
    agreeing = _agreeing(here, there)
    # A logo or a caption agrees too, but only in a small part of both pictures.
    return bool(agreeing.sum() >= _LEAST_AGREEING) and (
        _are_spread(here[agreeing], our_places) or _are_spread(there[agreeing], their_places)
    )


def _gaussian(sigma: float) -> np.ndarray:
    radius = round(3 * sigma)
    bell = np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * sigma**2))
    kernel = np.rint(bell / bell.sum() * _KERNEL_SUM)
    kernel[radius] += _KERNEL_SUM - kernel.sum()
    return kernel


_KERNELS = [_gaussian(sigma) for sigma in _SIGMAS]


def _peaks(bands: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The band, y and x of each value that tops its neighbours, away from the picture's edge."""
    contrast = np.abs(bands).astype(np.float32)
    highest = np.stack([cv2.dilate(each, np.ones((3, 3), np.uint8)) for each in contrast])
    around = np.maximum(np.maximum(highest[:-2], highest[1:-1]), highest[2:])
    band, y, x = np.nonzero((contrast[1:-1] == around) & (around > _LEAST_CONTRAST))
    to_edge = np.min([x, y, bands.shape[2] - 1 - x, bands.shape[1] - 1 - y], axis=0)
    inside = to_edge > _FRAME_PIXELS + 2 * _SIGMAS[band + 1]
    return band[inside] + 1, y[inside], x[inside]


def _strongest(
    bands: np.ndarray, band: np.ndarray, y: np.ndarray, x: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    def at(down: int, across: int) -> np.ndarray:
        return bands[band, y + down, x + across]

    xx, yy = at(0, 1) + at(0, -1) - 2 * at(0, 0), at(1, 0) + at(-1, 0) - 2 * at(0, 0)
    xy = (at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)) / 4
    determinant, variance = xx * yy - xy * xy, np.square(_SIGMAS[band])
    order = np.argsort(-determinant * variance * variance, kind="stable")
    order = order[(_MOST_ELONGATION * determinant > np.square(xx + yy))[order]]
    # Equally many from each quarter of the picture, so that any crop keeps some landmarks.
    quarter = 2 * (2 * y[order] // bands.shape[1]) + 2 * x[order] // bands.shape[2]
    rank = np.cumsum(quarter == np.arange(4)[:, None], axis=1)[quarter, np.arange(len(order))]
    chosen = order[np.argsort(rank, kind="stable")[:_MOST_LANDMARKS]]
    return band[chosen], y[chosen], x[chosen]


def _vertex(before: np.ndarray, peak: np.ndarray, after: np.ndarray) -> np.ndarray:
    """How far from the middle one the parabola through three samples has its top."""
    bend = 2 * (before + after - 2 * peak)
    return np.divide(before - after, bend, out=np.zeros(len(bend)), where=bend != 0)


def _sample(blurred: np.ndarray, band: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    """A grid of bilinear samples for each landmark, as whole numbers."""
    ys = np.clip(ys, 0, blurred.shape[1] - 1.001)[:, :, None]
    xs = np.clip(xs, 0, blurred.shape[2] - 1.001)[:, None, :]
    band, top, left = band[:, None, None], ys.astype(int), xs.astype(int)
    upper, lower = (
        blurred[band, row, left] * (left + 1 - xs) + blurred[band, row, left + 1] * (xs - left)
        for row in (top, top + 1)
    )
    return np.rint(upper * (top + 1 - ys) + lower * (ys - top))


def _packed(bits: np.ndarray) -> np.ndarray:
    return np.packbits(bits.reshape(-1, 64), axis=1, bitorder="little").view("<u8").ravel()


def _places(landmarks: np.ndarray, turn: int) -> np.ndarray:
    """As complex numbers, for which a zoom with a rotation is a product."""
    x = landmarks["x"] * (-1.0 if turn & 1 else 1.0)
    y = landmarks["y"] * (-1.0 if turn & 2 else 1.0)
    return y + 1j * x if turn & 4 else x + 1j * y


def _agreeing(here: np.ndarray, there: np.ndarray) -> np.ndarray:
    """Any two matches fix a movement. Mark the matches that the most telling one explains."""
    first, second = (ends[_BEST_PAIRS[1] < len(here), None] for ends in _BEST_PAIRS)
    our_step, their_step = here[second] - here[first], there[second] - there[first]
    error = (there - there[first]) * our_step - (here - here[first]) * their_step
    ours, theirs, rotation = _square(our_step), _square(their_step), their_step * our_step.conj()
    # Up to a zoom of 3, and a rotation of 18 degrees.
    is_likely = (ours < 9 * theirs) & (theirs < 9 * ours) & (rotation.real > 3 * abs(rotation.imag))
    explained = is_likely & (_square(error) <= _MOST_PIXELS_APART**2 * ours)
    return explained[explained.sum(1).argmax()]


def _square(numbers: np.ndarray) -> np.ndarray:
    return np.square(numbers.real) + np.square(numbers.imag)


def _are_spread(some: np.ndarray, every: np.ndarray) -> bool:
    """Whether they span a fifth of all, both ways. The outermost may agree by chance."""
    spans = ((np.sort(part(some))[1:-1], part(every)) for part in (np.real, np.imag))
    return all(5 * np.ptp(inner) >= np.ptp(whole) for inner, whole in spans)
