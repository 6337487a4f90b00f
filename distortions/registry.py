"""Operators and presets by name. Stored text is only ever looked up here, never imported."""

from collections.abc import Callable
from typing import Any

from distortions.definition import Definition
from distortions.errors import SpecError, not_among
from distortions.parameters import Graded

SHIPPED_PACKAGES = ("distortions", "generators")


class _Operators(dict[str, type[Definition]]):
    def __missing__(self, name: str) -> type[Definition]:
        load_plugins()
        if name in self:
            return self[name]
        plain, _, version = name.partition("@")
        if plain in self:
            raise SpecError(
                f"there is no version {version} of {plain}: "
                "upgrade bapps, or the plugin that defines it"
            )
        raise not_among("operator", name, self)


# By the name that recipes store, so each version of an operator has its own entry.
OPERATORS = _Operators()
PRESETS: dict[str, Callable[..., Any]] = {}


def load_plugins() -> None:
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    for entry in entry_points(group="distortions.operators"):
        entry.load()


def package_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def register(cls: type[Definition]) -> type[Definition]:
    """Make an operator known by its name. Subclassing does so; a worker may need to repeat it.

    A user's class may replace a user's class, as when a notebook's cell runs again.

    Args:
        cls: A subclass of `Operator`.

    Returns:
        The same class.

    Example:
        >>> class _Flip(distortions.Operator):  # The underscore keeps it from being registered.
        ...     name = "flip"
        ...     apply = staticmethod(np.flipud)
        >>> print(distortions.register(_Flip)().sample())
        flip
    """
    known = OPERATORS.get(cls.name, cls)
    if cls.name in PRESETS or (known is not cls and known not in custom_operators()):
        raise SpecError(f"the name {cls.name!r} is taken: give {cls.__name__} another `name`")
    OPERATORS[cls.name] = cls
    return cls


def register_preset(name: str, factory: Callable[..., Any]) -> None:
    """Give a name to a mixture of operators, for `get` and for manifests.

    Args:
        name: Any that no operator has.
        factory: Makes the `Distortion`. It is called with the options given to `get`.

    Example:
        >>> distortions.register_preset("old_jpeg", lambda: distortions.get("jpeg", quality=10))
        >>> print(distortions.get("old_jpeg").sample())
        jpeg(quality=10)
    """
    if name in OPERATORS:
        raise SpecError(f"the name {name!r} is taken by an operator")
    PRESETS[name] = factory


def newest(name: str) -> str:
    """The stored name of an operator's last version: "fog", or "fog@2" once that exists."""
    latest, version = name, 2
    while f"{name}@{version}" in OPERATORS:
        latest, version = f"{name}@{version}", version + 1
    return latest


def names() -> list[str]:
    """List the operators that have a severity, and the user's own.

    Returns:
        Their names, sorted.

    Example:
        >>> distortions.names()[:2]
        ['affine', 'anisotropic_blur']
    """
    return sorted(name for name, cls in OPERATORS.items() if "@" not in name and _is_listed(cls))


def presets() -> list[str]:
    """List the presets: the names that `get` takes besides those of operators.

    Returns:
        Their names, sorted.

    Example:
        >>> {"traditional", "realesrgan", "superres"} <= set(distortions.presets())
        True
    """
    load_plugins()
    return sorted(PRESETS)


def _is_listed(cls: type[Definition]) -> bool:
    if package_of(cls) == "distortions":  # Those without a severity are the parts of a preset.
        return any(isinstance(kind, Graded) for kind in cls.parameters.values())
    return package_of(cls) != "generators"


def shipped_names() -> list[str]:
    return [name for name in names() if package_of(OPERATORS[name]) == "distortions"]


def custom_operators() -> list[type[Definition]]:
    """List the operators that no shipped package defines. A worker process has to be sent these.

    Returns:
        Their classes.

    Example:
        >>> type(distortions.get("jpeg")) in distortions.custom_operators()
        False
    """
    return [cls for cls in OPERATORS.values() if package_of(cls) not in SHIPPED_PACKAGES]
