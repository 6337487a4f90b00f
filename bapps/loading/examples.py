"""Example rows for sheets, cards and reports: drawing them, and what is shown of each."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bapps.store.provenance import StoredStep, steps_of
from bapps.store.rows import Positions, Rows

_SHOWN_SIDE = 128


def draw(rows: Rows, count: int) -> Rows:
    """A seeded sample of one subset, in random order, but labelled rows before the others."""
    generator = np.random.default_rng(zlib.crc32(rows.subsets[0].encode()))
    unlabelled = np.isnan(rows.table["label"])
    chosen = np.empty(0, np.intp)
    for pool in (np.flatnonzero(~unlabelled), np.flatnonzero(unlabelled)):
        wanted = min(count - len(chosen), len(pool))
        chosen = np.append(chosen, generator.choice(pool, wanted, replace=False))
    return rows.take(chosen)


@dataclass(frozen=True)
class Example:
    id: str
    patches: dict[str, np.ndarray]
    """By column, in the order shown: the reference in the middle, as people saw it."""
    provenance: dict[str, Any]
    label: float | None
    votes: int
    distances: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def zoom(self) -> int:
        """A whole number, which keeps pixels crisp."""
        return max(1, _SHOWN_SIDE // max(self.patches["p0"].shape[:2]))

    def steps(self, column: str) -> list[StoredStep]:
        return steps_of(self.provenance, column)

    def caption(self, column: str) -> list[str]:
        """The lines under a patch."""
        if column == "ref":
            return ["reference"]
        unchanged = "steps" in (self.provenance.get(column) or {})
        lines = [line for step in self.steps(column) for line in step.lines()]
        return lines or ["unchanged" if unchanged else column]


def examples(rows: Rows, positions: Positions) -> list[Example]:
    pixels = rows.pixels(positions)
    facts = zip(rows.ids(positions), rows.provenance(positions), rows.table[positions], strict=True)
    return [
        Example(
            row_id,
            {column: pixels[column][number] for column in rows.kind.shown},
            provenance,
            None if np.isnan(record["label"]) else float(record["label"]),
            int(record["votes"]),
        )
        for number, (row_id, provenance, record) in enumerate(facts)
    ]
