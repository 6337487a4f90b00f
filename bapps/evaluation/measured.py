"""The one scorer: from the distances on a subset's labelled rows to figures that can be quoted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bapps.evaluation import statistics
from bapps.evaluation.candidates import Candidate
from bapps.evaluation.choices import RowChoice
from bapps.evaluation.distances import subset_of, view_of
from bapps.evaluation.scores import Floats, agreement, disagree, human_agreement
from bapps.evaluation.statistics import FEWEST_SCENES, Estimate
from bapps.store.labels import MODEL_PREFIX, origin_of, read_labels
from bapps.store.rows import Rows
from bapps.store.scenes import scenes_of

CEILING = "human ceiling"
TOO_FEW_SCENES = f"too few photos for an interval: it takes {FEWEST_SCENES} scenes"
NO_SAME_VOTE = 'no pair was called "same", so there is no precision to measure'


@dataclass(frozen=True)
class Score:
    """A 2AFC score or a JND mAP, from 0 to 1, with its 95% interval from `low` to `high`.

    Where a figure cannot be had it is None, and `note` says why.

    Example:
        >>> (score,) = bapps.evaluate("l2", "data", only="2afc/val").scores
        >>> score.rows, score.scenes, score.low, score.note
        (24, 3, None, 'too few photos for an interval: it takes 5 scenes')
    """

    subset: str
    metric: str
    score: float | None
    low: float | None
    high: float | None
    rows: int
    labels: str
    origin: str
    """`human` or `model-labelled`."""
    view: str
    scenes: int
    by: str | None
    """`distortion` or `severity`, if this is of one `group` of the subset's rows."""
    group: str | None
    note: str | None


@dataclass(frozen=True)
class Comparison:
    """`metric`'s score minus `baseline`'s on the same rows, its 95% interval and its p-value.

    The other fields are those of `Score`.

    Example:
        >>> (test,) = bapps.evaluate(["l2", "psnr"], "data", only="2afc/val").comparisons
        >>> test.metric, test.baseline, test.difference
        ('psnr', 'l2', 0.0)
    """

    subset: str
    metric: str
    baseline: str
    difference: float | None
    low: float | None
    high: float | None
    p: float | None
    rows: int
    labels: str
    origin: str
    view: str
    scenes: int
    by: str | None
    group: str | None
    note: str | None


@dataclass(frozen=True, eq=False)
class Measured:
    """Labelled rows of one subset, and each metric's distances on them."""

    rows: Rows
    scenes: np.ndarray
    """A number for each row's scene."""
    distances: dict[str, Floats]
    choice: RowChoice | None = None
    compared: dict[str, int] = field(default_factory=dict)
    """Which of `choice`'s two metrics each is, 0 or 1. Empty unless all judged rows are here."""
    _estimates: dict[str, Estimate | None] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, rows: Rows, distances: dict[str, Floats], metrics: Sequence[Candidate] = ()
    ) -> "Measured":
        subset, scenes = subset_of(rows), scenes_of(rows)
        labels = read_labels(rows.root, rows.label_set, subset)
        if not labels or not labels.choice or len(labels.names) == rows.index.subsets[subset].rows:
            return cls(rows, scenes, distances)
        choice = RowChoice.model_validate(labels.choice)
        places = {m.name: choice.place_of(m) for m in metrics if len(rows) == len(labels.names)}
        compared = {name: place for name, place in places.items() if place is not None}
        return cls(rows, scenes, distances, choice, compared)

    @property
    def subset(self) -> str:
        return subset_of(self.rows)

    @property
    def title(self) -> str:
        """The subset's name, marked if a score on these rows must not pass for the subset's."""
        return f"{self.subset} (chosen rows)" if self.choice else self.subset

    @property
    def labels(self) -> Floats:
        return self.rows.table["label"].astype(float)

    def take(self, mask: np.ndarray) -> "Measured":
        distances = {name: values[mask] for name, values in self.distances.items()}
        return Measured(self.rows.take(mask), self.scenes[mask], distances, self.choice)

    def estimate(self, metric: str) -> Estimate | None:
        """A metric's score. JND pairs have none if none of them was called the same."""
        if metric not in self._estimates:
            self._estimates[metric] = self._estimate(metric)
        return self._estimates[metric]

    def with_several_votes(self) -> "Measured | None":
        """The triplets that tell how well people agree, if any. One vote always agrees with itself.

        Where the number of votes is not known, only a split verdict shows that there were several.
        """
        if not self.rows.kind.has_reference or self.rows.label_set.startswith(MODEL_PREFIX):
            return None
        votes, is_split = self.rows.table["votes"], self.labels % 1 > 0
        several = (votes > 1) | ((votes == 0) & is_split[votes == 0].any())
        return self.take(several) if several.any() else None

    def whole_difference(self, metric: str, baseline: str) -> Estimate | None:
        """The difference on all rows of the subset, if these rows were judged to tell just that."""
        if not self.choice or {self.compared.get(name) for name in (metric, baseline)} != {0, 1}:
            return None
        sample = disagree(self.distances[metric], self.distances[baseline])
        if not sample.any():
            return None
        gaps = self._agreement(metric) - self._agreement(baseline)
        return statistics.sampled_difference(gaps[sample], self.choice.eligible / self.choice.rows)

    def _agreement(self, metric: str) -> Floats:
        return agreement(self.distances[metric][:, 0], self.distances[metric][:, 1], self.labels)

    def _estimate(self, metric: str) -> Estimate | None:
        if metric == CEILING:
            return statistics.mean_of_rows(human_agreement(self.labels), self.scenes)
        if not self.rows.kind.has_reference and not self.labels.any():
            return None
        return statistics.estimate_score(self.distances[metric], self.labels, self.scenes)


