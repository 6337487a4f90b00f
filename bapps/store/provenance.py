"""Reading the recipes in a row's provenance. They stay JSON, so no operator need be installed."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from bapps.store.subsets import SIDES

_NOT_PARAMETERS = {"op", "severity", "seed", "sha256"}


class StoredStep(NamedTuple):
    op: str
    severity: float | None
    parameters: dict[str, Any]

    @property
    def corruption(self) -> str | None:
        """What spoiled the input of a network or a restoration algorithm."""
        named = self.parameters.get("corruption")
        return None if named == "none" else named

    @property
    def kind(self) -> str:
        return f"{self.op} ({self.corruption})" if self.corruption else self.op

    @property
    def title(self) -> str:
        """The operator, and a word such as its network's name."""
        words = [v for k, v in self.parameters.items() if isinstance(v, str) and k != "corruption"]
        return " ".join([self.op, *words[:1]])

    def lines(self) -> list[str]:
        """A short caption. Its only number is the severity: parameters each have their own unit."""
        own = self.title if self.severity is None else f"{self.title} {self.severity:.2f}"
        return [f"input: {self.corruption}", own] if self.corruption else [own]


def steps_of(provenance: dict[str, Any], side: str) -> list[StoredStep]:
    """What made one side. An algorithm's output is one step; an imported row has none."""
    recipe = provenance.get(side) or {}
    if "method" in recipe:
        return [StoredStep(str(recipe["method"]), None, {})]
    return [
        StoredStep(
            step["op"],
            step.get("severity"),
            {k: v for k, v in step.items() if k not in _NOT_PARAMETERS},
        )
        for step in recipe.get("steps", [])
    ]


def severity_of(steps: Iterable[StoredStep]) -> float | None:
    """A side's severity: that of its strongest step. None if no step has one."""
    return max((step.severity for step in steps if step.severity is not None), default=None)


def operator_counts(rows: Iterable[dict[str, Any]]) -> Counter[str]:
    """How many of these rows' patches each operator or method had a part in."""
    return Counter(
        op
        for provenance in rows
        for side in SIDES
        for op in dict.fromkeys(step.kind for step in steps_of(provenance, side))
    )
