"""From stored patches to torch's layout and value range. Loading spends most of its time here."""

import functools

import cv2
import numpy as np

from bapps._support.ranges import ValueRange

# As many as fit the CPU's cache. For so few, OpenCV starts no threads, which can hang after a fork.
_CACHED_PIXELS = 2**17
_HAS_16_BIT_TABLES = cv2.getVersionMajor() >= 5


def channels_first(patches: np.ndarray, value_range: ValueRange | None) -> np.ndarray:
    """From …×H×W×3 to …×3×H×W, scaled to the range if there is one."""
    *counts, height, width, _ = patches.shape
    pixels = height * width
    patches = patches.reshape(-1, pixels, 3)
    # One block for all columns: the allocator then reuses its pages from batch to batch.
    result = np.empty((len(patches), 3, pixels), np.float32 if value_range else np.uint8)
    # A few patches at a time, so that the second pass finds them in the CPU's cache.
    step = max(1, _CACHED_PIXELS // pixels)
    # The spare bytes misalign the planes, since OpenCV writes aligned ones past the cache.
    planes = np.empty((3, step * pixels + 2), np.uint8)[:, 2:].reshape(3, step, pixels)
    for start in range(0, len(patches), step):
        part = result[start : start + step].swapaxes(0, 1)
        filled = planes[:, : part.shape[1]]
        cv2.split(patches[start : start + step], list(filled))
        if value_range is None:
            part[:] = filled
            continue
        table = _floats(*value_range, at_once=2 if _HAS_16_BIT_TABLES and pixels % 2 == 0 else 1)
        for levels, floats in zip(filled.view(f"u{table.itemsize // 4}"), part, strict=True):
            cv2.LUT(levels, table, floats.view(table.dtype))
    return result.reshape(*counts, 3, height, width)


@functools.lru_cache(maxsize=8)
def _floats(low: float, high: float, at_once: int) -> np.ndarray:
    """The floats of every level, or of every two levels side by side, which halves the look-ups."""
    levels = np.arange(256**at_once, dtype=f"u{at_once}").view(np.uint8)
    # Dividing, not multiplying, gives the reference loader's floats to the last bit.
    return (levels / np.float32(255 / (high - low)) + np.float32(low)).view(f"f{4 * at_once}")
