"""Soft labels from a metric, for where there are no people's."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.ranges import ValueRange
from bapps.evaluation.candidates import Candidate, Metrics, named_candidates
from bapps.evaluation.distances import measure
from bapps.loading.opening import DatasetLike, open_store, range_for
from bapps.store.folder import Store
from bapps.store.labels import MODEL_PREFIX, Labels, read_labels
from bapps.store.subsets import Patterns

# On BAPPS, people choose p1 with a chance of about sigmoid(SLOPE ln((d0 + floor) / (d1 + floor))),
# where the floor is a tenth of the typical distance. They call 28% of its JND pairs the same.
SLOPE = 1.52
FLOOR_SHARE = 0.1
SAME_SHARE = 0.28


def label(
    source: DatasetLike,
    metrics: Metrics,
    *,
    only: Patterns = "*",
    value_range: ValueRange | None = None,
    higher_is_closer: bool = False,
    device: str | None = None,
) -> list[str]:
    """Label a dataset's rows with each metric. People's labels are left alone.

    Rows that a metric has labelled keep their labels, so the same call finishes a run that was
    killed, and labels the new rows of a dataset that has grown.

    Args:
        source: A dataset, or a selection of its rows.
        metrics: One metric or several, in any form that `evaluate` takes.
        only: The subsets to label.
        value_range: The range that your own callables expect, unless they or `source` state one.
        higher_is_closer: Declares that your own callables are similarities.
        device: Where to run, such as `cuda:1`.

    Returns:
        The name of each metric's label set, `model:METRIC`.

    Example:
        >>> bapps.label("data", ["l2", "gmsd"])
        ['model:l2', 'model:gmsd']
    """
    store, value_range = open_store(source, only), range_for(source, value_range)
    subsets = store.subsets(only)
    chosen = [m.within(value_range) for m in named_candidates(metrics, higher_is_closer, device)]
    labellers = {MODEL_PREFIX + _public_name(metric): metric for metric in chosen}
    if len(labellers) < len(chosen):
        raise BappsError("two metrics differ only in their folders: give one another name")
    for label_set, metric in labellers.items():
        for subset in Store(store.root).subsets():
            present = read_labels(store.root, label_set, subset)
            if present and present.source != _source_of(metric):
                raise BappsError(_taken(label_set, subset))
    for label_set, metric in labellers.items():
        for subset in subsets:
            _label_subset(store, subset, label_set, metric)
    return list(labellers)


def soft_labels(distances: np.ndarray) -> np.ndarray:
    """Turn a subset's N×2 distances into `judge`, or its N×1 distances into `same`.

    The metric's unit does not matter, and a label is above 0.5 just where the metric chooses p1.

    >>> soft_labels(np.array([[0.1, 0.1], [0.1, 0.3]])).round(2)
    array([0.5 , 0.17])
    """
    if not np.isfinite(distances).all():
        raise BappsError("the metric gave a distance that is not finite, so nothing is labelled")
    distances = distances - min(0, distances.min())  # psnr is negative
    positive = distances[distances > 0]
    logs = np.log(distances + FLOOR_SHARE * (np.median(positive) if len(positive) else 1))
    if distances.shape[1] == 2:
        return expit(SLOPE * (logs[:, 0] - logs[:, 1]))
    return expit(SLOPE * (np.quantile(logs, SAME_SHARE) - logs[:, 0]))


def _label_subset(store: Store, subset: str, label_set: str, metric: Candidate) -> None:
    rows = store.unlabelled(subset)
    present = rows.checked_labels(label_set, subset)
    known = dict(zip(present.names, present.values, strict=True)) if present else {}
    old = np.array([name in known for name in rows.table["name"]])
    if old.all() and metric.fingerprint:
        return
    with progress(f"{metric.name} on {subset}", len(rows)) as advance:
        distances = measure(metric, rows, advance)
    # A plain callable has no fingerprint, so it is recognised by giving the same labels again.
    if old.any() and not metric.fingerprint:
        stored = [known[name] for name in rows.table["name"][old]]
        if not np.allclose(soft_labels(distances[old]), stored, atol=0.02):
            raise BappsError(_taken(label_set, subset))
    merged = dict(zip(rows.table["name"], soft_labels(distances), strict=True)) | known
    names, values = np.array(list(merged)), np.array(list(merged.values()))
    labels = Labels(names, values, np.zeros(len(names), int), _source_of(metric))
    store.write_labels(label_set, subset, labels)


def _public_name(metric: Candidate) -> str:
    """Labels get published, so their name keeps no folder of a path such as `me/file.py:f`."""
    return metric.name if metric.is_ours else Path(metric.name).name


def _source_of(metric: Candidate) -> str:
    name = _public_name(metric)
    return f"{name}, fingerprint {metric.fingerprint}" if metric.fingerprint else name


def _taken(label_set: str, subset: str) -> str:
    return (
        f"{subset} has the labels {label_set!r} from other weights or other code: give the metric "
        "another name"
    )
