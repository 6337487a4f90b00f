"""Refusing an unknown name or a missing extra, in the same words everywhere."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


def unknown(what: str, given: object, choices: Iterable[object]) -> str:
    """Word the refusal of a name, with the nearest valid one or else all of them."""
    valid = sorted(map(str, choices))
    if nearest := difflib.get_close_matches(str(given).lower(), valid, n=1, cutoff=0.5):
        return f"unknown {what} {given!r}; did you mean {nearest[0]!r}?"
    return f"unknown {what} {given!r}; choose from: {', '.join(valid) or '(none)'}"


def import_extra(module: str, extra: str, purpose: str, refusal: type[Exception]) -> ModuleType:
    """Import a module of an optional extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise refusal(
            f"{purpose} needs the {extra!r} extra: run `pip install '.[{extra}]'` in the checkout"
        ) from error
