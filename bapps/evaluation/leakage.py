"""What a metric must not be scored on: rows that it was trained on, and labels that it made.

Both are recognised by content, so that no new file name and no copy of a dataset gets past.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
import xxhash

from bapps._support.console import note
from bapps._support.own_folders import INDEX_FILE
from bapps._support.parts import in_parts
from bapps.evaluation.candidates import Candidate, name_of
from bapps.evaluation.distances import OUR_BATCH_PIXELS, subset_of, view_of
from bapps.evaluation.labelling import MARKED, is_author
from bapps.metrics.trained_on import Header, TrainedOn
from bapps.store import views
from bapps.store.index import read_index
from bapps.store.labels import MODEL_PREFIX, read_labels
from bapps.store.rows import Rows
from bapps.store.subsets import Kind


def made_labels(metric: Candidate, rows: Rows) -> bool:
    """Tell whether the labels of these rows of one subset came from this metric."""
    if not rows.label_set.startswith(MODEL_PREFIX):
        return False
    labels = read_labels(rows.root, rows.label_set, subset_of(rows))
    if labels is None:
        return False
    # Labels that were imported or stored with `write` have no fingerprint: their name counts.
    is_named = rows.label_set.endswith((f":{metric.name}", f":{name_of(metric.function)}"))
    return (is_named and MARKED not in labels.source) or is_author(metric, labels, rows)


def triplet_keys(rows: Rows) -> np.ndarray:
    """Hash each triplet of one subset twice: as stored, and in the published view. N×2 `int64`.

    Native patches of the official size come back in that view from an export to official folders.
    Swapping the sides changes nothing.
    """
    is_exportable = view_of(rows) == views.NATIVE and set(rows.shape) == {views.PATCH_SIZE}
    images, places = np.unique(rows.addresses, return_inverse=True)
    digests = np.empty((2, len(images)), object)
    for span in in_parts(np.arange(len(images)), OUR_BATCH_PIXELS // rows.shape.area):
        patches = rows.read(images[span])
        digests[:, span] = np.array([*map(xxhash.xxh3_64_digest, patches)], object)
        if is_exportable:
            published = views.published(patches)
            digests[1, span] = np.array([*map(xxhash.xxh3_64_digest, published)], object)
    triplets = digests[:, places.reshape(-1, 3)].swapaxes(0, 1).reshape(-1, 3).tolist()
    joined = (ref + min(sides) + max(sides) for ref, *sides in triplets)
    keys = np.fromiter(map(xxhash.xxh3_64_intdigest, joined), np.uint64)
    return keys.reshape(-1, 2).view(np.int64)


def training_of(metrics: Iterable[Candidate], rows: Rows) -> TrainedOn:
    """The training rows of all trained metrics that these call, on their way to measure `rows`."""
    return sum((metric.trial(rows.shape).trained_on for metric in metrics), TrainedOn())


def was_trained_on(training: TrainedOn, rows: Rows) -> np.ndarray:
    """Mark the rows that are among `training`. Metrics are trained on triplets only."""
    seen = np.zeros(len(rows), bool)
    if rows.kind is not Kind.TWO_AFC:
        return seen
    for subset, part in rows.by_subset().items():
        here = rows.table["subset"] == rows.subsets.index(subset)
        if len(training.keys):
            seen[here] |= np.isin(triplet_keys(part), training.keys).any(axis=1)
        for header in training.version_1:
            if subset in header["data"]["training"]["subsets"]:
                seen[here] |= _in_version_1(header, part)
    return seen


def _in_version_1(header: Header, rows: Rows) -> np.ndarray:
    """Mark the rows of one subset that a metric file of format version 1 was trained on.

    Such a file has no hash of each row. It has one of its training rows' names and labels, so the
    split is drawn again and checked against that. Failing that, if its hash of the whole dataset
    matches, all rows of its training subsets count as seen.
    """
    data, subset = header["data"], subset_of(rows)
    index, subsets = read_index(rows.root / INDEX_FILE), data["training"]["subsets"]
    if set(subsets) <= index.subsets.keys():
        drawn = Rows(rows.root, index, subsets)
        if header["mode"] != "distilled" and read_labels(
            rows.root, header["labels"]["set"], subset
        ):
            drawn = drawn.with_labels(header["labels"]["set"]).labelled()
        if data["held_out"]["by"] != "subset":
            order = np.argsort(_hold_out_keys(drawn, data["held_out"]["by"] == "photo"))
            drawn = drawn.take(np.sort(order[data["held_out"]["rows"] :]))
        digest = hashlib.sha256(drawn.table["name"].tobytes() + drawn.table["label"].tobytes())
        if digest.hexdigest() == data["training"]["rows_sha256"]:
            return np.isin(rows.ids(), drawn.ids())
    is_that_dataset = index.fingerprint == data["fingerprint"]
    if not is_that_dataset:
        note(
            f"warning: a metric was trained on a subset named {subset}, and its file (format "
            "version 1) cannot tell whether these are the same rows. Train it again to be sure"
        )
    return np.full(len(rows), is_that_dataset)


def _hold_out_keys(rows: Rows, by_photo: bool) -> Sequence[str]:
    """Version 1 held out the rows with the lowest of these hashes."""
    references = (patch for span in rows.spans() for patch in rows.pixels(span)["ref"])
    return [
        (by_photo and origin.get("photo_sha256")) or hashlib.sha256(reference).hexdigest()
        for origin, reference in zip(rows.each_provenance(), references, strict=True)
    ]