@dataclass(frozen=True)
class TableLine:
    """A line of a table: a subset, a mean over subsets, or a group of one subset's rows."""

    title: str
    parts: list[Measured]
    by: str | None = None
    group: str | None = None

    def score(self, metric: str) -> Score:
        estimate = self._estimate(metric)
        if estimate is None:
            return Score(self.title, metric, None, None, None, **self._about(NO_SAME_VOTE))
        low, high = estimate.share_interval() or (None, None)
        about = self._about(TOO_FEW_SCENES if low is None else None)
        return Score(self.title, metric, estimate.value, low, high, **about)

    def ceiling(self) -> Score | None:
        """How often two people agree, on the rows that several people judged."""
        parts = [part for each in self.parts if (part := each.with_several_votes())]
        return replace(self, parts=parts).score(CEILING) if len(parts) == len(self.parts) else None

    def compare(self, metric: str, baseline: str) -> Comparison:
        title, note, first = self.title, None, self.parts[0]
        if (gap := first.whole_difference(metric, baseline)) and first.choice:
            title = first.subset
            note = (
                f"the difference on {title} is that of all its {first.choice.rows:,} rows, "
                f"estimated from {gap.rows:,} of the {first.choice.eligible:,} "
                f"{first.choice.describe()}"
            )
        elif (ours := self._estimate(metric)) and (theirs := self._estimate(baseline)):
            gap = ours - theirs
        else:
            about = self._about(NO_SAME_VOTE)
            return Comparison(title, metric, baseline, None, None, None, None, **about)
        low, high = gap.interval() or (None, None)
        about = self._about(note or (TOO_FEW_SCENES if low is None else None))
        return Comparison(title, metric, baseline, gap.value, low, high, gap.p_value(), **about)

    def _estimate(self, metric: str) -> Estimate | None:
        found = [estimate for part in self.parts if (estimate := part.estimate(metric))]
        return statistics.mean_of_estimates(found) if len(found) == len(self.parts) else None

    def _about(self, note: str | None) -> dict[str, Any]:
        label_set = self.parts[0].rows.label_set
        return {
            "rows": sum(len(part.rows) for part in self.parts),
            "labels": label_set,
            "origin": origin_of(label_set),
            "view": " and ".join(sorted({view_of(part.rows) for part in self.parts})),
            "scenes": len(np.unique(np.concatenate([part.scenes for part in self.parts]))),
            "by": self.by,
            "group": self.group,
            "note": note,
        }
