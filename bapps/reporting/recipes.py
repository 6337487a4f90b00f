"""Reading the recipes in a row's provenance. They stay JSON, so no operator need be installed."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

SIDES = ("p0", "p1")
_UNTOLD = {"op", "severity", "seed", "sha256"}


class Step(NamedTuple):
    op: str
    severity: float | None
    parameters: dict[str, Any]

    def __str__(self) -> str:
        """The operator, what it was told in words (such as a network's name), and the severity."""
        words = [value for value in self.parameters.values() if isinstance(value, str)]
        severity = [] if self.severity is None else [f"{self.severity:.2f}"]
        return " ".join([self.op, *words[:1], *severity])


def steps_of(provenance: dict[str, Any], side: str) -> list[Step]:
    """What made one side. An algorithm's output is one step; an imported row has none."""
    recipe = provenance.get(side) or {}
    if "method" in recipe:
        return [Step(str(recipe["method"]), None, {})]
    return [
        Step(step["op"], step.get("severity"), {k: v for k, v in step.items() if k not in _UNTOLD})
        for step in recipe.get("steps", [])
    ]


def operator_counts(rows: Iterable[dict[str, Any]]) -> Counter[str]:
    """How many of these rows' patches each operator or method had a part in."""
    return Counter(
        op
        for provenance in rows
        for side in SIDES
        for op in dict.fromkeys(step.op for step in steps_of(provenance, side))
    )
