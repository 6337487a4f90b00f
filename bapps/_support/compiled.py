"""Compiling loops with numba. Importing this takes a third of a second, so do it late."""

from collections.abc import Callable
from typing import Any

import numba

from bapps._support.cache import kept_path

# numba would write beside the source, which may be read-only.
_config: Any = numba.config
_config.CACHE_DIR = _config.CACHE_DIR or str(kept_path("compiled"))


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a loop on its first call, for this CPU, and keep the result in the cache.

    The loop releases the GIL, so threads can share its work. `options` are those of `numba.njit`.
    """
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # No folder can be written, so each process compiles for itself.
        return numba.njit(function, **options)
