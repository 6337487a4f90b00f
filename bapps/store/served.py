"""What this process has loaded, so that `bapps.write` can tell where its rows come from.

Programs rearrange a row's dict freely, so a loaded tensor is traced by its memory. A copy has no
such trace. `ModelLabels` keeps a model's label on a copied row from passing for people's.
"""

import functools
import weakref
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
_last_label_sets: dict[str, str] = {}
"""By subset: the labels that it was last loaded with."""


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
    for subset in rows.subsets:
        _last_label_sets[subset] = rows.label_set
        if is_by_model(rows.label_set):
            _model_label_files.add((rows.root, rows.label_set, subset))


class ModelLabels:
    """The models' labels that this process has loaded, to recognise copies of them."""

    def __init__(self) -> None:
        self._files_read: set[tuple[Path, str, str]] = set()
        self._label_sets: dict[float | tuple[str, float], str] = {}
        """By a label's value, with its row's hash or alone."""

    def behind(self, row_id: str, patches: list[np.ndarray], label: float) -> str | None:
        """The model's label set that a row's label may come from, by its value or the row's id."""
        if not _model_label_files:
            return None
        for file in _model_label_files - self._files_read:  # Loading can go on during a write.
            self._read(*file)
            self._files_read.add(file)
        pixels, label = xxhash.xxh3_64_hexdigest(np.stack(patches).data), float(np.float32(label))
        by_value = self._label_sets.get((pixels, label)) or self._label_sets.get(label)
        by_id = _last_label_sets.get("/".join(row_id.split("/")[:3]))
        return by_value or (by_id if is_by_model(by_id) else None)

    def _read(self, root: Path, label_set: str, subset: str) -> None:
        if labels := read_labels(root, label_set, subset):
            hashes = [] if labels.pixels is None else labels.pixels.tolist()
            on_their_pixels = zip(hashes, labels.values.tolist(), strict=False)
            # People's votes give round values too. Any other value gives a copy away by itself.
            unusual = labels.values[labels.values != labels.values.round(3)].tolist()
            self._label_sets |= dict.fromkeys([*on_their_pixels, *unusual], label_set)
