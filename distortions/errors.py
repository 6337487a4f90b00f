"""The two errors of this package: input that it refuses, and an operator that breaks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

from _bapps_common.refusals import import_extra, unknown


class SpecError(ValueError):
    """Input that cannot be used: a description of a distortion, a recipe or an image.

    Args:
        reason: What is wrong.
        path: Where: the keys and positions that lead to the fault.

    Example:
        >>> distortions.from_spec({"chain": ["hue", "jpg"]})
        Traceback (most recent call last):
        distortions.errors.SpecError: chain[1]: unknown distortion 'jpg'; did you mean 'jpeg'?
    """

    def __init__(self, reason: str, path: tuple[str | int, ...] = ()) -> None:
        super().__init__(reason, path)
        self.reason, self.path = reason, path

    def __str__(self) -> str:
        where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        return f"{where.lstrip('.')}: {self.reason}" if where else self.reason


class OperatorError(RuntimeError):
    """An operator's own code failed. The message names it, and `__cause__` is what it raised.

    Example:
        >>> class Careless(distortions.Operator):
        ...     apply = staticmethod(lambda image: image + np.ones(5))
        >>> Careless()(np.zeros((8, 8, 3), np.uint8))
        Traceback (most recent call last):
        distortions.errors.OperatorError: the operator careless failed on an image of shape ...
    """


@contextmanager
def inside(*keys: str | int) -> Iterator[None]:
    """Put `keys` in front of the path of any refusal."""
    try:
        yield
    except SpecError as error:
        raise SpecError(error.reason, (*keys, *error.path)) from None
    except ValueError as error:
        raise SpecError(str(error), keys) from error


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module of an optional extra, or say how to install it."""
    return import_extra(module, extra, purpose, SpecError)


def not_among(what: str, given: object, choices: Iterable[object]) -> SpecError:
    return SpecError(unknown(what, given, choices))
