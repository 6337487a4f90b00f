"""The one scorer, and its result: from distances on labelled rows to figures that can be quoted.

`Measured` holds one subset's distances. A `TableLine` joins one or more of those, and gives a
`Score` or a `Comparison`. An `Evaluation` is all the lines, and `printing` lays them out.
"""

import functools
import itertools
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath
from bapps.evaluation import printing, statistics
from bapps.evaluation.candidates import Candidate
from bapps.evaluation.choices import RowChoice
from bapps.evaluation.distances import subset_of, view_of
from bapps.evaluation.grouping import rows_by_recipe, subsets_and_means, weights_in_a_mean
from bapps.evaluation.scores import Floats, agreement, disagree, human_agreement
from bapps.evaluation.statistics import FEWEST_SCENES, Estimate, SampledDifference
from bapps.loading.dataset import Dataset
from bapps.loading.sheet import Picks
from bapps.store.labels import MODEL_PREFIX, label_sets, origin_of, read_labels
from bapps.store.rows import Rows
from bapps.store.scenes import scenes_of
from bapps.store.subsets import Kind, Patterns, select

if TYPE_CHECKING:
    import pandas

CEILING, BEST_POSSIBLE = "human ceiling", "best possible"
TOO_FEW_SCENES = f"too few photos for an interval: each subset needs {FEWEST_SCENES} scenes"
TOO_FEW_VOTES = f"too few votes for an interval: it takes votes on {FEWEST_SCENES} scenes"
TOO_FEW_SAME = f'too few votes for an interval: it takes "same" on {FEWEST_SCENES} scenes'
NO_SAME_VOTE = 'no pair was called "same", so there is no precision to measure'
ALL_SERVED = "all served subsets"


@dataclass(frozen=True)
class Score:
    """A 2AFC score or a JND mAP, from 0 to 1, with its 95% interval from `low` to `high`.

    Where a figure cannot be had it is None, and `note` says why.

    Example:
        >>> (score,) = bapps.evaluate("l2", "data", only="2afc/val").scores
        >>> score.rows, score.scenes, score.low, score.note
        (24, 3, None, 'too few photos for an interval: each subset needs 5 scenes')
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
    """How the judged rows were chosen, if they are no fair sample of the subset."""
    compared: dict[str, int] = field(default_factory=dict)
    """Which of `choice`'s two metrics each is, 0 or 1. Empty unless all judged rows are here."""
    lacks_votes: bool = False
    """Whether it has too few scenes for an interval only because the other rows are not judged."""
    _estimates: dict[str, Estimate | None] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, rows: Rows, distances: dict[str, Floats], metrics: Sequence[Candidate] = ()
    ) -> "Measured":
        subset, scenes = subset_of(rows), scenes_of(rows)
        labels = read_labels(rows.root, rows.label_set, subset)
        if not labels or len(labels.names) == rows.index.subsets[subset].rows:
            return cls(rows, scenes, distances)
        choice = RowChoice.model_validate(labels.choice) if labels.choice else None
        if len(rows) < len(labels.names):
            return cls(rows, scenes, distances, choice)
        places = {metric.name: choice.place_of(metric) for metric in metrics if choice}
        compared = {name: place for name, place in places.items() if place is not None}
        lacks_votes = _is_few(scenes) and (
            len(rows) < FEWEST_SCENES
            or not _is_few(scenes_of(Rows(rows.root, rows.index, [subset])))
        )
        return cls(rows, scenes, distances, choice, compared, lacks_votes)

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
        rows, scenes = self.rows.take(mask), self.scenes[mask]
        return replace(self, rows=rows, scenes=scenes, distances=distances, compared={})

    def estimate(self, metric: str) -> Estimate | None:
        """A metric's score. JND pairs have none if none of them was called the same."""
        if metric not in self._estimates:
            self._estimates[metric] = self._estimate(metric)
        return self._estimates[metric]

    def agreement(self, metric: str) -> Floats:
        """For each triplet, the share of votes for the side that the metric finds closer."""
        return agreement(self.distances[metric][:, 0], self.distances[metric][:, 1], self.labels)

    def with_several_votes(self) -> "Measured | None":
        """The triplets that several people judged, if any. One vote always agrees with itself.

        Where the number of votes is not known, only a split label shows that there were several.
        """
        if self.rows.kind is not Kind.TWO_AFC or self.rows.label_set.startswith(MODEL_PREFIX):
            return None
        votes, is_split = self.rows.table["votes"], self.labels % 1 > 0
        several = (votes > 1) | ((votes == 0) & is_split[votes == 0].any())
        return self.take(several) if several.any() else None

    def disputed_gaps(self, metric: str, baseline: str) -> Floats | None:
        """Each row's gap between two metrics' scores, if the rows were judged to tell just that."""
        if {self.compared.get(name) for name in (metric, baseline)} != {0, 1}:
            return None
        disputed = disagree(self.distances[metric], self.distances[baseline])
        # A near tie may fall the other way on another device. Many such rows mean another metric.
        if disputed.mean() < 0.9:
            return None
        return (self.agreement(metric) - self.agreement(baseline))[disputed]

    def why_no_interval(self) -> str:
        if not _is_few(self.scenes):
            return TOO_FEW_SAME
        return TOO_FEW_VOTES if self.lacks_votes else TOO_FEW_SCENES

    def _estimate(self, metric: str) -> Estimate | None:
        kind = self.rows.kind
        if kind is Kind.JND and not self.labels.any():
            return None
        if metric in self.distances:
            return statistics.estimate_score(kind, self.distances[metric], self.labels, self.scenes)
        if metric == BEST_POSSIBLE:
            return statistics.best_possible(kind, self.labels, self.scenes)
        assert metric == CEILING, metric
        return statistics.mean_of_rows(human_agreement(self.labels), self.scenes)


