"""Distortions from names, and from the plain values of a manifest."""

import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, cast

from distortions.base import Chain, Distortion, OneOf, SingleOrPair, SomeOf
from distortions.errors import SpecError, inside, not_among
from distortions.operator import Operator
from distortions.registry import OPERATORS, PRESETS, load_plugins, newest

_COMBINATIONS: dict[str, Callable[..., Distortion]] = {
    "chain": Chain,
    "one_of": OneOf,
    "some_of": SomeOf,
    "single_or_pair": SingleOrPair,
}
# Not an argument, because presets call `get` and `from_spec` themselves.
_reading_stored_spec = ContextVar("reading_stored_spec", default=False)


def get(name: str, /, severity: Any = None, **parameters: Any) -> Distortion:
    """Make a distortion from the name of an operator or a preset.

    Args:
        name: Such as "jpeg" or "traditional". "fog@1" asks for a version; "fog" is the newest.
        severity: A number or a (low, high) range, from 0 (barely visible) to 1 (gross).
        parameters: Physical parameters, as values or ranges; or a preset's options.

    Returns:
        The `Distortion`.

    Example:
        >>> print(distortions.get("motion_blur", length=9, angle=45).sample())
        motion_blur(length=9.0, angle=45.0)
    """
    plain = str(name).partition("@")[0]
    if plain not in OPERATORS and name not in PRESETS:
        load_plugins()
    if severity is not None:
        parameters["severity"] = severity
    if plain in OPERATORS:
        if name == plain and not _reading_stored_spec.get():
            name = newest(plain)
        return cast(type[Operator], OPERATORS[name.removesuffix("@1")])(**parameters)
    if name not in PRESETS:
        raise not_among("distortion", name, [*OPERATORS, *PRESETS])
    return _call(name, PRESETS[name], parameters)


def _call(name: str, factory: Callable[..., Distortion], options: Any, *first: Any) -> Distortion:
    declared = list(inspect.signature(factory).parameters.values())[len(first) :]
    if all(option.kind is not option.VAR_KEYWORD for option in declared):
        valid = [option.name for option in declared]
        for key in options:
            if key not in valid:
                raise SpecError(not_among(f"{name} option", key, valid).reason, (key,))
    for option in declared:
        needed = option.default is option.empty and option.kind is not option.VAR_KEYWORD
        if needed and option.name not in options:
            raise SpecError(f"{name} needs {option.name!r}")
    return factory(*first, **options)


def from_spec(spec: Any) -> Distortion:
    """Make a distortion from plain values, as a manifest holds them.

    Args:
        spec: A name, or a table with one of the keys `name`, `chain`, `one_of`, `some_of` and
            `single_or_pair`. Its other keys are the arguments of `get`, `OneOf` or `SomeOf`.

    Returns:
        The `Distortion`. Its `spec()` gives such values back.

    Example:
        >>> print(distortions.from_spec({"chain": [{"name": "jpeg", "quality": 30}]}).sample())
        jpeg(quality=30)
    """
    if isinstance(spec, str):
        return get(spec)
    if not isinstance(spec, Mapping):
        raise SpecError(f"a distortion is a name or a table, not {spec!r}")
    valid = ["name", *_COMBINATIONS]
    kinds = [key for key in valid if key in spec]
    if len(kinds) != 1:
        found = ", ".join(map(str, spec)) or "none"
        raise SpecError(f"needs exactly one of the keys {', '.join(valid)}; it has: {found}")
    kind, options = kinds[0], dict(spec)
    value = options.pop(kind)
    if kind == "name":
        return get(str(value), **options)
    if not isinstance(value, list | tuple):
        raise SpecError(f"must be a list of distortions, not {value!r}", (kind,))
    members = []
    for position, member in enumerate(value):
        with inside(kind, position):
            members.append(from_spec(member))
    return _call(kind, _COMBINATIONS[kind], options, members)


def from_stored_spec(spec: Any) -> Distortion:
    """Read a spec that a dataset stored. There, a name with no version means the first."""
    token = _reading_stored_spec.set(True)
    try:
        return from_spec(spec)
    finally:
        _reading_stored_spec.reset(token)


def without_versions(spec: Any) -> Any:
    """A spec with "fog" for each "fog@2", to compare one from before a correction with a later."""
    if isinstance(spec, Mapping):
        return {key: without_versions(part) for key, part in spec.items()}
    if isinstance(spec, list | tuple):
        return [without_versions(part) for part in spec]
    if isinstance(spec, str) and spec.partition("@")[0] in OPERATORS:
        return spec.partition("@")[0]
    return spec
