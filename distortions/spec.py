"""Distortions from names, and from the plain values of a manifest."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from distortions.base import Chain, Distortion, OneOf, SomeOf
from distortions.errors import SpecError, inside, not_among
from distortions.registry import OPERATORS, PRESETS, load_plugins

_COMBINATIONS: dict[str, Callable[..., Distortion]] = {
    "chain": Chain,
    "one_of": OneOf,
    "some_of": SomeOf,
}


def get(name: str, /, severity: Any = None, **parameters: Any) -> Distortion:
    """An operator or a preset. Severity and physical parameters are values or (low, high)."""
    if name not in OPERATORS and name not in PRESETS:
        load_plugins()
    if severity is not None:
        parameters["severity"] = severity
    if name in OPERATORS:
        return OPERATORS[name](**parameters)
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
    """Read a name, or a table with one of the keys `name`, `chain`, `one_of` and `some_of`.

    The table's other keys are the arguments of `get`, `OneOf` or `SomeOf`.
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
