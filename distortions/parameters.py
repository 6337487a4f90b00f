"""The kinds of parameter that an operator declares.

Values are drawn with addition, multiplication and division alone, which IEEE 754 fixes to the
last bit, and kept to four decimals, so that they are the same on every machine.
"""

import re
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any

from distortions.errors import SpecError, inside, not_among
from distortions.stream import Stream

Draw = Callable[[Stream, Any], Any]


def _constant(value: Any, stream: Stream, severity: Any) -> Any:
    return value


class Parameter:
    """The base of the kinds of parameter. A new kind defines `draw` and `check`.

    Example:
        >>> isinstance(distortions.get("jpeg").parameters["quality"], distortions.Parameter)
        True
    """

    def draw(self, stream: Stream, severity: Any) -> Any:
        """A value, for when the user gave none."""
        raise NotImplementedError

    def check(self, value: Any) -> Any:
        """Return one value in its JSON form, or raise a `ValueError`."""
        raise NotImplementedError

    def given(self, setting: Any) -> tuple[Any, Draw]:
        """Check a user's setting; return its JSON form and the function that draws from it."""
        value = self.check(setting)
        return value, partial(_constant, value)


class Uniform(Parameter):
    """A parameter drawn evenly from a range, whatever the severity.

    Args:
        low: The least value drawn.
        high: The greatest. If both are `int`, so is the value.
        limits: The range within which a user may give a number or a (low, high) range. By default
            `low` to `high`.

    Example:
        >>> distortions.Uniform(1, 6).draw(distortions.Stream(0), severity=None) in range(1, 7)
        True
    """

    def __init__(self, low: float, high: float, *, limits: tuple[float, float] | None = None):
        self.low, self.high = low, high
        self.limits = limits or (low, high)
        self.whole = isinstance(low, int) and isinstance(high, int)

    def draw(self, stream: Stream, severity: Any) -> Any:
        if self.whole:
            return self.low + stream.integer(int(self.high - self.low) + 1)
        return self._rounded(stream.uniform(self.low, self.high))

    def _rounded(self, value: float) -> float:
        """To four decimals, but not across a limit, since that recipe could not be read again."""
        rounded, (low, high) = round(value * 1e4) / 1e4, self.limits
        if rounded < low <= value:
            return float(low)
        return float(high) if value <= high < rounded else rounded

    def check(self, value: Any) -> Any:
        low, high = self.limits
        number = isinstance(value, Real) and not isinstance(value, bool)
        if not (number and low <= value <= high) or (self.whole and value != int(value)):
            kind = "a whole number" if self.whole else "a number"
            raise SpecError(f"must be {kind} from {low:g} to {high:g}, not {value!r}")
        return int(value) if self.whole else float(value)

    def given(self, setting: Any) -> tuple[Any, Draw]:
        if not isinstance(setting, list | tuple):
            return super().given(setting)
        ends = [self.check(end) for end in setting]
        if len(ends) != 2 or ends[0] > ends[1]:
            raise SpecError(f"a range is [low, high], not {list(setting)!r}")
        if ends[0] == ends[1]:
            return super().given(ends[0])
        return ends, Uniform(*ends, limits=self.limits).draw


class Graded(Uniform):
    """A parameter that follows the severity.

    Args:
        knots: Its values at even steps of severity from 0 to 1. If all are `int`, so is the value.
        limits: The range within which a user may give it. By default that of the knots.
        signed: Negate it half of the time.
        otherwise: Other knots, followed half of the time.

    Example:
        >>> distortions.Graded(0, 10, 100).draw(distortions.Stream(0), severity=0.75)
        55
    """

    def __init__(
        self,
        *knots: float,
        limits: tuple[float, float] | None = None,
        signed: bool = False,
        otherwise: tuple[float, ...] = (),
    ) -> None:
        if len(knots) < 2:
            raise SpecError("Graded needs its values at severity 0 and 1, at least")
        self.knots = knots
        self.otherwise = tuple(-knot for knot in knots) if signed else otherwise
        super().__init__(min(knots + self.otherwise), max(knots + self.otherwise), limits=limits)
        self.whole = all(isinstance(knot, int) for knot in knots)

    def draw(self, stream: Stream, severity: Any) -> Any:
        knots = self.otherwise if self.otherwise and stream.integer(2) else self.knots
        position = severity * (len(knots) - 1)
        index = int(position) if severity < 1 else len(knots) - 2
        value = knots[index] + (knots[index + 1] - knots[index]) * (position - index)
        return round(value) if self.whole else self._rounded(value)


class Choice(Parameter):
    """A parameter that is one of several values. A user may give one, or a list to draw from.

    Args:
        usual: The values that are drawn, with equal chances.
        also: Values that are used only when a user gives them.

    Example:
        >>> distortions.Choice("linear", also=("cubic",)).draw(distortions.Stream(0), None)
        'linear'
    """

    def __init__(self, *usual: Any, also: tuple[Any, ...] = ()) -> None:
        self.usual, self.options = usual, usual + also

    def draw(self, stream: Stream, severity: Any) -> Any:
        return stream.choice(self.usual)

    def check(self, value: Any) -> Any:
        if value not in self.options:
            raise not_among("value", value, self.options)
        return self.options[self.options.index(value)]

    def given(self, setting: Any) -> tuple[Any, Draw]:
        if not isinstance(setting, list | tuple) or not setting:
            return super().given(setting)
        options = [self.check(option) for option in setting]
        return options, Choice(*options).draw


class Seed(Parameter):
    """A parameter that seeds whatever is random from pixel to pixel, so that `apply` stays pure.

    Example:
        >>> distortions.Seed().draw(distortions.Stream(0), severity=None) < 2**48
        True
    """

    def draw(self, stream: Stream, severity: Any) -> int:
        return stream.seed()

    def check(self, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) >> 53:
            raise SpecError(f"must be a whole number from 0 to 2**53 - 1, not {value!r}")
        return int(value)


class Text(Parameter):
    """A value that its operator fills in, such as a hash."""

    def __init__(self, pattern: str, meaning: str) -> None:
        self.pattern, self.meaning = pattern, meaning

    def check(self, value: Any) -> str:
        if not isinstance(value, str) or not re.fullmatch(self.pattern, value):
            raise SpecError(f"must be {self.meaning}, not {value!r}")
        return value


SEVERITY = Uniform(0.0, 1.0)


def listed(value: Any) -> list[Any]:
    """A setting that is one value or several, as a list."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values:
        raise SpecError("cannot be empty")
    return values


def checked_range(value_range: Any) -> tuple[float, float]:
    """The floats that stand for black and for white."""
    with inside("value_range"):
        ends = Uniform(-1e6, 1e6).given(value_range)[0]
        if not isinstance(ends, list):
            raise SpecError(f"must be the values of black and of white, not {value_range!r}")
    return ends[0], ends[1]
