"""Operators and presets by name. Stored text is only ever looked up here, never imported."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from distortions.errors import not_among

if TYPE_CHECKING:
    from distortions.base import Distortion
    from distortions.operator import Operator


class _Operators(dict[str, "type[Operator]"]):
    def __missing__(self, name: str) -> "type[Operator]":
        load_plugins()
        if name not in self:
            raise not_among("operator", name, self)
        return self[name]


OPERATORS = _Operators()
PRESETS: dict[str, Callable[..., "Distortion"]] = {}


def load_plugins() -> None:
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    for entry in entry_points(group="distortions.operators"):
        entry.load()


def _package(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def register(cls: "type[Operator]") -> "type[Operator]":
    """Make an operator known by its name. Subclassing does so; a worker may need to repeat it.

    A user's class may replace a user's class, as when a notebook's cell runs again.
    """
    known = OPERATORS.get(cls.name, cls)
    if cls.name in PRESETS or (known is not cls and known not in custom_operators()):
        raise ValueError(f"the name {cls.name!r} is taken: give {cls.__name__} another `name`")
    OPERATORS[cls.name] = cls
    return cls


def register_preset(name: str, factory: Callable[..., "Distortion"]) -> None:
    """Make `get(name, **options)`, and so any manifest, call `factory(**options)`."""
    if name in OPERATORS:
        raise ValueError(f"the name {name!r} is taken by an operator")
    PRESETS[name] = factory


def names() -> list[str]:
    """The operators that have a severity: this package's and the user's own."""
    return sorted(name for name, cls in OPERATORS.items() if _package(cls) != "generators")


def shipped_names() -> list[str]:
    return [name for name in names() if _package(OPERATORS[name]) == "distortions"]


def custom_operators() -> "list[type[Operator]]":
    """The user's own classes, which a worker process has to be sent."""
    return [cls for cls in OPERATORS.values() if _package(cls) not in ("distortions", "generators")]
