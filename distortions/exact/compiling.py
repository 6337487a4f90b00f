"""When a compiled loop is worth numba's start-up."""

import sys

_LARGE_PIXELS = 512 * 512


def is_loaded() -> bool:
    """Whether numba's start-up has been paid for already."""
    return "numba" in sys.modules


def is_large(shape: tuple[int, ...]) -> bool:
    """Whether to prefer a compiled loop to a library's call that gives the same bytes.

    Loading numba takes half a second, which is more than a small build of patches would save.
    """
    return shape[0] * shape[1] >= _LARGE_PIXELS
