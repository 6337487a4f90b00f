"""Scoring metrics on the labelled rows of datasets."""

from collections.abc import Sequence

import numpy as np

from bapps._support.console import note, progress
from bapps._support.errors import BappsError, unknown
from bapps.evaluation.candidates import Candidate, Metrics, name_of, named_candidates
from bapps.evaluation.distances import row_distances
from bapps.evaluation.results import Evaluation, Measured
from bapps.loading.dataset import Dataset
from bapps.metrics import Metric
from bapps.store.folder import Store
from bapps.store.labels import MODEL_PREFIX, label_sets, read_labels
from bapps.store.rows import Rows


def evaluate(
    metrics: Metrics,
    *datasets: Dataset,
    higher_is_closer: bool = False,
    device: str | None = None,
) -> Evaluation:
    """Score one metric or several against the labels that the datasets serve.

    Args:
        metrics: A name, a trained file or any callable from two N×3×H×W batches to N distances;
            a list of those; or a dict that names them.
        datasets: From `bapps.load`. Rows without a label are left out, and counted.
        higher_is_closer: Declares that your own callables are similarities.
        device: Where to run, such as `cuda:1`.
    """
    subsets = _split(datasets)
    labelled = {subset: patches.labelled() for subset, patches in subsets.items()}
    left_out = {subset: len(subsets[subset]) - len(labelled[subset]) for subset in subsets}
    labelled = {subset: patches for subset, patches in labelled.items() if len(patches)}
    if not labelled:
        present = {name for s, part in subsets.items() for name in label_sets(part.rows.root, s)}
        raise BappsError(_no_labels(present - {datasets[0].rows.label_set}))
    candidates = named_candidates(metrics, higher_is_closer, device)
    for subset, patches in labelled.items():
        _check_scorable(subset, patches.rows, candidates)

    distances: dict[str, dict[str, np.ndarray]] = {subset: {} for subset in labelled}
    for chosen in candidates:
        with progress(chosen.name, sum(map(len, labelled.values()))) as advance:
            for subset, patches in labelled.items():
                distances[subset][chosen.name] = row_distances(chosen, patches, advance=advance)
    measured = [Measured(subset, labelled[subset].rows, distances[subset]) for subset in labelled]
    return Evaluation(measured, {subset: count for subset, count in left_out.items() if count})


def each_subset(
    store: Store,
    patterns: str | Sequence[str] = "*",
    labels: str | None = None,
    value_range: tuple[float, float] | None = None,
) -> list[Dataset]:
    """Open the matching subsets one by one, since they may differ in kind and patch size.

    Those that lack the named labels are left out, unless all do.
    """
    subsets = store.subsets(patterns)
    present = {subset: label_sets(store.root, subset) for subset in subsets}
    having = [subset for subset in subsets if labels is None or labels in present[subset]]
    if labels and not having:
        choices = {name for names in present.values() for name in names}
        raise BappsError(unknown("label set", labels, choices) if choices else _no_labels(set()))
    if lacking := sorted(set(subsets) - set(having)):
        note(f"left out for lack of the labels {labels}: {', '.join(lacking)}")
    return [Dataset(store.rows(subset, labels), value_range) for subset in having]


def _split(datasets: Sequence[Dataset]) -> dict[str, Dataset]:
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise BappsError(
            "evaluate takes datasets from bapps.load; "
            "for other data, pass distances to bapps.score_2afc or bapps.score_jnd"
        )
    if len({dataset.rows.label_set for dataset in datasets}) > 1:
        raise BappsError("the datasets serve different label sets: evaluate them one at a time")
    subsets: dict[str, Dataset] = {}
    for dataset in datasets:
        for number, subset in enumerate(dataset.rows.subsets):
            if subset in subsets:
                raise BappsError(f"{subset} is in two of the datasets: evaluate them one at a time")
            rows = dataset.rows.take(np.flatnonzero(dataset.rows.table["subset"] == number))
            subsets[subset] = Dataset(rows, dataset.value_range)
    return subsets


def _no_labels(others: set[str]) -> str:
    fix = (
        f"name the labels to use ({', '.join(sorted(others))}) with --labels or labels="
        if others
        else "collect people's votes with `bapps study`, or a model's labels with `bapps label`"
    )
    return f"these rows are unlabelled, so there is nothing to score: {fix}"


def _check_scorable(subset: str, rows: Rows, candidates: list[Candidate]) -> None:
    for chosen in candidates:
        if rows.label_set.startswith(MODEL_PREFIX) and made_labels(chosen, subset, rows):
            raise BappsError(
                f"the labels {rows.label_set} are {chosen.name}'s own, so its score on them would "
                "mean nothing: choose another metric or other labels"
            )
    if rows.kind == "jnd" and not rows.table["label"].any():
        raise BappsError(
            f"no pair of {subset} was called the same, so it has no mAP: choose other subsets"
        )


def made_labels(chosen: Candidate, subset: str, rows: Rows) -> bool:
    """Tell whether the model labels of a subset came from this metric, under any name."""
    function = chosen.function
    names = (chosen.name, name_of(function))
    if any(rows.label_set.endswith(f":{name}") for name in names):
        return True
    labels = read_labels(rows.root, rows.label_set, subset)
    return bool(labels and isinstance(function, Metric) and function.fingerprint() in labels.source)
