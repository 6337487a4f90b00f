"""What this process has loaded, so that `bapps.write` can tell where its rows come from.

Programs rearrange a row's dict freely, so a loaded tensor is traced by its memory. A copy has no
such trace, but its id still says which subset it came from.
"""

import functools
import weakref
from typing import Any, NamedTuple

import numpy as np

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
    _last_label_sets.update(dict.fromkeys(rows.subsets, rows.label_set))


def last_label_set(row_id: str) -> str | None:
    """The label set with which this process last loaded the subset of a row's id, if it did."""
    return _last_label_sets.get("/".join(row_id.split("/")[:3]))