def _is_few(scenes: np.ndarray) -> bool:
    return len(np.unique(scenes)) < FEWEST_SCENES


@dataclass(frozen=True)
class TableLine:
    """What a score is given for: a subset, a mean over subsets, or a group of one subset's rows."""

    title: str
    parts: list[Measured]
    by: str | None = None
    group: str | None = None

    def score(self, metric: str) -> Score:
        estimate = self._estimate(metric)
        if estimate is None:
            return Score(self.title, metric, None, None, None, **self._about(NO_SAME_VOTE))
        low, high = estimate.share_interval() or (None, None)
        about = self._about(self._why_no_interval(metric))
        return Score(self.title, metric, estimate.value, low, high, **about)

    def ceiling(self) -> Score | None:
        """The mean score of a row's own votes, on the rows that several people judged."""
        parts = [part for each in self.parts if (part := each.with_several_votes())]
        return replace(self, parts=parts).score(CEILING) if len(parts) == len(self.parts) else None

    def best_possible(self) -> Score | None:
        """The most that any metric could score, if the labels are a model's."""
        is_a_models = self.parts[0].rows.label_set.startswith(MODEL_PREFIX)
        return self.score(BEST_POSSIBLE) if is_a_models else None

    def top(self) -> Score | None:
        """What the metrics' scores are set against."""
        return self.ceiling() or self.best_possible()

    def compare(self, metric: str, baseline: str) -> Comparison:
        gap: Estimate | SampledDifference
        title = self.title
        if sampled := self._sampled_difference(metric, baseline):
            gap, note = sampled, None if sampled.interval() else "too few votes for an interval"
            title = title.removesuffix(" (chosen rows)")
        elif (ours := self._estimate(metric)) and (theirs := self._estimate(baseline)):
            gap, note = ours - theirs, self._why_no_interval(metric)
        else:
            about = self._about(NO_SAME_VOTE)
            return Comparison(title, metric, baseline, None, None, None, None, **about)
        low, high = gap.interval() or (None, None)
        about = self._about(note)
        return Comparison(title, metric, baseline, gap.value, low, high, gap.p_value(), **about)

    def served(self) -> tuple[int, int]:
        """For a study of two metrics: how many rows these subsets have, and how many are disputed.

        The study as a whole also counts the subsets that it served and that drew no vote.
        """
        here = {p.subset: (p.choice.rows, p.choice.eligible) for p in self.parts if p.choice}
        rows, choice = self.parts[0].rows, self.parts[0].choice
        if self.title == ALL_SERVED and choice:
            others = choice.served.keys() - here.keys()
            if not any(rows.label_set in label_sets(rows.root, subset) for subset in others):
                here = choice.served | here
        return sum(count for count, _ in here.values()), sum(count for _, count in here.values())

    def _sampled_difference(self, metric: str, baseline: str) -> SampledDifference | None:
        samples, weights = [], []
        for part in self.parts:
            gaps = part.disputed_gaps(metric, baseline)
            if gaps is None or part.choice is None:
                return None
            samples.append(gaps)
            # Subsets may have been served with budgets of their own, so each gets its true weight.
            weights.append(np.full(len(gaps), part.choice.eligible / len(gaps)))
        rows, disputed = self.served()
        return statistics.sampled_difference(
            np.concatenate(samples), disputed / rows, np.concatenate(weights)
        )

    def _estimate(self, metric: str) -> Estimate | None:
        found = [estimate for part in self.parts if (estimate := part.estimate(metric))]
        if len(found) < len(self.parts):
            return None
        weights = weights_in_a_mean([p.subset for p in self.parts], [e.rows for e in found])
        return statistics.mean_of_estimates(found, weights)

    def _why_no_interval(self, metric: str) -> str | None:
        lacking = (p for p in self.parts if (found := p.estimate(metric)) and not found.freedom)
        return next((part.why_no_interval() for part in lacking), None)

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


