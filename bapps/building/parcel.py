"""Sending the user's own operators and networks to workers."""

import functools
import io
import marshal
import pickle
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle

import distortions
from bapps._support.errors import BappsError
from bapps.store.record import Record
from generators.modules.solver import user_networks

_CachedFunction = type(functools.cache(int))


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
