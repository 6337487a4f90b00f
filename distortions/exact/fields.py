"""Smooth random fields, along which warps move pixels."""

import functools

import numpy as np

from distortions.exact.noise import white
from distortions.exact.resizing import blocks

_CELLS = 8
_SPARE = 7  # grid points that a kernel reaches beyond the cells it serves, on both sides together


@functools.lru_cache(maxsize=256)
def _cell_weights(spacing: int, kernel: str) -> np.ndarray:
    """From grid points to the pixels of `_CELLS` cells. The same matrix serves all further ones."""
    dense = np.zeros((_CELLS * spacing, _CELLS + _SPARE), np.float32)
    for outputs, inputs, weights in blocks(*dense.shape[::-1], 1 / spacing, _SPARE // 2, kernel):
        dense[outputs, inputs] = weights
    return dense


def _interpolate_rows(grid: np.ndarray, height: int, weights: np.ndarray) -> np.ndarray:
    result = np.empty((2, height, grid.shape[2]), np.float32)
    for block, top in enumerate(range(0, height, len(weights))):
        points = grid[:, block * _CELLS : (block + 1) * _CELLS + _SPARE]
        np.matmul(
            weights[: height - top, : points.shape[1]],
            points,
            out=result[:, top : top + len(weights)],
        )
    return result


def smooth_field(seed: int, size: tuple[int, ...], spacing: int, kernel: str) -> np.ndarray:
    """2×H×W float32: `white` noise on a grid, interpolated by `linear`, `cubic` or `gaussian`."""
    height, width = size[:2]
    weights = _cell_weights(spacing, kernel)
    grid = white(seed, (2, width // spacing + _SPARE, height // spacing + _SPARE))
    wide = np.rint(_interpolate_rows(grid.astype(np.float32), width, weights))
    return _interpolate_rows(wide.transpose(0, 2, 1), height, weights)
