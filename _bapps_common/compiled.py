"""Loops that numba compiles on their first call, and the cache of their machine code.

numba's own cache is not used. It keeps an index beside the code, which two processes can leave
pointing at each other's code, and it stops the program on a damaged file or a full disk. It also
misses a change to anything that a loop calls in another file.

Replacing it takes private names of numba: a dispatcher's `_cache`, the `_reduce` and `_rebuild`
with which numba's own cache stores code, and `_numba_type_`, by which one loop can call another.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from _bapps_common.cache_dir import cache_dir

_CHECKSUM_BYTES = 32


def compiled(loop: Callable[..., Any], **options: Any) -> Any:
    """Compile a loop for this CPU when it is first called. `options` are those of `numba.njit`.

    The loop releases the GIL, so threads can share its work. The loops and constants that it uses
    must stand in this package or in its own subpackage, such as `bapps.metrics`: a change to those
    renews its code.
    """
    if loop.__closure__:
        raise TypeError("the cache cannot tell two closures apart: pass their values as arguments")
    return _Loop(loop, {"nogil": True, "error_model": "numpy", **options})


class _Loop:
    """Stands in for numba's dispatcher, since importing numba takes a third of a second."""

    def __init__(self, loop: Callable[..., Any], options: dict[str, Any]) -> None:
        self.__doc__ = loop.__doc__
        # numba reads these two when it inlines one loop into another.
        self.py_func, self.targetoptions = loop, options
        folders = Path(loop.__code__.co_filename).parents
        subpackage = folders[max(0, loop.__module__.count(".") - 2)]
        # Hashed now: by the first call, the files may no longer be the ones that were imported.
        self._sources = _hash_of_sources(subpackage), _hash_of_sources(Path(__file__).parent)
        self._made: Any = None

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)

    @property
    def _numba_type_(self) -> Any:
        return self._dispatcher._numba_type_

    @property
    def _dispatcher(self) -> Any:
        # Not a `cached_property`: in Python 3.11 that takes a lock before numba's, while a thread
        # that is compiling a call of this loop takes the two in the other order.
        if self._made is None:
            import numba

            with _compiling_allowed():
                self._made = self._made or self._new_dispatcher(numba)
        return self._made

    def _new_dispatcher(self, numba: Any) -> Any:
        loop, config = self.py_func, numba.config
        dispatcher = numba.njit(loop, **self.targetoptions)
        dispatcher.compile = _compiling_allowed()(dispatcher.compile)
        place = loop.__module__, loop.__qualname__, loop.__code__.co_firstlineno
        versions = [sys.modules[name].__version__ for name in ("numba", "llvmlite", "numpy")]
        # One run with numba's debugging switches must not leave slow code for all later ones.
        switches = config.OPT, config.BOUNDSCHECK, config.LOOP_VECTORIZE
        identity = repr((place, self._sources, versions, sys.version, switches))
        dispatcher._cache = _MachineCode(loop.__name__, identity)
        return dispatcher


@contextlib.contextmanager
def _compiling_allowed() -> Iterator[None]:
    """`NUMBA_DISABLE_JIT` is for debugging the user's loops. Ours cannot run as plain Python."""
    from numba.core.compiler_lock import global_compiler_lock

    config: Any = sys.modules["numba"].config
    with global_compiler_lock:
        was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
        try:
            yield
        finally:
            config.DISABLE_JIT = was_disabled


class _MachineCode:
    """A file for each version of a loop, named after all that the code depends on.

    It starts with a checksum of that and of the code. So a file that is cut, damaged, misplaced or
    being written by another process counts as missing, and no lock is needed.
    """

    def __init__(self, name: str, identity: str) -> None:
        self._name, self._identity = name, identity
        self.cache_path = Path(os.environ.get("NUMBA_CACHE_DIR") or cache_dir()) / "compiled"

    def load_overload(self, argument_types: Any, context: Any) -> Any:
        from numba.core.compiler import CompileResult

        context.refresh()
        key = self._key(argument_types, context.codegen())
        try:
            stored = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(key + code):
            return None
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, argument_types: Any, result: Any) -> None:
        from numba.core.serialize import dumps

        if result.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        key, code = self._key(argument_types, result.codegen), dumps(result._reduce())
        with contextlib.suppress(OSError):  # Then the next process compiles for itself.
            self.cache_path.mkdir(parents=True, exist_ok=True)
            self._path(key).write_bytes(_checksum(key + code) + code)

    def _key(self, argument_types: Any, codegen: Any) -> bytes:
        cpu = codegen.magic_tuple()
        return _checksum(repr((self._identity, list(map(str, argument_types)), cpu)).encode())

    def _path(self, key: bytes) -> Path:
        return self.cache_path / f"{self._name}-{key[:12].hex()}"


@functools.cache
def _hash_of_sources(folder: Path) -> bytes:
    """Hidden files are left out: an editor's lock file is a link that cannot be read."""
    return _checksum(b"".join(path.read_bytes() for path in sorted(folder.rglob("[!.]*.py"))))


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
