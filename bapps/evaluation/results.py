"""What `evaluate` returns."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TextIO

from bapps._support.errors import BappsError, unknown
from bapps.evaluation import output
from bapps.evaluation.grouping import recipe_groups, subsets_and_means
from bapps.evaluation.measured import Comparison, Measured, Score, TableLine


@dataclass(repr=False, eq=False)
class Evaluation:
    """The scores of some metrics on some subsets. Printing it gives the tables.

    Attributes:
        scores: A `Score` for each subset and metric.
        means: Likewise, for each mean over subsets.
        ceilings: How often two people agree, for each subset and mean where that is known.
        comparisons: A `Comparison` of each later metric with the first, for each subset and mean.
        breakdown: With `by`, a `Score` for each group of rows and each metric.
        breakdown_comparisons: With `by`, the comparisons for each group.
        unlabelled: By subset, the rows that were left out for lack of a label.
        trained_on: By subset, the rows that were left out because a metric was trained on them.
        notes: What a reader of the scores should know.

    Example:
        >>> result = bapps.evaluate(["l2", "gmsd"], "data", only="2afc/val")
        >>> [(score.metric, score.rows) for score in result.scores]
        [('l2', 24), ('gmsd', 24)]
    """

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
        return [line for by in self.by for part in parts for line in recipe_groups(part, by)]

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

    @property
    def notes(self) -> list[str]:
        return output.notes_of(self)

    def score(self, subset: str | None = None, metric: str | None = None) -> float:
        """Look up one score.

        Args:
            subset: A line of the table. By default, the mean over all subsets.
            metric: Its name, if there are several.

        Returns:
            The score, from 0 to 1.

        Example:
            >>> 0.5 < bapps.evaluate("l2", "data", only="2afc/val").score()
            True
        """
        if metric is None and len(self.metrics) > 1:
            raise BappsError(f"name one of the metrics: {', '.join(self.metrics)}")
        lines = {line.title: line for line in self.lines}
        if chosen := next(
            (p for p in self.measured if p.choice and subset in (None, p.subset)), None
        ):
            raise BappsError(
                f"only chosen rows of {chosen.subset} were judged, so its score is unknown: "
                f"ask for {chosen.title!r}, or see `comparisons`"
            )
        if subset is None and len({part.rows.kind for part in self.measured}) > 1:
            raise BappsError("2AFC and JND scores have no common mean: name a subset")
        if subset is not None and subset not in lines:
            raise BappsError(unknown("subset", subset, lines))
        line = lines[subset] if subset else TableLine("the mean", list(self.measured))
        found = line.score(self._known(metric or self.metrics[0]))
        if found.score is None:
            raise BappsError(f"{line.title} has no score: {found.note}")
        return found.score

    def compare(self, metric: str, baseline: str) -> list[Comparison]:
        """Test whether two metrics differ.

        Args:
            metric: One metric's name.
            baseline: The name of the metric whose score is subtracted.

        Returns:
            A `Comparison` for each subset and each mean.

        Example:
            >>> result = bapps.evaluate(["l2", "gmsd"], "data", only="2afc/val")
            >>> result.compare("l2", "gmsd")[0].baseline
            'gmsd'
        """
        return [line.compare(self._known(metric), self._known(baseline)) for line in self.lines]

    def to_json(self) -> str:
        """Return all of the attributes as JSON, as `bapps eval --json` prints it."""
        return output.to_json(self)

    def write_csv(self, file: TextIO) -> None:
        """Write a line for each score, as `bapps eval --csv` does."""
        output.write_csv(self, file)

    def __repr__(self) -> str:
        return output.to_table(self)

    def _repr_html_(self) -> str:
        return output.as_html(output.tables_of(self), self.notes)

    def _known(self, metric: str) -> str:
        if metric not in self.metrics:
            raise BappsError(unknown("metric", metric, self.metrics))
        return metric

    def _scores(self, lines: Sequence[TableLine]) -> list[Score]:
        return [line.score(name) for line in lines for name in self.metrics]

    def _against_first(self, lines: Sequence[TableLine]) -> list[Comparison]:
        first, *later = self.metrics
        return [line.compare(name, first) for name in later for line in lines]
