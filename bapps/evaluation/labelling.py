"""Soft labels from a metric, for where there are no people's."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.ranges import ValueRange
from bapps.evaluation.candidates import Candidate, Metrics, named_candidates
from bapps.evaluation.distances import measure, subset_of
from bapps.evaluation.trial import FINGERPRINT
from bapps.loading.opening import DatasetLike, open_store, range_for
from bapps.store.folder import Store
from bapps.store.labels import MODEL_PREFIX, Labels, read_labels
from bapps.store.rows import Rows
from bapps.store.subsets import Kind, Patterns

# On BAPPS, people choose p1 with a chance of about sigmoid(SLOPE ln((d0 + floor) / (d1 + floor))),
# where the floor is a tenth of the typical distance. They call 28% of its JND pairs the same.
SLOPE = 1.52
FLOOR_SHARE = 0.1
SAME_SHARE = 0.28

MARKED = ", fingerprint "
"""In the source of a model's labels, this stands between the metric's name and its fingerprint."""
FEWEST_REPLAYED, MOST_REPLAYED = 4, 24
"""How many rows a metric measures again, to tell if it made labels that have no fingerprint."""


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
        higher_is_closer: Overrides the trial: your own callables are similarities.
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
    whole = Store(store.root)
    for label_set, metric in labellers.items():
        metric.trial(store.index.subsets[subsets[0]].shape)
        for subset in whole.subsets():
            present = read_labels(store.root, label_set, subset)
            if present and not is_author(metric, present, whole.unlabelled(subset)):
                raise BappsError(
                    f"{subset} has the labels {label_set!r} from other weights or other code: give "
                    "the metric another name"
                )
    for label_set, metric in labellers.items():
        for subset in subsets:
            _label_subset(store, subset, label_set, metric)
    return list(labellers)


def soft_labels(distances: np.ndarray, kind: Kind) -> np.ndarray:
    """Turn a subset's distances into `judge` or `same`.

    The metric's unit does not matter, and `judge` is above 0.5 just where the metric chooses p1.

    >>> soft_labels(np.array([[0.1, 0.1], [0.1, 0.3]]), Kind.TWO_AFC).round(2)
    array([0.5 , 0.17])
    """
    if not np.isfinite(distances).all():
        raise BappsError("the metric gave a distance that is not finite, so nothing is labelled")
    distances = distances - min(0, distances.min())  # A negated similarity lies below zero.
    positive = distances[distances > 0]
    logs = np.log(distances + FLOOR_SHARE * (np.median(positive) if len(positive) else 1))
    if kind is Kind.JND:
        return expit(SLOPE * (np.quantile(logs, SAME_SHARE) - logs[:, 0]))
    return expit(SLOPE * (logs[:, 0] - logs[:, 1]))


def is_author(metric: Candidate, labels: Labels, rows: Rows) -> bool:
    """Tell whether a metric made a model's labels. `rows` are some of their subset.

    The labels of releases up to 0.2 hold no fingerprint from the trial. But each label follows from
    its author's distances, so the metric measures some of their rows, and the two are compared.
    """
    name, _, mark = labels.source.partition(MARKED)
    if FINGERPRINT.fullmatch(mark):
        return metric.trial(rows.shape).matches(mark)
    values, firsts = np.unique(labels.values, return_index=True)
    places = np.sort(firsts[(values > 0) & (values < 1)])[:MOST_REPLAYED]
    sample = Store(rows.root).unlabelled(subset_of(rows))
    sample = sample.among({subset_of(rows): labels.names[places]})
    if len(sample) < FEWEST_REPLAYED:
        return name == _public_name(metric)
    stored = dict(zip(labels.names[places], labels.values[places].astype(float), strict=True))
    shares = np.array([stored[row] for row in sample.table["name"]])
    return _explains(measure(metric, sample), shares, rows.kind)


def _explains(distances: np.ndarray, labels: np.ndarray, kind: Kind) -> bool:
    """Whether `soft_labels` could have made these labels from these distances.

    Its constants depend on the rows that were labelled together, which are no longer known. So each
    row is solved for one: the floor, or for JND the threshold. With the author's distances,
    neighbouring rows give the same, except where one run of labelling ended and the next began.
    """
    with np.errstate(all="ignore"):
        shifted, ratios = distances - distances.min(), (labels / (1 - labels)) ** (1 / SLOPE)
        if kind is Kind.JND:
            constants = np.diff(shifted[:, 0]) / np.diff(1 / ratios)
        else:
            constants = (shifted[:, 0] - ratios * shifted[:, 1]) / (ratios - 1)
        return bool(np.mean(np.abs(np.diff(constants)) < 0.02 * constants[1:]) >= 0.5)


def _label_subset(store: Store, subset: str, label_set: str, metric: Candidate) -> None:
    rows = store.unlabelled(subset)
    present = rows.checked_labels(label_set, subset)
    known = dict(zip(present.names, present.values, strict=True)) if present else {}
    if all(name in known for name in rows.table["name"]):
        return
    with progress(f"{metric.name} on {subset}", len(rows)) as advance:
        new = soft_labels(measure(metric, rows, advance), rows.kind)
    merged = dict(zip(rows.table["name"], new, strict=True)) | known
    names, values = np.array(list(merged)), np.array(list(merged.values()))
    # The store refuses to replace labels with those of another source, so the old source stays.
    ours = _public_name(metric) + MARKED + metric.trial().fingerprint
    labels = Labels(names, values, np.zeros(len(names), int), present.source if present else ours)
    store.write_labels(label_set, subset, labels)


def _public_name(metric: Candidate) -> str:
    """Labels get published, so their name keeps no folder of a path such as `me/file.py:f`."""
    return metric.name if metric.is_ours else Path(metric.name).name
