"""Kinds of parameter that the networks and the restoration problems share."""

import re
from typing import Any

from distortions import Parameter, SpecError


class Text(Parameter):
    """A value that its operator fills in, such as a hash."""

    def __init__(self, pattern: str, meaning: str) -> None:
        self.pattern, self.meaning = pattern, meaning

    def check(self, value: Any) -> str:
        if not isinstance(value, str) or not re.fullmatch(self.pattern, value):
            raise SpecError(f"must be {self.meaning}, not {value!r}")
        return value


SHA256 = Text("[0-9a-f]{64}", "a SHA-256 in 64 hexadecimal digits")


def listed(value: Any) -> list[Any]:
    """A setting that is one value or several, as a list."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values:
        raise SpecError("cannot be empty")
    return values
