"""What `evaluate` returns."""

from typing import TextIO

from bapps._support.errors import BappsError, unknown
from bapps.evaluation import output
from bapps.evaluation.figures import Figures
from bapps.evaluation.measured import Comparison, TableLine


class Evaluation(Figures):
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
