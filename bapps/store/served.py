"""What this process has loaded, so that `bapps.write` can tell where its rows come from.

Programs rearrange a row's dict freely, so a loaded tensor is traced by its memory. A copy has no
such trace. `ModelLabels` keeps a model's label on a copied row from passing for people's.
"""

import functools
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from bapps.store.labels import is_by_model, read_labels
from bapps.store.rows import Rows


class ServedRow(NamedTuple):
    rows: Rows
    position: int

    @property
    def subset(self) -> str:
        return self.rows.subsets[self.rows.table["subset"][self.position]]


_tensors: dict[int, tuple[Rows, list[int], int, weakref.ref]] = {}
"""By a tensor's address: its rows, their positions, its bytes, and the weak reference that removes
this entry when its memory is freed."""
_model_label_files: set[tuple[Path, str, str]] = set()
"""The dataset's folder, the label set and the subset of each that was loaded."""


def remember_tensor(address: int, array: np.ndarray, rows: Rows, positions: list[int]) -> None:
    """Note that the tensor made of this array holds a patch or a label for each position."""
    if positions:
        forgetting = weakref.ref(array, functools.partial(_tensors.pop, address))
        _tensors[address] = rows, positions, array.nbytes, forgetting


def trace(value: Any) -> ServedRow | None:
    """The row whose loaded patch or label this tensor is a view of, if there is one."""
    address = value.untyped_storage().data_ptr() if hasattr(value, "untyped_storage") else None
    if address not in _tensors:
        return None
    rows, positions, size, _ = _tensors[address]
    return ServedRow(rows, positions[(value.data_ptr() - address) * len(positions) // size])


def remember_labels(rows: Rows) -> None:
    if is_by_model(rows.label_set):
        _model_label_files.update((rows.root, rows.label_set, subset) for subset in rows.subsets)


class ModelLabels:
    """The models' labels that this process has loaded, to recognise copies of them."""

    def __init__(self) -> None:
        self._files_read: set[tuple[Path, str, str]] = set()
        self._label_sets: dict[object, str] = {}
        """By each sign that gives a copy away."""

    def behind(self, row_id: str, patches: list[np.ndarray], label: float) -> str | None:
        """The model's label set that a row's label may come from."""
        if not _model_label_files:
            return None
        for file in (
            _model_label_files - self._files_read
        ):  # Rows may be loaded as they are written.
            self._label_sets |= dict.fromkeys(_signs_of(*file), file[1])
            self._files_read.add(file)
        pixels, label = xxhash.xxh3_64_hexdigest(np.stack(patches)), float(np.float32(label))
        signs = (pixels, label), label, "/".join(row_id.split("/")[:3])
        return next(filter(None, map(self._label_sets.get, signs)), None)


def _signs_of(root: Path, label_set: str, subset: str) -> Iterator[object]:
    """The subset in a row's id; the same label on the same pixels; or a label's very digits."""
    yield subset
    if labels := read_labels(root, label_set, subset):
        if labels.pixels is not None:
            yield from zip(labels.pixels.tolist(), labels.values.tolist(), strict=True)
        # Round values prove nothing, since people's votes give them too.
        yield from labels.values[labels.values != labels.values.round(3)].tolist()
