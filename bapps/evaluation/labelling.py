"""Soft labels from a metric, for where there are no people's."""

import os

import numpy as np
from scipy.special import expit

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps.evaluation import row_distances
from bapps.loading.dataset import Dataset
from bapps.metrics import Metric
from bapps.store.folder import Store
from bapps.store.labels import MODEL_PREFIX, Labels, read_labels

# On BAPPS, people choose p1 with a chance of about sigmoid(SLOPE ln((d0 + floor) / (d1 + floor))),
# where the floor is a tenth of the typical distance. They call 28% of its JND pairs the same.
SLOPE = 1.52
FLOOR_SHARE = 0.1
SAME_SHARE = 0.28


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


def label(root: str | os.PathLike[str], metric: Metric, subsets: str | list[str] = "*") -> str:
    """Label a dataset's rows with a metric, and return the name of the label set."""
    store = Store(root)
    label_set = MODEL_PREFIX + metric.name
    source = f"{metric.name}, fingerprint {metric.fingerprint()}"
    chosen = store.subsets(subsets)
    for subset in store.subsets():
        present = read_labels(store.root, label_set, subset)
        if present is not None and present.source != source:
            raise BappsError(
                f"{subset} has the labels {label_set!r} from other weights: "
                "give the metric's file another name"
            )
    for subset in chosen:
        rows = store.rows(subset)
        present = read_labels(store.root, label_set, subset)
        # A subset that is done stays, so a killed run resumes and a grown one keeps its labels.
        old = np.isin(rows.table["name"], present.names if present else np.array([], bytes))
        if old.all():
            continue
        with progress(subset, len(rows)) as advance:
            values = soft_labels(row_distances(metric, Dataset(rows), advance=advance))
        if present:
            values[old] = store.rows(subset, label_set).table["label"][old]
        labels = Labels(rows.table["name"], values, np.zeros(len(rows), int), source)
        store.write_labels(label_set, subset, labels)
    return label_set
