"""The figures of an evaluation. `output` formats them, and `results` is what users get."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from bapps.evaluation.grouping import recipe_groups, subsets_and_means
from bapps.evaluation.measured import Comparison, Measured, Score, TableLine


@dataclass(repr=False, eq=False)
class Figures:
    """Scores and comparisons, worked out when asked for. `Evaluation` describes each."""

    measured: Sequence[Measured]
    by: Sequence[str] = ()
    unlabelled: dict[str, int] = field(default_factory=dict)
    trained_on: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def metrics(self) -> list[str]:
        return list(self.measured[0].distances)

    @functools.cached_property
    def lines(self) -> list[TableLine]:
        """Each subset and each mean, in the order of the table."""
        return list(subsets_and_means(self.measured))

    @functools.cached_property
    def groups(self) -> list[TableLine]:
        """Each group of rows that `by` asks for."""
        parts = [line.parts[0] for line in self.lines if len(line.parts) == 1]
        lines = [line for part in parts for line in recipe_groups(part, *self.by)]
        return [line for by in self.by for line in lines if line.by == by]

    @property
    def scores(self) -> list[Score]:
        return self._scores([TableLine(part.title, [part]) for part in self.measured])

    @property
    def means(self) -> list[Score]:
        return self._scores([line for line in self.lines if len(line.parts) > 1])

    @property
    def ceilings(self) -> list[Score]:
        return [ceiling for line in self.lines if (ceiling := line.ceiling())]

    @property
    def comparisons(self) -> list[Comparison]:
        return self._against_first(self.lines)

    @property
    def breakdown(self) -> list[Score]:
        return self._scores(self.groups)

    @property
    def breakdown_comparisons(self) -> list[Comparison]:
        return self._against_first(self.groups)

    def _scores(self, lines: Sequence[TableLine]) -> list[Score]:
        return [line.score(name) for line in lines for name in self.metrics]

    def _against_first(self, lines: Sequence[TableLine]) -> list[Comparison]:
        first, *later = self.metrics
        return [line.compare(name, first) for name in later for line in lines]
