"""Tracing a tensor back to the stored row that it was loaded from.

`bapps.write` needs that to keep a row's provenance, and to keep a model's labels from passing for
people's. Programs rearrange a row's dict freely, so the trace goes by the tensors' memory.
"""

import functools
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bapps.store.rows import Rows


class ServedRow(NamedTuple):
    rows: Rows
    position: int

    @property
    def subset(self) -> str:
        return self.rows.subsets[self.rows.table["subset"][self.position]]


_batches: dict[int, tuple[Rows, np.ndarray, int, weakref.ref]] = {}
"""By an array's address: its rows, their positions, its bytes a row, and the weak reference that
removes this entry when the array goes."""
model_label_sets: dict[str, str] = {}
"""By subset: the model's labels that this process has loaded it with. A copy of a tensor has no
trace, but its row's id still names the subset."""


def remember(arrays: Iterable[np.ndarray], rows: Rows, positions: np.ndarray) -> None:
    """Note that these arrays, of which tensors will be made, have an entry for each position."""
    positions = positions.copy()  # They may be the user's own array.
    for array in arrays if len(positions) else ():
        address = array.ctypes.data
        forgetting = weakref.ref(array, functools.partial(_batches.pop, address))
        _batches[address] = rows, positions, array.nbytes // len(positions), forgetting


def trace(value: Any) -> ServedRow | None:
    """The row whose loaded patch or label this tensor is a view of, if there is one."""
    address = value.untyped_storage().data_ptr() if hasattr(value, "untyped_storage") else None
    if address not in _batches:
        return None
    rows, positions, row_bytes, _ = _batches[address]
    return ServedRow(rows, int(positions[(value.data_ptr() - address) // row_bytes]))
