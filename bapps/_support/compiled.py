"""Compiling loops with numba. Importing this takes a third of a second, so do it late."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import xxhash

from bapps._support.cache import kept_path

# numba would write beside the source, which may be read-only.
_config: Any = numba.config
_config.CACHE_DIR = _config.CACHE_DIR or str(kept_path("compiled"))


@functools.cache
def _digest() -> str:
    """Hash the source of the metrics, whose compiled loops call each other across files."""
    sources = sorted((Path(__file__).parents[1] / "metrics").rglob("*.py"))
    return xxhash.xxh32_hexdigest(b"".join(path.read_bytes() for path in sources))


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a loop on its first call, for this CPU, and keep the result in the cache.

    The loop releases the GIL, so threads can share its work. `options` are those of `numba.njit`.
    """
    # numba looks for changes only in a loop's own file, though what it calls is compiled into it.
    # Its cache files are named after the function, so this renews them all after any change.
    function.__qualname__ += "_" + _digest()
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # No folder can be written, so each process compiles for itself.
        return numba.njit(function, **options)
