"""What a metric must not be scored on: rows that it was trained on, and labels that it made.

Both are recognised by content, so that no new file name and no copy of a dataset gets past.
"""

import functools
import gc
import hashlib
import inspect
from collections.abc import Iterable, Sequence

import numpy as np
import xxhash
from torch import nn

from bapps._support.console import note
from bapps._support.own_folders import INDEX_FILE
from bapps.evaluation.candidates import Candidate, name_of
from bapps.evaluation.conventions import Function
from bapps.evaluation.distances import subset_of, view_of
from bapps.metrics import FeatureDistance
from bapps.metrics.trained_on import Header, TrainedOn
from bapps.store import views
from bapps.store.index import read_index
from bapps.store.labels import MODEL_PREFIX, read_labels
from bapps.store.rows import Rows

_DEEPEST_WRAPPING = 4


def made_labels(metric: Candidate, rows: Rows) -> bool:
    """Tell whether the labels of these rows of one subset came from this metric."""
    if not rows.label_set.startswith(MODEL_PREFIX):
        return False
    if any(rows.label_set.endswith(f":{name}") for name in (metric.name, name_of(metric.function))):
        return True
    labels = read_labels(rows.root, rows.label_set, subset_of(rows))
    return bool(labels and metric.fingerprint and metric.fingerprint in labels.source)


def triplet_keys(rows: Rows) -> np.ndarray:
    """Hash each triplet of one subset twice: as stored, and in the published view. N×2 `int64`.

    An export in the official layout comes back in that view. Swapping the sides changes nothing.
    """
    keys, is_native = np.empty((len(rows), 2), np.uint64), view_of(rows) == views.NATIVE
    for span in rows.spans():
        columns = rows.pixels(span).values()
        keys[span] = _hashes(columns)[:, None]
        if is_native:
            keys[span, 1] = _hashes(map(views.published, columns))
    return keys.view(np.int64)


def _hashes(columns: Iterable[np.ndarray]) -> np.ndarray:
    digests = (map(xxhash.xxh3_64_digest, patches) for patches in columns)
    joined = (ref + min(sides) + max(sides) for ref, *sides in zip(*digests, strict=True))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, joined), np.uint64)


def trained_on(*functions: Function) -> TrainedOn:
    """What these metrics were trained on, and any that they wrap."""
    parts: dict[int, object] = {id(function): function for function in functions}
    for _ in range(_DEEPEST_WRAPPING):
        parts |= {id(inner): inner for outer in parts.values() for inner in _held_by(outer)}
    modules = (part for p in parts.values() if isinstance(p, nn.Module) for part in p.modules())
    found = dict.fromkeys(part.trained_on for part in modules if isinstance(part, FeatureDistance))
    return sum(found, TrainedOn())


def _held_by(outer: object) -> Iterable[object]:
    """What a function names, what a method is bound to, or a callable object's attributes."""
    if isinstance(outer, functools.partial):
        return outer.func, *outer.args, *outer.keywords.values()
    if inspect.ismethod(outer):
        return outer.__self__, outer.__func__
    if inspect.isfunction(outer):
        named = [outer.__globals__.get(name) for name in outer.__code__.co_names]
        enclosed = (value for cell in outer.__closure__ or () for value in gc.get_referents(cell))
        defaults = *(outer.__defaults__ or ()), *(outer.__kwdefaults__ or {}).values()
        return *named, *enclosed, *defaults
    if isinstance(outer, dict | list | tuple):
        return filter(callable, outer.values() if isinstance(outer, dict) else outer)
    if callable(outer) and not inspect.isclass(outer):
        return getattr(outer, "__dict__", {}).values()
    return ()


def was_trained_on(training: TrainedOn, rows: Rows) -> np.ndarray:
    """Mark the rows of one subset that are among `training`."""
    seen = np.zeros(len(rows), bool)
    if not rows.kind.has_reference:
        return seen
    if len(training.keys):
        seen |= np.isin(triplet_keys(rows), training.keys).any(axis=1)
    for header in training.version_1:
        if subset_of(rows) in header["data"]["training"]["subsets"]:
            seen |= _in_version_1(header, rows)
    return seen


def _in_version_1(header: Header, rows: Rows) -> np.ndarray:
    """Such a file holds no keys: only a hash of its dataset, and one of its rows' names and labels.

    So its training rows are drawn again, and checked against the second hash. Failing that, the
    first tells that this is the dataset, and all rows of the training subsets count as seen.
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
