"""The user's own operators and networks: sending them to workers, and noticing an edit."""

import contextlib
import functools
import inspect
import io
import json
import marshal
import pickle
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle

import distortions
from bapps._support.errors import BappsError
from bapps._support.files import short_hash
from bapps.store.record import Design, Record
from distortions.definition import Definition
from distortions.registry import SHIPPED_PACKAGES, package_of
from generators.modules.solver import user_networks

_CachedFunction = type(functools.cache(int))


def user_operators(design: Design) -> list[type[Definition]]:
    """Those that a subset's distortion names, as far as this process knows them."""
    spec = json.dumps(design.distortion)
    return [op for op in distortions.custom_operators() if json.dumps(op.name) in spec]


def source_hash(design: Design) -> str | None:
    """Hash the files or notebook cells that define a subset's `user_operators`, if it has any."""
    classes = {base for operator in user_operators(design) for base in operator.__mro__}
    sources = set()
    for cls in (cls for cls in classes if package_of(cls) not in SHIPPED_PACKAGES):
        # By its methods, since Python cannot find the source of a class in a plugin file.
        for method in filter(inspect.isfunction, map(inspect.unwrap, vars(cls).values())):
            with contextlib.suppress(OSError):  # It was typed at a prompt.
                sources.add("".join(inspect.findsource(method)[0]))
    return short_hash("".join(sorted(sources)), 16) if sources else None


def pack_user_code(record: Record) -> bytes:
    """The code of plugins and notebooks, by value, since a worker cannot import it."""
    networks = user_networks([design.distortion for design in record.designs.values()])
    parcel = io.BytesIO()
    try:
        _Pickler(parcel).dump((distortions.custom_operators(), networks))
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise BappsError(
            f"your code uses an object that cannot be sent to a worker ({error}): make it "
            "inside a function, under functools.cache"
        ) from error
    return parcel.getvalue()


@functools.lru_cache(maxsize=1)
def unpack_user_code(parcel: bytes) -> None:
    """Register the operators. A worker does so once, so their caches last from task to task."""
    operators, _ = pickle.loads(parcel)  # The networks register themselves as they arrive.
    for operator in operators:
        distortions.register(operator)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle sends a cached function by name, which a plugin's does not have.
        if isinstance(value, _CachedFunction) and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        # cloudpickle drops the name of the code's file, which a traceback needs.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _is_importable(function: Any) -> bool:
    return function.__module__ != "__main__" and function.__module__ in sys.modules


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(function)
