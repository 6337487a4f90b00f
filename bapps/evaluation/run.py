"""Scoring metrics on the labelled rows of datasets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bapps.console import progress
from bapps.errors import BappsError
from bapps.evaluation.candidates import Candidate, MetricLike, candidate
from bapps.evaluation.distances import row_distances
from bapps.evaluation.results import CEILING, Evaluation, Measured
from bapps.loading.dataset import Patches
from bapps.store.labels import MODEL_PREFIX, label_sets
from bapps.store.rows import Rows

Metrics = MetricLike | Sequence[MetricLike] | Mapping[str, MetricLike]


def evaluate(
    metrics: Metrics,
    *datasets: Patches,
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
        raise BappsError(_no_labels(subsets))
    candidates = _named(metrics, higher_is_closer, device)
    for subset, patches in labelled.items():
        _check_scorable(subset, patches.rows, candidates)

    distances: dict[str, dict[str, np.ndarray]] = {subset: {} for subset in labelled}
    for name, chosen in candidates.items():
        with progress(name, sum(map(len, labelled.values()))) as advance:
            for subset, patches in labelled.items():
                named = replace(chosen, name=name)
                distances[subset][name] = row_distances(named, patches, advance=advance)
    measured = [Measured(subset, labelled[subset].rows, distances[subset]) for subset in labelled]
    return Evaluation(measured, {subset: count for subset, count in left_out.items() if count})


def _split(datasets: Sequence[Patches]) -> dict[str, Patches]:
    if not datasets or not all(isinstance(dataset, Patches) for dataset in datasets):
        raise BappsError(
            "evaluate takes datasets from bapps.load; "
            "for other data, pass distances to bapps.score_2afc or bapps.score_jnd"
        )
    if len({dataset.rows.label_set for dataset in datasets}) > 1:
        raise BappsError("the datasets serve different label sets: evaluate them one at a time")
    subsets: dict[str, Patches] = {}
    for dataset in datasets:
        for number, subset in enumerate(dataset.rows.subsets):
            if subset in subsets:
                raise BappsError(f"{subset} is in two of the datasets: evaluate them one at a time")
            rows = dataset.rows.take(np.flatnonzero(dataset.rows.table["subset"] == number))
            subsets[subset] = Patches(rows, dataset.value_range)
    return subsets


def _no_labels(subsets: dict[str, Patches]) -> str:
    others = {name for s, patches in subsets.items() for name in label_sets(patches.rows.root, s)}
    others -= {patches.rows.label_set for patches in subsets.values()}
    fix = (
        f"name the labels to use ({', '.join(sorted(others))}) with --labels or labels="
        if others
        else "collect people's votes with `bapps study`, or a model's labels with `bapps label`"
    )
    return f"these rows are unlabelled, so there is nothing to score: {fix}"


def _named(metrics: Metrics, higher_is_closer: bool, device: str | None) -> dict[str, Candidate]:
    named: dict[str, Candidate] = {}
    for title, given in _listed(metrics):
        chosen = candidate(given, higher_is_closer=higher_is_closer, device=device)
        name = title or chosen.name
        if name in (*named, CEILING):
            raise BappsError(f"two metrics are called {name}: drop one, or name them in a dict")
        named[name] = chosen
    if not named:
        raise BappsError("give at least one metric")
    if higher_is_closer and all(chosen.is_ours for chosen in named.values()):
        raise BappsError("higher-is-closer is for your own metric: in all of ours, lower is closer")
    return named


def _listed(metrics: Metrics) -> Iterator[tuple[str | None, MetricLike]]:
    if isinstance(metrics, Mapping):
        yield from metrics.items()
    elif isinstance(metrics, Sequence) and not isinstance(metrics, str):
        yield from ((None, given) for given in metrics)
    else:
        yield None, metrics


def _check_scorable(subset: str, rows: Rows, candidates: dict[str, Candidate]) -> None:
    for chosen in candidates.values():
        if rows.label_set.startswith(MODEL_PREFIX) and rows.label_set.endswith(f":{chosen.name}"):
            raise BappsError(
                f"the labels {rows.label_set} are {chosen.name}'s own, so its score on them would "
                "mean nothing: choose another metric or other labels"
            )
    if rows.kind == "jnd" and not rows.table["label"].any():
        raise BappsError(
            f"no pair of {subset} was called the same, so it has no mAP: choose other subsets"
        )
