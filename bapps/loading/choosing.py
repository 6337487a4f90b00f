"""Choosing rows: the table that describes them, and the ways in which users name them."""

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from bapps._support.errors import BappsError
from bapps._support.files import short_hash
from bapps.store.labels import origin_of
from bapps.store.provenance import severity_of, steps_of
from bapps.store.rows import Rows
from bapps.store.subsets import SIDES

if TYPE_CHECKING:
    import pandas

WhichRows = Any
"""A position, an id, a slice, a mask, a list of positions or ids, or a table with ids."""

_TEXTS = ["photo", *(f"{side}_operators" for side in SIDES)]
_SEVERITIES = [f"{side}_severity" for side in SIDES]
_COLUMNS = {"id", "subset", "scene", "label", "votes", "label_origin", *_TEXTS, *_SEVERITIES}
_ROWS_OF_TABLE = "bapps_rows"
"""The key in a table's `attrs` that says whose positions its index holds. pandas hands it on to the
masks that are made of the table."""

_positions_by_id: WeakKeyDictionary[Rows, dict[str, int]] = WeakKeyDictionary()


class NoSuchRow(BappsError, IndexError, KeyError):
    """A position or id that the dataset lacks. As an `IndexError`, it ends a loop over the rows."""

    __str__ = BappsError.__str__  # A `KeyError` would put the message in quotation marks.


def to_pandas(rows: Rows) -> "pandas.DataFrame":
    """A line for each row: see `Dataset.to_pandas`."""
    import pandas as pd

    from bapps.store.scenes import scenes_of

    described = pd.DataFrame(map(_describe, rows.each_provenance()), columns=_TEXTS + _SEVERITIES)
    labels = rows.table["label"].astype(float)
    table = pd.DataFrame(
        {
            "id": rows.ids(),
            "subset": np.array(rows.subsets)[rows.table["subset"]],
            "photo": described.pop("photo"),
            "scene": [f"{scene:016x}" for scene in scenes_of(rows).tolist()],
            "label": labels,
            "votes": rows.table["votes"],
            "label_origin": np.where(np.isnan(labels), "", origin_of(rows.label_set)),
        }
    ).join(described.astype(dict.fromkeys(_SEVERITIES, float)).sort_index(axis=1))
    # Not a RangeIndex: finding one later then shows that the lines were numbered anew.
    table.index = pd.Index(np.arange(len(rows)))
    table.attrs[_ROWS_OF_TABLE] = _hash_of_ids(rows)
    return table


def _describe(provenance: dict[str, Any]) -> list[Any]:
    sides = [steps_of(provenance, side) for side in SIDES]
    operators = [" > ".join(step.op for step in steps) for steps in sides]
    return [provenance.get("photo", ""), *operators, *map(severity_of, sides)]


def is_single(which: WhichRows) -> bool:
    """Whether this names one row, and not a batch of them."""
    return np.isscalar(which) or getattr(which, "ndim", None) == 0


def positions_of(rows: Rows, which: WhichRows, *, may_be_mask: bool = True) -> np.ndarray:
    """The positions of the chosen rows, in the order given.

    `may_be_mask` is False for numbers that come from a sampler, and so are surely positions.
    """
    if isinstance(which, slice):
        return np.arange(len(rows))[which]
    values = np.atleast_1d(_as_array(rows, which))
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
    if may_be_mask and _could_be_mask(values, len(rows)):
        raise BappsError(
            "a 0 or 1 for each row could be a mask, or the positions of the first two rows: "
            "give a mask as booleans, as in `mask == 1`, or give the rows' ids"
        )
    if len(outside := values[(values >= len(rows)) | (values < -len(rows))]):
        raise NoSuchRow(f"there is no row {outside[0]} among {len(rows):,}")
    return values.astype(np.intp, copy=False)


def _could_be_mask(numbers: np.ndarray, rows: int) -> bool:
    is_binary = len(numbers) == rows and np.isin(numbers, (0, 1)).all()
    return bool(is_binary and len(np.unique(numbers)) < rows)  # [1, 0] only reorders two rows.


def _as_array(rows: Rows, which: WhichRows) -> np.ndarray:
    if hasattr(which, "columns"):  # Lines of the table that `to_pandas` gave.
        if set(map(str, getattr(which, "dtypes", ()))) == {"bool"}:
            raise BappsError("a mask is one column of booleans, not a table of them")
        ids = list(which["id"]) if "id" in which.columns else _ids_in(getattr(which, "index", None))
        if ids is None:
            raise BappsError("the table has no `id`, as a column or as its index, to name its rows")
        return np.array(ids, str)
    if hasattr(which, "convert_dtypes") and which.convert_dtypes().dtype.kind == "b":
        return _aligned(rows, which)
    if hasattr(which, "cpu"):
        return which.cpu().numpy()
    return np.asarray(sorted(which) if isinstance(which, set | frozenset) else which)


def _aligned(rows: Rows, mask: "pandas.Series") -> np.ndarray:
    """A pandas mask in the rows' order. It goes by its index, so sorting does not change it."""
    import pandas as pd

    marked, index = mask.convert_dtypes().to_numpy(bool, na_value=False), mask.index
    if (ids := _ids_in(index)) is not None:
        chosen = np.array(ids, str)[marked]
        _find(rows, chosen.tolist())  # It refuses an id that the dataset lacks.
        return np.isin(rows.ids(), chosen)
    holds_positions = index.dtype.kind in "iu" and index.name is None
    if described := mask.attrs.get(_ROWS_OF_TABLE):
        holds_positions &= described == _hash_of_ids(rows)
    if described or mask.name in _COLUMNS:  # A merge drops `attrs`, and numbers the lines anew.
        holds_positions &= not isinstance(index, pd.RangeIndex)
    if holds_positions and np.array_equal(np.sort(index), np.arange(len(rows))):
        return marked[np.argsort(index.to_numpy())]
    raise BappsError(
        f"the index of this mask of {len(mask):,} values no longer says which of the {len(rows):,} "
        "rows each is of: give the marked lines, `table[mask]`, or, if the mask is in the rows' "
        "order, `mask.to_numpy()`"
    )


def _hash_of_ids(rows: Rows) -> str:
    return short_hash("\n".join(rows.ids()), 16)


def _ids_in(index: "pandas.Index | None") -> list[str] | None:
    """The row ids that a pandas index holds, if it does."""
    if index is None:
        return None
    if "id" in index.names:
        return list(index.get_level_values("id"))
    are_ids = index.names == [None] and index.inferred_type == "string"
    return list(index) if are_ids else None


def _find(rows: Rows, ids: list[str]) -> np.ndarray:
    if rows not in _positions_by_id:
        _positions_by_id[rows] = {row_id: at for at, row_id in enumerate(rows.ids())}
    try:
        return np.array([_positions_by_id[rows][row_id] for row_id in ids], np.intp)
    except KeyError as error:
        like = f": ids look like {rows.ids([0])[0]!r}" if len(rows) else ""
        raise NoSuchRow(f"there is no row {error.args[0]!r}{like}") from None
