"""Scoring metrics on the labelled rows of datasets."""

from collections.abc import Iterator, Sequence

from bapps._support.console import note, progress
from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath, as_path
from bapps._support.ranges import ValueRange
from bapps._support.staging import check_new
from bapps.evaluation.candidates import Candidate, Metrics, named_candidates
from bapps.evaluation.distances import measure, view_of
from bapps.evaluation.grouping import GROUPINGS, has_recipes
from bapps.evaluation.leakage import made_labels, training_of, was_trained_on
from bapps.evaluation.printing import write_csv
from bapps.evaluation.results import Evaluation, Measured
from bapps.loading.opening import DatasetLike, Datasets, each_source, open_store, range_for
from bapps.store.folder import Store
from bapps.store.labels import label_sets, origin_of
from bapps.store.rows import Rows
from bapps.store.subsets import Kind, Patterns, split_of
from bapps.store.views import PUBLISHED

_DISTANCE_COLUMNS = [name for kind in Kind for name in kind.distances]


def evaluate(
    metrics: Metrics,
    source: Datasets,
    *more_sources: DatasetLike,
    only: Patterns = "*",
    labels: str | None = None,
    by: str | Sequence[str] | None = None,
    paired: bool = False,
    distances: AnyPath | None = None,
    value_range: ValueRange | None = None,
    higher_is_closer: bool = False,
    device: str | None = None,
) -> Evaluation:
    """Score metrics against a dataset's labels, and test each later one against the first.

    Rows without a label, and rows that any of the metrics was trained on, are left out and counted.

    Args:
        metrics: A name, a trained file, a module of lpips, torchmetrics, piq or pyiqa, or any
            callable from two N×3×H×W batches to N distances. Or a list, or a dict of names.
        source: A dataset or a selection of its rows; or a list of them, with different subsets.
        more_sources: Further ones.
        only: The subsets to score.
        labels: The label set. By default the one that `source` was loaded with, or else people's.
        by: `distortion`, `severity` or both, to break the scores down by the rows' recipes.
        paired: Print the paired tests, which otherwise show only for two metrics.
        distances: A new CSV file, for every row's distances.
        value_range: The range that your own callables expect, unless they or `source` state one.
        higher_is_closer: Overrides the trial: your own callables are similarities.
        device: Where to run, such as `cuda:1`.

    Returns:
        The scores with their intervals. Printing it gives the tables.

    Example:
        >>> result = bapps.evaluate("l2", "data", only="2afc/val", by="severity")
        >>> sum(score.rows for score in result.breakdown)
        24
    """
    groupings = list(dict.fromkeys([by] if isinstance(by, str) else by or ()))
    if wrong := sorted(set(groupings) - set(GROUPINGS)):
        raise BappsError(unknown("breakdown", wrong[0], GROUPINGS))
    if distances:
        check_new(as_path(distances))
    subsets, ranges = {}, {}
    for each in (*each_source(source), *more_sources):
        for subset, rows in _each_subset(open_store(each, only), only, labels).items():
            if subset in subsets:
                raise BappsError(f"{subset} is in two of the datasets: evaluate them one at a time")
            subsets[subset], ranges[subset] = rows, range_for(each, value_range)
    labelled = _labelled(subsets)
    candidates = named_candidates(metrics, higher_is_closer, device)
    # Subsets that were loaded with the same range share each metric's trial.
    in_range = {str(ranges[s]): [m.within(ranges[s]) for m in candidates] for s in labelled}
    ready = {subset: in_range[str(ranges[subset])] for subset in labelled}
    unseen = _unseen(labelled, ready)

    measured = [Measured.of(rows, {}, ready[subset]) for subset, rows in unseen.items()]
    if groupings and not any(map(has_recipes, unseen.values())):
        raise BappsError(
            f"these rows have no recipes, so there is no breakdown by {groupings[0]}: only rows "
            "that `bapps build` made have them"
        )
    for number, candidate in enumerate(candidates):
        with progress(candidate.name, sum(map(len, unseen.values()))) as advance:
            for part in measured:
                metric = ready[part.subset][number]
                part.distances[metric.name] = measure(metric, part.rows, advance)
    result = Evaluation(measured, groupings, _lost(subsets, labelled), _lost(labelled, unseen))
    result.warnings += _warnings(result)
    result.paired = paired or len(candidates) == 2
    if distances:
        header = ["id", "metric", *_DISTANCE_COLUMNS, "label", "labels", "origin", "view"]
        write_csv(distances, header, _distance_lines(measured))
    return result


