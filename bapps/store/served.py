"""Tracing a tensor back to the stored row that it was loaded from.

`bapps.write` needs that to keep a row's provenance, and to keep a model's labels from passing for
people's. Programs rearrange a row's dict freely, so the trace goes by the tensors' memory.
"""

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


_batches: dict[int, tuple[Rows, np.ndarray, int]] = {}
"""By the address of an array that still exists: its rows, their positions, and its bytes a row."""


def remember(arrays: Iterable[np.ndarray], rows: Rows, positions: np.ndarray) -> None:
    """Note that these arrays, of which tensors will be made, have an entry for each position."""
    positions = positions.copy()  # They may be the user's own array.
    for array in arrays if len(positions) else ():
        address = array.ctypes.data
        _batches[address] = rows, positions, array.nbytes // len(positions)
        weakref.finalize(array, _batches.pop, address, None)


def trace(value: Any) -> ServedRow | None:
    """The row whose loaded patch or label this tensor is a view of, if there is one."""
    address = value.untyped_storage().data_ptr() if hasattr(value, "untyped_storage") else None
    if address not in _batches:
        return None
    rows, positions, row_bytes = _batches[address]
    return ServedRow(rows, int(positions[(value.data_ptr() - address) // row_bytes]))
