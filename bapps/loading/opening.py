"""Opening whatever a user names as a dataset."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path
from bapps._support.own_folders import is_store
from bapps._support.ranges import ValueRange
from bapps.store.folder import Store
from bapps.store.subsets import Patterns

if TYPE_CHECKING:
    from bapps.store.rows import Rows


class HasRows(Protocol):
    """What `bapps.load` returns. It is described, not imported, since its class needs torch."""

    rows: "Rows"


DatasetLike = AnyPath | HasRows
"""A dataset's folder, anything that `bapps import` reads, or what `build` or `load` returned."""
Datasets = DatasetLike | Sequence[DatasetLike]


def each_source(source: Datasets) -> list[DatasetLike]:
    """Take one dataset, or a list of them."""
    if isinstance(source, str) or not isinstance(source, Sequence):
        return [source]
    if not source:
        raise BappsError("give at least one dataset")
    return list(source)


def open_store(source: DatasetLike, only: Patterns = "*") -> Store:
    """Open a dataset, or a selection of its rows.

    A source in another format is imported into the cache first, once. Then `only` says which of
    its subsets are needed.
    """
    if isinstance(source, Store):
        return source
    if not isinstance(source, str | os.PathLike):
        return Store.of(_rows_of(source))
    path = as_path(source)
    if is_store(path) or not (path.exists() or str(source).startswith("hf://")):
        return Store(source)
    from bapps.formats.importing import cached_import

    return Store(cached_import(source, only))


def range_for(source: DatasetLike, given: ValueRange | None) -> ValueRange | None:
    """The value range that was given, or else the one that the dataset was loaded with."""
    return given or getattr(source, "value_range", None)


def _rows_of(source: HasRows) -> "Rows":
    from bapps.store.rows import Rows

    if not isinstance(getattr(source, "rows", None), Rows):
        raise BappsError(
            "a dataset is a path, or what bapps.build or bapps.load returned, "
            f"not {type(source).__name__}"
        )
    if not len(source.rows):
        raise BappsError("the selection has no rows")
    return source.rows