def _distance_lines(measured: Sequence[Measured]) -> Iterator[Sequence[object]]:
    """A line for each row and metric. The distances of the other kind of row stay empty."""
    for part in measured:
        rows = part.rows
        ids, about = rows.ids(), (rows.label_set, origin_of(rows.label_set), view_of(rows))
        for metric, distances in part.distances.items():
            for row, values, label in zip(
                ids, distances.tolist(), rows.table["label"], strict=True
            ):
                named = dict(zip(rows.kind.distances, values, strict=True))
                yield [row, metric, *(named.get(n, "") for n in _DISTANCE_COLUMNS), label, *about]


def _each_subset(store: Store, only: Patterns = "*", labels: str | None = None) -> dict[str, Rows]:
    """Open the matching subsets one by one, since they may differ in kind and patch size.

    Those that lack the named labels are left out, unless all do.
    """
    labels, subsets = labels or store.label_set, store.subsets(only)
    present = {subset: label_sets(store.root, subset) for subset in subsets}
    having = [subset for subset in subsets if labels is None or labels in present[subset]]
    if labels and not having:
        choices = {name for names in present.values() for name in names}
        raise BappsError(unknown("label set", labels, choices) if choices else _no_labels(set()))
    if lacking := sorted(set(subsets) - set(having)):
        note(f"left out for lack of the labels {labels}: {', '.join(lacking)}")
    return {subset: store.rows(subset, labels) for subset in having}


def _labelled(subsets: dict[str, Rows]) -> dict[str, Rows]:
    served = {rows.label_set for rows in subsets.values()}
    if len(served) > 1:
        raise BappsError("the datasets serve different label sets: evaluate them one at a time")
    labelled = {subset: part for subset, rows in subsets.items() if len(part := rows.labelled())}
    if not labelled:
        present = {name for s, rows in subsets.items() for name in label_sets(rows.root, s)}
        raise BappsError(_no_labels(present - served))
    return labelled


def _no_labels(others: set[str]) -> str:
    fix = (
        f"name the labels to use ({', '.join(sorted(others))}) with --labels or labels="
        if others
        else "collect people's votes with `bapps study`, or a model's labels with `bapps label`"
    )
    return f"these rows are unlabelled, so there is nothing to score: {fix}"


def _unseen(subsets: dict[str, Rows], metrics: dict[str, list[Candidate]]) -> dict[str, Rows]:
    """The rows that no metric was trained on. All are scored on the same rows, to be comparable."""
    unseen = {}
    for subset, rows in subsets.items():
        training = training_of(metrics[subset], rows)
        if own := next((metric for metric in metrics[subset] if made_labels(metric, rows)), None):
            raise BappsError(
                f"the labels {rows.label_set} are {own.name}'s own, so its score on them would "
                "mean nothing: choose another metric or other labels"
            )
        if len(rest := rows.take(~was_trained_on(training, rows))):
            unseen[subset] = rest
    if not unseen:
        raise BappsError(
            f"all {sum(map(len, subsets.values())):,} labelled rows are left out, because a metric "
            "was trained on them: score it on other rows"
        )
    return unseen


def _lost(before: dict[str, Rows], after: dict[str, Rows]) -> dict[str, int]:
    counts = {subset: len(rows) - len(after.get(subset, ())) for subset, rows in before.items()}
    return {subset: count for subset, count in counts.items() if count}


def _warnings(result: Evaluation) -> Iterator[str]:
    """What a reader could otherwise miss or misread."""
    grouped = {line.title for line in result.groups}
    if result.by and (plain := [p.subset for p in result.measured if p.title not in grouped]):
        yield f"No recipes, and so no breakdown: {', '.join(plain)}"
    is_on_original = any(
        split_of(part.subset) == "train" and view_of(part.rows) == PUBLISHED
        for part in result.measured
    )
    if is_on_original and any("lpips" in metric.lower() for metric in result.metrics):
        yield "LPIPS was fitted to the train split of the original BAPPS: quote its scores on val"
