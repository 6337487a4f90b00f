"""The range of float pixels, which a user states and nothing guesses."""

from bapps._support.errors import BappsError

ValueRange = tuple[float, float]
"""The values that stand for black and for white."""


def check_range(value_range: ValueRange | None) -> None:
    if value_range is not None and not (len(value_range) == 2 and value_range[0] < value_range[1]):
        raise BappsError(f"value_range must be (low, high), such as (0, 1); got {value_range}")
