"""The torch `Dataset` that `bapps.load` returns."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from bapps._support.errors import BappsError
from bapps.loading.layout import channels_first
from bapps.store.rows import Positions, Rows

if TYPE_CHECKING:
    import datasets

Row = dict[str, Any]


class Patches(Dataset[Row]):
    """2AFC triplets (`id`, `ref`, `p0`, `p1`, `judge`) or JND pairs (`id`, `p0`, `p1`, `same`).

    Patches are 3×H×W. A row has its label only if it was judged. In batches of a partly judged
    dataset the other rows have NaN; `labelled()` leaves them out.
    """

    def __init__(self, rows: Rows, value_range: tuple[float, float] | None = None) -> None:
        if value_range is not None and not value_range[0] < value_range[1]:
            raise BappsError(f"value_range must be (low, high), as in (-1, 1), not {value_range}")
        self.rows = rows
        self.value_range = value_range
        self._has_labels = not np.isnan(rows.table["label"]).all()

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"Patches({len(self)} rows of {', '.join(self.rows.subsets)})"

    def __getitem__(self, index: int | slice | Positions | torch.Tensor) -> Row:
        """One row; or, for a slice or a list of positions, a batch."""
        if isinstance(index, slice):
            return self.batch(range(len(self))[index])
        if np.ndim(index):
            return self.batch(np.asarray(index))
        row = self.__getitems__([operator.index(index)])[0]  # type: ignore[arg-type]
        if self._has_labels and row[self.rows.label_column].isnan():
            del row[self.rows.label_column]
        return row

    def __getitems__(self, indices: Sequence[int]) -> list[Row]:
        batch = self.batch(indices)
        return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]

    def batch(self, indices: Positions) -> Row:
        """The rows at these positions, in this order, stacked."""
        positions = np.asarray(indices, np.intp)
        batch: Row = {"id": self.rows.ids(positions)}
        patches = channels_first(self.rows.stacked(positions), self.value_range)
        batch.update(zip(self.rows.columns, map(torch.from_numpy, patches), strict=True))
        if self._has_labels:
            batch[self.rows.label_column] = torch.from_numpy(self.rows.table["label"][positions])
        return batch

    def loader(self, batch_size: int = 50, shuffle: bool = False, **options: Any) -> DataLoader:
        """A `DataLoader` that reads whole batches. It takes that class's other options too."""
        return DataLoader(_Batches(self), batch_size, shuffle, collate_fn=_as_it_is, **options)

    def labelled(self) -> "Patches":
        """Only the rows that have a label."""
        return Patches(self.rows.labelled(), self.value_range)

    def provenance(self, index: int) -> dict[str, Any]:
        """Where a row came from: its photo, its box in that photo, and each side's recipe."""
        return self.rows.provenance([index])[0]

    def to_hf(self) -> "datasets.Dataset":
        """The rows as a `datasets.Dataset` with `Image` columns."""
        from bapps.formats.hf import to_hf

        return to_hf(self.rows)


class _Batches(Dataset[Row]):
    """Hands the loader stacked batches, which saves taking them apart and stacking them again."""

    def __init__(self, patches: Patches) -> None:
        self.patches = patches

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, index: int) -> Row:
        return self.patches[index]

    def __getitems__(self, indices: Sequence[int]) -> Row:
        return self.patches.batch(indices)


def _as_it_is(batch: Any) -> Any:
    return batch