def recipe_groups(part: Measured, *groupings: str) -> list[TableLine]:
    """A line for each group of a subset's rows. There are none if no row has a recipe."""
    return [
        TableLine(part.title, [part.take(np.array(positions))], by, group)
        for (by, group), positions in rows_by_recipe(part.rows, groupings).items()
    ]


@dataclass(repr=False, eq=False)
class Evaluation:
    """The scores of some metrics on some subsets. Printing it gives the tables.

    Attributes:
        scores: A `Score` for each subset and metric.
        means: Likewise, for each mean over subsets.
        ceilings: The human ceiling of each subset and mean that has one.
        best_possible: For a model's labels, the most that any metric could score on each.
        comparisons: A `Comparison` of each later metric with the first, for each subset and mean.
        breakdown: With `by`, a `Score` for each group of rows and each metric.
        breakdown_comparisons: With `by`, the comparisons for each group.
        unlabelled: By subset, the rows that were left out for lack of a label.
        trained_on: By subset, the rows that were left out because a metric was trained on them.
        notes: What a reader of the scores should know. After a study of two metrics, the last one
            says which of them people side with.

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
    paired: bool = False
    """Whether the paired tests are printed."""

    @property
    def metrics(self) -> list[str]:
        return list(self.measured[0].distances)

    @functools.cached_property
    def lines(self) -> list[TableLine]:
        """Each subset and each mean, in the paper's order. Chosen rows come last, in no mean."""
        whole = {part.subset: part for part in self.measured if not part.choice}
        lines = [
            TableLine(title, [whole[subset] for subset in members])
            for title, members in subsets_and_means(list(whole))
        ]
        chosen = {part.subset: part for part in self.measured if part.choice}
        parts = [chosen[title] for title, _ in subsets_and_means(list(chosen)) if title in chosen]
        return lines + [TableLine(part.title, [part]) for part in parts]

    @functools.cached_property
    def groups(self) -> list[TableLine]:
        """Each group of rows that `by` asks for."""
        parts = [line.parts[0] for line in self.lines if len(line.parts) == 1]
        lines = [line for part in parts for line in recipe_groups(part, *self.by)]
        return [line for by in self.by for line in lines if line.by == by]

    @functools.cached_property
    def studies(self) -> dict[tuple[str, str], TableLine]:
        """For each two metrics whose disagreements were judged, all the subsets with such votes."""
        found = {}
        for pair in itertools.combinations(self.metrics, 2):
            if parts := [part for part in self.measured if part.disputed_gaps(*pair) is not None]:
                found[pair] = TableLine(ALL_SERVED, parts)
        return found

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
    def best_possible(self) -> list[Score]:
        return [best for line in self.lines if (best := line.best_possible())]

    @property
    def comparisons(self) -> list[Comparison]:
        first, *later = self.metrics
        return [test for name in later for test in self.compare(name, first)]

    @property
    def breakdown(self) -> list[Score]:
        return self._scores(self.groups)

    @property
    def breakdown_comparisons(self) -> list[Comparison]:
        first, *later = self.metrics
        return [line.compare(name, first) for name in later for line in self.groups]

    @property
    def notes(self) -> list[str]:
        return printing.notes_of(self) + printing.verdicts_of(self)

    def score(self, subset: str | None = None, metric: str | None = None) -> float:
        """Look up one score.

        Args:
            subset: A subset, or the title of a mean. By default, the mean over all subsets.
            metric: Its name, if there are several.

        Returns:
            The score, from 0 to 1.

        Example:
            >>> 0.5 < bapps.evaluate("l2", "data", only="2afc/val").score()
            True
        """
        metric, lines = self._known(metric), {line.title: line for line in self.lines}
        for part in self.measured:
            if part.choice and subset in (None, part.subset):
                raise BappsError(
                    f"only chosen rows of {part.subset} were judged, so its score is unknown: "
                    f"ask for {part.title!r}, or see `comparisons`"
                )
        if subset is None and len({part.rows.kind for part in self.measured}) > 1:
            raise BappsError("2AFC and JND scores have no common mean: name a subset")
        if subset is not None and subset not in lines:
            raise BappsError(unknown("subset", subset, lines))
        line = lines[subset] if subset else TableLine("the mean", list(self.measured))
        found = line.score(metric)
        if found.score is None:
            raise BappsError(f"{line.title} has no score: {found.note}")
        return found.score

    def compare(self, metric: str, baseline: str) -> list[Comparison]:
        """Test whether two metrics differ.

        Args:
            metric: One metric's name.
            baseline: The name of the metric whose score is subtracted.

        Returns:
            A `Comparison` for each subset and each mean. If a study of these two served several
            subsets, the last one pools them.

        Example:
            >>> result = bapps.evaluate(["l2", "gmsd"], "data", only="2afc/val")
            >>> result.compare("l2", "gmsd")[0].baseline
            'gmsd'
        """
        metric, baseline = self._known(metric), self._known(baseline)
        study = self.studies.get((metric, baseline)) or self.studies.get((baseline, metric))
        # The pool would repeat a line, unless the study served more than its first judged subset.
        is_of_several = study and study.served() != TableLine("", study.parts[:1]).served()
        pooled = [study] if study and is_of_several else []
        return [line.compare(metric, baseline) for line in self.lines + pooled]

    def table(self, ceiling: bool = False) -> "pandas.DataFrame":
        """Give the scores as papers print them. pandas makes LaTeX or Markdown of that.

        Args:
            ceiling: Add a line for the human ceiling, or for the best that a model's labels allow.

        Returns:
            A line for each metric and a column for each subset and mean, in percent to one decimal.
            Subsets of one split go by their last names.

        Example:
            >>> bapps.evaluate(["l2", "gmsd"], "data", only="2afc/val").table().index.tolist()
            ['l2', 'gmsd']
        """
        import pandas as pd

        scores = self._scores(self.lines) + (self.ceilings + self.best_possible if ceiling else [])
        columns: dict[str, dict[str, float | None]] = {line.title: {} for line in self.lines}
        for score in scores:
            columns[score.subset][score.metric] = score.score
        table = pd.DataFrame(columns, list(dict.fromkeys(s.metric for s in scores)), dtype=float)
        if len({printing.kind_and_split(line) for line in self.lines}) == 1:
            table.columns = [printing.short_title(line) for line in self.lines]
        return (100 * table).round(1)

    def to_pandas(self) -> "pandas.DataFrame":
        """Give every score, with its interval.

        Returns:
            A line for each score, mean, ceiling and group, with the fields of `Score`, from 0 to 1.
            Later metrics also have their paired test against the first: `baseline`, `difference`,
            `difference_low`, `difference_high` and `p`.

        Example:
            >>> table = bapps.evaluate("l2", "data", only="2afc/val").to_pandas()
            >>> table.metric.tolist()
            ['l2', 'human ceiling']
        """
        import pandas as pd

        figures = ("score", "low", "high", "difference", "difference_low", "difference_high", "p")
        return pd.DataFrame(self._records()).astype(dict.fromkeys(figures, float))

    def failures(self, metric: str | None = None, only: Patterns = "*") -> Dataset:
        """Select the triplets on which a metric takes the side that got fewer votes.

        Args:
            metric: Its name, if there are several.
            only: The subsets to look in.

        Returns:
            Those rows, the worst first: by the share of votes against the metric, then by their
            number, then by how sure the metric was. `show()` marks both choices.

        Example:
            >>> result = bapps.evaluate("l2", "data", only="2afc/val")
            >>> result.failures().show(3).save("failures.png")
        """
        metric, by_subset = self._known(metric), {part.subset: part for part in self.measured}
        parts = [by_subset[subset] for subset in Kind.TWO_AFC.among(select(by_subset, only))]
        if not parts:
            raise BappsError("a metric fails on a triplet, and these rows are JND pairs")
        first = parts[0].rows
        if any((part.rows.root, part.rows.shape) != (first.root, first.shape) for part in parts):
            raise BappsError(
                "a selection is of one dataset and one patch size: name subsets, as in "
                f"only={parts[0].subset!r}"
            )
        ids = np.concatenate([part.rows.ids() for part in parts])
        won = np.concatenate([part.agreement(metric) for part in parts])
        votes = np.concatenate([part.rows.table["votes"] for part in parts])
        d0, d1 = np.concatenate([part.distances[metric] for part in parts]).T
        with np.errstate(invalid="ignore"):
            margins = np.abs(d0 - d1) / (np.abs(d0) + np.abs(d1))
        # Rounded, since in `float32` labels 1 − 0.8 is not 0.2.
        order = np.lexsort((-margins, -votes, won.round(6)))
        order = order[won[order] < 0.5]
        subsets = {part.subset: part.rows.index.subsets[part.subset] for part in parts}
        rows = Rows(first.root, first.index.model_copy(update={"subsets": subsets}), list(subsets))
        picks = Picks(metric, {str(ids[at]): "p1" if d1[at] < d0[at] else "p0" for at in order})
        return Dataset(rows.with_labels(first.named_label_set), picks=picks).select(ids[order])

    def to_json(self) -> str:
        """Return all of the attributes as JSON, as `bapps eval --json` prints it."""
        lists = "scores means ceilings best_possible comparisons breakdown breakdown_comparisons"
        content = {name: [*map(asdict, getattr(self, name))] for name in lists.split()}
        rest = {"unlabelled": self.unlabelled, "trained_on": self.trained_on, "notes": self.notes}
        return json.dumps(content | rest, indent=1)

    def write_csv(self, file: TextIO | AnyPath) -> None:
        """Write the lines of `to_pandas` to a new or an open file, as `bapps eval --csv` does."""
        records = self._records()
        printing.write_csv(file, list(records[0]), ([*record.values()] for record in records))

    def __repr__(self) -> str:
        return printing.as_text(self)

    def _repr_html_(self) -> str:
        return printing.as_html(printing.tables_of(self), self.notes)

    def _known(self, metric: str | None) -> str:
        if metric is None and len(self.metrics) > 1:
            raise BappsError(f"name one of the metrics: {', '.join(self.metrics)}")
        if metric is not None and metric not in self.metrics:
            raise BappsError(unknown("metric", metric, self.metrics))
        return metric or self.metrics[0]

    def _scores(self, lines: Sequence[TableLine]) -> list[Score]:
        return [line.score(name) for line in lines for name in self.metrics]

    def _records(self) -> list[dict[str, Any]]:
        def key(entry: Score | Comparison) -> tuple[str | None, ...]:
            return entry.subset, entry.by, entry.group, entry.metric

        tests = {key(test): test for test in self.comparisons + self.breakdown_comparisons}
        scores = self.scores + self.means + self.ceilings + self.best_possible + self.breakdown
        records = [asdict(score) | _test_columns(tests.pop(key(score), None)) for score in scores]
        # The tests that are left are of whole subsets, of which only chosen rows have a score.
        for test in tests.values():
            about = asdict(test) | dict.fromkeys(("score", "low", "high"))
            records.append({f.name: about[f.name] for f in fields(Score)} | _test_columns(test))
        return records


def _test_columns(test: Comparison | None) -> dict[str, Any]:
    names = ("baseline", "difference", "difference_low", "difference_high", "p")
    return {name: test and getattr(test, name.removeprefix("difference_")) for name in names}
