"""Loops that numba compiles. They hold integers, or floats added in a fixed order and unfused."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

_LARGE_PIXELS = 512 * 512


def compiled(loop: Callable[..., None]) -> Callable[..., None]:
    """Compile `loop` when it is first called. It takes arrays and numbers, and fills an array."""

    @functools.cache
    def machine_code() -> Callable[..., None]:
        import numba

        function = numba.njit(loop, nogil=True, error_model="numpy")
        # numba keeps the code beside the source, or else in the user's cache folder.
        with contextlib.suppress(RuntimeError):  # Neither can be written: compile in each process.
            function.enable_caching()
        return function

    @functools.wraps(loop)
    def call(*arguments: Any) -> None:
        machine_code()(*arguments)

    return call


def is_loaded() -> bool:
    """Whether numba's start-up has been paid for already."""
    return "numba" in sys.modules


def is_large(shape: tuple[int, ...]) -> bool:
    """Whether to prefer a compiled loop to a library's call that gives the same bytes.

    Loading numba takes half a second, which is more than a small build of patches would save.
    """
    return shape[0] * shape[1] >= _LARGE_PIXELS
