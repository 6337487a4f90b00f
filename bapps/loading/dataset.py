"""`bapps.load`, and the torch `Dataset` that it returns."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.utils.data
from PIL import Image

from bapps._support.errors import BappsError
from bapps._support.ranges import ValueRange, check_range
from bapps.loading.choosing import WhichRows, is_single, positions_of, to_pandas
from bapps.loading.examples import examples
from bapps.loading.layout import channels_first
from bapps.loading.opening import DatasetLike, open_store, range_for
from bapps.loading.sheet import Picks, as_html, sheet_of_rows
from bapps.store import served
from bapps.store.labels import origin_of
from bapps.store.rows import Rows
from bapps.store.subsets import Patterns

if TYPE_CHECKING:
    import datasets
    import pandas

Batch = dict[str, Any]

MOST_ROWS_SHOWN = 1000
_OF_WORKERS = {"num_workers", "persistent_workers", "prefetch_factor", "timeout"}


def load(
    source: DatasetLike,
    subset: Patterns = "*",
    *,
    labels: str | None = None,
    value_range: ValueRange | None = None,
) -> "Dataset":
    """Open subsets of a dataset as a torch `Dataset`.

    Args:
        source: A dataset's folder, an official BAPPS folder, an export, `hf://datasets/user/name`,
            or what `build` or `load` returned.
        subset: A name such as `2afc/val/cnn`, a parent such as `2afc/val`, a glob, or a list.
        labels: The label set to serve. By default people's, where there are any.
        value_range: Gives float tensors in this range instead of `uint8` ones.

    Returns:
        The rows of those subsets, ordered by subset and then by name.

    Example:
        >>> bapps.load("data", "2afc/val/*", value_range=(-1, 1))[0]["ref"].shape
        torch.Size([3, 64, 64])
    """
    return Dataset(open_store(source, subset).rows(subset, labels), range_for(source, value_range))


class Dataset(torch.utils.data.Dataset[Batch]):
    """2AFC triplets (`id`, `ref`, `p0`, `p1`, `judge`) or JND pairs (`id`, `p0`, `p1`, `same`).

    Patches are 3×H×W. A row has its label only if it was judged. In batches of a partly judged
    dataset the other rows have NaN; `labelled()` leaves them out.

    Example:
        >>> ds = bapps.load("data", "2afc/val/*")
        >>> ds["2afc/val/mix/000003"]["id"]
        '2afc/val/mix/000003'
        >>> ds[[2, 0]]["p0"].shape
        torch.Size([2, 3, 64, 64])
    """

    def __init__(
        self, rows: Rows, value_range: ValueRange | None = None, picks: Picks | None = None
    ) -> None:
        check_range(value_range)
        self.rows = rows
        self.value_range = value_range
        self.picks = picks
        """A metric's choices, which `show` marks."""
        served.remember_labels(rows)
        self._has_labels = not np.isnan(rows.table["label"]).all()

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        rows = self.rows
        subsets = ", ".join(rows.by_subset() or rows.subsets)
        labels = "unlabelled"
        if self._has_labels:
            labels = f"{len(rows.labelled()):,} with {origin_of(rows.label_set)} labels"
        values = "uint8" if self.value_range is None else f"floats in {self.value_range}"
        return f"Dataset({len(self):,} rows of {subsets}; {rows.shape}, {values}; {labels})"

    def _repr_html_(self) -> str:
        return as_html(repr(self), self.show(4) if len(self) else None)

    def __getitem__(self, index: WhichRows) -> Batch:
        """One row, by position or id; or a batch, by slice, mask, positions or ids."""
        if not is_single(index):
            return self.batch(index)
        positions = positions_of(self.rows, index, may_be_mask=False)
        arrays = {key: array[0, ...] for key, array in self._arrays(positions).items()}
        if self._has_labels and math.isnan(arrays[self.rows.kind.label]):
            del arrays[self.rows.kind.label]
        return {"id": self.rows.ids(positions)[0], **self._tensors(arrays, positions)}

    def __getitems__(self, indices: Sequence[Any]) -> list[Batch]:
        batch = self._read(positions_of(self.rows, indices, may_be_mask=False))
        return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]

    def batch(self, which: WhichRows) -> Batch:
        """The chosen rows, in that order, stacked."""
        return self._read(positions_of(self.rows, which))

    def _read(self, positions: np.ndarray) -> Batch:
        return {"id": self.rows.ids(positions), **self._tensors(self._arrays(positions), positions)}

    def _arrays(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        patches = channels_first(self.rows.stacked(positions), self.value_range)
        arrays = {column: patches[number] for number, column in enumerate(self.rows.columns)}
        if self._has_labels:
            arrays[self.rows.kind.label] = self.rows.table["label"][positions]
        return arrays

    def _tensors(self, arrays: dict[str, np.ndarray], positions: np.ndarray) -> Batch:
        tensors, listed = {}, positions.tolist()
        for key, array in arrays.items():
            tensors[key] = torch.from_numpy(array)
            served.remember_tensor(tensors[key].data_ptr(), array, self.rows, listed)
        return tensors

    def select(self, which: WhichRows) -> "Dataset":
        """Choose rows. They keep their ids, recipes and labels, and no pixels are copied.

        Args:
            which: A mask with a value for each row, positions, ids, a slice, or some lines of the
                table that `to_pandas` gives.

        Returns:
            A `Dataset` of those rows in that order, which `evaluate`, `train` and `export` take.

        Example:
            >>> ds = bapps.load("data", "2afc/val/*")
            >>> len(ds.select(ds.to_pandas().nlargest(3, "p0_severity")))
            3
        """
        return Dataset(self.rows.take(positions_of(self.rows, which)), self.value_range, self.picks)

    def labelled(self) -> "Dataset":
        """Leave out the rows that have no label.

        Returns:
            A `Dataset` of the others.

        Example:
            >>> len(bapps.load("data", "2afc/val/*", labels="model:ssim").labelled())
            24
        """
        return Dataset(self.rows.labelled(), self.value_range, self.picks)

    def loader(
        self, batch_size: int = 50, shuffle: bool = False, **options: Any
    ) -> torch.utils.data.DataLoader:
        """Make a `DataLoader` that reads whole batches, which is quicker than row by row.

        Args:
            batch_size: Rows in a batch.
            shuffle: Whether each epoch has a new random order.
            options: Any other options of `DataLoader`. `num_workers` alone starts no processes,
                since passing a batch between them costs more than reading it. A `collate_fn` gets
                a list of rows, as it does from any `DataLoader`.

        Returns:
            The `DataLoader`. Its batches are dicts, as those of `ds[10:20]` are.

        Example:
            >>> next(iter(bapps.load("data", "2afc/val/*").loader(batch_size=8)))["p1"].shape
            torch.Size([8, 3, 64, 64])
        """
        if options.get("batch_sampler") is None:
            options["batch_size"] = batch_size
        if options.get("collate_fn"):
            return torch.utils.data.DataLoader(self, shuffle=shuffle, **options)
        if not (options.get("worker_init_fn") or options.get("multiprocessing_context")):
            options = {name: value for name, value in options.items() if name not in _OF_WORKERS}
        options["collate_fn"] = _as_it_is
        return torch.utils.data.DataLoader(_Batches(self), shuffle=shuffle, **options)

    def provenance(self, index: int | str) -> dict[str, Any]:
        """Tell where a row came from.

        Args:
            index: The row's position or id.

        Returns:
            Its photo, its box in that photo, and the recipe of each side: see docs/format.md.

        Example:
            >>> len(bapps.load("data", "2afc/val/*").provenance(0)["box"])
            4
        """
        return self.rows.provenance(positions_of(self.rows, index))[0]

    def show(self, count: int = 24) -> Image.Image:
        """Draw the first rows as a contact sheet, with each row's id, label and recipes.

        Args:
            count: How many rows to draw, up to 1,000.

        Returns:
            A Pillow image. A notebook displays it; elsewhere, call its `save` or `show`.

        Example:
            >>> bapps.load("data", "2afc/val/*").show(6).save("six.png")
        """
        if not 1 <= count <= MOST_ROWS_SHOWN:
            raise BappsError(f"a sheet shows from 1 to {MOST_ROWS_SHOWN:,} rows, not {count:,}")
        shown = examples(self.rows, np.arange(min(count, len(self))))
        return sheet_of_rows(
            shown, self.rows.kind.label, origin_of(self.rows.label_set), self.picks
        )

    def to_pandas(self) -> "pandas.DataFrame":
        """Describe the rows in a table, without their pixels.

        Returns:
            A line for each row, in order: `id`, `subset`, `photo`, `scene`, `label`, `votes`,
            `label_origin`, and for each side its `p0_operators` and `p0_severity`. The operators
            of a chain are joined by ` > `, and its severity is that of its strongest step.

        Example:
            >>> bapps.load("data", "2afc/val/*").to_pandas().id[0]
            '2afc/val/mix/000000'
        """
        return to_pandas(self.rows)

    def to_hf(self) -> "datasets.Dataset":
        """Convert the rows for the Hugging Face `datasets` library.

        Returns:
            A `datasets.Dataset` with `Image` columns, labels and provenance, kept in the cache.

        Example:
            >>> bapps.load("data", "2afc/val/*").to_hf()[0]["ref"].size
            (64, 64)
        """
        from bapps.formats.hf import to_hf

        return to_hf(self.rows)


class _Batches(torch.utils.data.Dataset[Batch]):
    """Gives a `DataLoader` whole batches, which saves taking them apart and stacking them again."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: WhichRows) -> Batch:
        return self._dataset[index]

    def __getitems__(self, indices: Sequence[Any]) -> Batch:
        return self._dataset._read(positions_of(self._dataset.rows, indices, may_be_mask=False))


def _as_it_is(batch: Any) -> Any:
    return batch
