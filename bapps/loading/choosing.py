"""From the ways in which users name rows to the rows' positions."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from bapps._support.errors import BappsError
from bapps.store.rows import Rows

WhichRows = Any
"""A position, an id, a slice, a mask, a list of positions or ids, or a table with ids."""

_positions_by_id: WeakKeyDictionary[Rows, dict[str, int]] = WeakKeyDictionary()


class NoSuchRow(BappsError, IndexError, KeyError):
    """A position or id that the dataset lacks. As an `IndexError`, it ends a loop over the rows."""

    __str__ = BappsError.__str__  # A `KeyError` would put the message in quotation marks.


def is_single(which: WhichRows) -> bool:
    """Whether this names one row, and not a batch of them."""
    return np.isscalar(which) or getattr(which, "ndim", None) == 0


def positions_of(rows: Rows, which: WhichRows) -> np.ndarray:
    """The positions of the chosen rows, in the order given."""
    if isinstance(which, slice):
        return np.arange(len(rows))[which]
    values = np.atleast_1d(_as_array(which))
    if values.ndim > 1:
        raise BappsError(f"rows are chosen by a flat list, not by one of shape {values.shape}")
    if not len(values):
        return np.empty(0, np.intp)
    if values.dtype.kind in "UOT":
        return _find(rows, values.tolist())
    if values.dtype.kind == "b":
        if len(values) != len(rows):
            raise NoSuchRow(f"the mask has {len(values):,} values, for {len(rows):,} rows")
        return np.flatnonzero(values)
    if values.dtype.kind not in "iu":
        raise BappsError(f"rows are chosen by whole numbers, ids or a mask, not by {values.dtype}")
    if len(outside := values[(values >= len(rows)) | (values < -len(rows))]):
        raise NoSuchRow(f"there is no row {outside[0]} among {len(rows):,}")
    return values.astype(np.intp, copy=False)


def _as_array(which: WhichRows) -> np.ndarray:
    if hasattr(which, "columns"):  # Lines of the table that `to_pandas` gave.
        return which["id"].to_numpy(str)
    if hasattr(which, "sort_index") and which.dtype.kind == "b":
        # A pandas mask goes by its index, so that sorting the table does not change its meaning.
        return which.sort_index().to_numpy(bool, na_value=False)
    if hasattr(which, "cpu"):
        return which.cpu().numpy()
    return np.asarray(sorted(which) if isinstance(which, set | frozenset) else which)


def _find(rows: Rows, ids: list[str]) -> np.ndarray:
    if rows not in _positions_by_id:
        _positions_by_id[rows] = {row_id: at for at, row_id in enumerate(rows.ids())}
    try:
        return np.array([_positions_by_id[rows][row_id] for row_id in ids], np.intp)
    except KeyError as error:
        like = f": ids look like {rows.ids([0])[0]!r}" if len(rows) else ""
        raise NoSuchRow(f"there is no row {error.args[0]!r}{like}") from None
