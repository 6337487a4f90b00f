"""The user's own operators and networks: loading them, sending them to workers, and hashing them.

One rule covers them all, whether they come from a plugin, a script or a notebook. A shard notes a
hash of the user's code that was loaded when its rows were made. If that hash has changed by the
time that the dataset grows, `replay` makes those rows again.
"""

import functools
import hashlib
import io
import json
import marshal
import pickle
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

import distortions
import generators
from bapps._support.errors import BappsError
from bapps._support.files import short_hash
from bapps._support.user_code import (
    installed_packages_hash,
    noting_files_read,
    run_file,
    user_file_hashes,
)
from bapps.building.executors import Item, Result, Workers
from bapps.store.index import WEIGHTS_FOLDER
from bapps.store.record import Record
from generators.modules.solver import user_networks

_CachedFunction = type(functools.cache(int))
_PASSING_IDS = re.compile(rb"\x8c\x20[0-9a-f]{32}|X.\0\0\0\d{8,}")
"""What differs in the pickles of equal code: a class's or a network's UUID, a tensor's address."""


def load_plugins(paths: Iterable[Path]) -> None:
    """Run the user's files. Their operators register themselves, and their networks get known."""
    for path in paths:
        with noting_files_read():
            generators.add_network_makers(run_file(path))


def use_weights_of(root: Path) -> None:
    """Let recipes find the weights that a dataset or an export keeps."""
    if (root / WEIGHTS_FOLDER).is_dir():
        generators.add_weights_folder(root.absolute() / WEIGHTS_FOLDER)


class UserCode:
    """Runs work that may need the user's code, and observes which code that is."""

    def __init__(self, root: Path, record: Record, workers: Workers) -> None:
        self._root, self._workers = root, workers
        specs = [design.distortion for design in record.designs.values()]
        operators, networks = distortions.custom_operators(), user_networks(specs)
        self._names = {json.dumps(each.name) for some in (operators, networks) for each in some}
        self._sent = b""
        self._hashes: set[str] = set()
        if self.names_in(json.dumps(specs)):
            self._sent = _pickled((operators, networks))
            # The pickle holds what no file does: a notebook's cells, and the values of variables.
            pickle_hash = hashlib.sha256(_PASSING_IDS.sub(b"", self._sent)).hexdigest()
            self._hashes = {pickle_hash, installed_packages_hash()}
            if workers.placement.in_host:  # A network could make each worker start CUDA.
                self._sent = _pickled((operators, []))

    def names_in(self, text: str) -> set[str]:
        """The user's operators and networks that a spec's or a row's JSON names."""
        return {name for name in self._names if name in text}

    @property
    def hash(self) -> str | None:
        """Of the user's code that has been loaded so far, here and in the workers."""
        if not self._sent:
            return None
        return short_hash(" ".join(sorted(self._hashes | user_file_hashes())), 16)

    def each(
        self, items: Iterable[Item], call_for: Callable[[Item], Callable[[], Result]]
    ) -> Iterator[tuple[Item, Result]]:
        """As `Workers.each`, in workers that know the user's code and the dataset's weights."""
        run = functools.partial(_run, self._root, self._sent)
        results = self._workers.each(items, lambda item: functools.partial(run, call_for(item)))
        # A network that the workers share runs in this process, and may read files here.
        with noting_files_read() if self._sent else nullcontext():
            for item, (result, hashes) in results:
                self._hashes |= hashes
                yield item, result


def _run(root: Path, pickled: bytes, call: Callable[[], Result]) -> tuple[Result, set[str]]:
    use_weights_of(root)
    if not pickled:
        return call(), set()
    with noting_files_read():
        _register(pickled)
        result = call()
    # Only now, since an operator may import a file when it first runs.
    return result, user_file_hashes()


@functools.lru_cache(maxsize=1)
def _register(pickled: bytes) -> None:
    """Once for each worker, so that the caches of the user's code last from task to task."""
    operators, _ = pickle.loads(pickled)  # Networks register themselves as they are unpickled.
    for operator in operators:
        distortions.register(operator)


def _pickled(value: object) -> bytes:
    """The code of plugins, scripts and notebooks goes by value, since a worker cannot import it."""
    file = io.BytesIO()
    try:
        _Pickler(file).dump(value)
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise BappsError(
            f"your code uses an object that cannot be sent to a worker ({error}): make it "
            "inside a function, under functools.cache"
        ) from error
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle sends a cached function by name, and a worker cannot import a plugin's.
        if isinstance(value, _CachedFunction) and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        # cloudpickle drops the name of the code's file, which a traceback needs.
        if isinstance(value, CodeType):
            # marshal's bytes depend on what else refers to the code, and nothing refers to a copy.
            copy = marshal.loads(marshal.dumps(value))
            return marshal.loads, (marshal.dumps(copy),)
        return super().reducer_override(value)


def _is_importable(function: Any) -> bool:
    return function.__module__ != "__main__" and function.__module__ in sys.modules


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(function)
