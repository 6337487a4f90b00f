"""The scores of some metrics on some subsets, with the paper's means."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bapps._support.errors import BappsError, unknown
from bapps.evaluation.scores import Floats, human_agreement
from bapps.evaluation.statistics import Estimate, Resampler
from bapps.store.labels import MODEL_PREFIX, origin_of
from bapps.store.rows import Rows
from bapps.store.subsets import kind_of

CEILING = "human ceiling"
PAPER_MEANS = {
    "distortions": ("traditional", "cnn"),
    "algorithms": ("superres", "deblur", "color", "frameinterp"),
}


@dataclass(frozen=True)
class Score:
    """A score from 0 to 1, 2AFC or JND mAP, with its 95% interval."""

    subset: str
    metric: str
    score: float
    low: float
    high: float
    rows: int
    labels: str
    origin: str
    """`human` or `model-labelled`."""
    view: str


@dataclass(frozen=True)
class Comparison:
    """`metric`'s score minus `baseline`'s on the same rows, its 95% interval and its p-value."""

    subset: str
    metric: str
    baseline: str
    difference: float
    low: float
    high: float
    p: float
    rows: int
    labels: str
    origin: str
    view: str


class Measured:
    """The labelled rows of one subset, and each metric's distances on them."""

    def __init__(self, subset: str, rows: Rows, distances: dict[str, Floats]) -> None:
        self.subset, self.rows, self.distances = subset, rows, distances
        self.view = rows.index.subsets[subset].view
        self.origin = origin_of(rows.label_set)
        self.labels = rows.table["label"].astype(float)
        self.resampler = Resampler(self.labels, rows.kind == "jnd", seed=subset)
        self.outcomes = {name: self.resampler.outcome(d) for name, d in distances.items()}
        if kind_of(subset) == "2afc" and not rows.label_set.startswith(MODEL_PREFIX):
            self.outcomes[CEILING] = human_agreement(self.labels)


class Evaluation:
    """What `evaluate` returns. Printing it gives the table.

    `scores` has an entry for each subset and metric, `means` for each mean over subsets, and
    `ceilings` for people's agreement with each other. `unlabelled` counts the rows left out.
    """

    def __init__(self, measured: Sequence[Measured], unlabelled: dict[str, int]) -> None:
        self.measured, self.unlabelled = measured, unlabelled
        self.metrics = list(measured[0].distances)
        self.groups = dict(_groups(measured))
        """The subsets behind each line of the table."""

    @property
    def scores(self) -> list[Score]:
        return [self._score(part.subset, name) for part in self.measured for name in self.metrics]

    @property
    def means(self) -> list[Score]:
        lines = [line for line, parts in self.groups.items() if len(parts) > 1]
        return [self._score(line, name) for line in lines for name in self.metrics]

    @property
    def ceilings(self) -> list[Score]:
        lines = [line for line, parts in self.groups.items() if CEILING in parts[0].outcomes]
        return [self._score(line, CEILING) for line in lines]

    @functools.cached_property
    def comparisons(self) -> list[Comparison]:
        """Each later metric against the first."""
        return [line for name in self.metrics[1:] for line in self.compare(name, self.metrics[0])]

    def score(self, subset: str | None = None, metric: str | None = None) -> float:
        """Return one score. Without `subset`, it is the mean over the subsets."""
        if metric is None and len(self.metrics) > 1:
            raise BappsError(f"name one of the metrics: {', '.join(self.metrics)}")
        if subset is None and len({kind_of(part.subset) for part in self.measured}) > 1:
            raise BappsError("2AFC and JND scores have no common mean: name a subset")
        if subset is not None and subset not in self.groups:
            raise BappsError(unknown("subset", subset, self.groups))
        parts = self.groups[subset] if subset else self.measured
        return self._estimate(parts, self._known(metric or self.metrics[0])).value

    def compare(self, metric: str, baseline: str) -> list[Comparison]:
        """Test whether two metrics differ, on each subset and each mean."""
        observed, permuted = {}, {}
        for part in self.measured:
            outcomes = [part.outcomes[self._known(name)] for name in (metric, baseline)]
            observed[part] = part.resampler.difference(*outcomes)
            permuted[part] = part.resampler.permuted_difference(*outcomes)
        comparisons = []
        for line, parts in self.groups.items():
            gap = Estimate.mean([observed[part] for part in parts])
            p = Estimate.mean([permuted[part] for part in parts]).p_value()
            low, high = gap.interval()
            comparisons.append(
                Comparison(line, metric, baseline, gap.value, low, high, p, *_about(parts))
            )
        return comparisons

    def __repr__(self) -> str:
        from bapps.evaluation.output import to_table

        return to_table(self)

    def _known(self, metric: str) -> str:
        if metric not in self.metrics:
            raise BappsError(unknown("metric", metric, self.metrics))
        return metric

    def _estimate(self, parts: Sequence[Measured], metric: str) -> Estimate:
        return Estimate.mean([part.resampler.score(part.outcomes[metric]) for part in parts])

    def _score(self, line: str, metric: str) -> Score:
        parts = self.groups[line]
        estimate = self._estimate(parts, metric)
        low, high = estimate.interval()
        return Score(line, metric, estimate.value, low, high, *_about(parts))


def _about(parts: Sequence[Measured]) -> tuple[int, str, str, str]:
    views = " and ".join(sorted({part.view for part in parts}))
    return sum(len(part.rows) for part in parts), parts[0].rows.label_set, parts[0].origin, views


def _groups(measured: Sequence[Measured]) -> Iterator[tuple[str, list[Measured]]]:
    """Each subset and each mean, in the paper's order. A paper's mean needs all its subsets."""
    ordered = sorted(measured, key=lambda part: part.subset)
    for split, members in itertools.groupby(ordered, lambda part: part.subset.rpartition("/")[0]):
        left = {part.subset.rpartition("/")[2]: part for part in members}
        everything, has_mean = list(left.values()), False
        for title, names in PAPER_MEANS.items():
            parts = [left.pop(name) for name in names if name in left]
            yield from ((part.subset, [part]) for part in parts)
            if len(parts) == len(names):
                yield f"{split} mean ({title})", parts
                has_mean = len(parts) == len(everything)
        yield from ((part.subset, [part]) for part in left.values())
        if len(everything) > 1 and not has_mean:
            yield f"{split} mean (of {len(everything)})", everything
