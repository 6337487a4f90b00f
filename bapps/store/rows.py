"""Reading rows by position, in NumPy."""

import copy
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from bapps._support.errors import BappsError, unknown
from bapps.store import integrity
from bapps.store.index import Index
from bapps.store.labels import HUMAN, label_sets, read_labels
from bapps.store.shards import Layout, mapped, read_layout, read_provenance
from bapps.store.subsets import LABEL_COLUMN, PIXEL_COLUMNS, kind_of

Positions = Sequence[int] | np.ndarray


class Rows:
    """The rows of one or more subsets, ordered by subset and then by name.

    A row's id is `<subset>/<name>`. No file stays open here, so workers can take a copy.
    """

    def __init__(self, root: Path, index: Index, subsets: list[str], labels: str | None) -> None:
        self.root, self.index, self.subsets = root, index, subsets
        self.kind = _common(subsets, [kind_of(s) for s in subsets], "kinds")
        self.size = _common(subsets, [index.subsets[s].size for s in subsets], "patch sizes")
        self.columns = PIXEL_COLUMNS[self.kind]
        self.label_column = LABEL_COLUMN[self.kind]
        self.label_set = labels or HUMAN
        present = {name for subset in subsets for name in label_sets(root, subset)}
        if labels and labels not in present:
            where = ", ".join(subsets)
            raise BappsError(
                unknown("label set", labels, present) if present else f"{where}: no labels yet"
            )
        integrity.check(root, [shard for s in subsets for shard in index.subsets[s].shards])
        self._layouts: list[Layout] = []
        self.table = np.concatenate([self._read(number) for number in range(len(subsets))])
        """A record a row: `subset` (a position in `subsets`), `name`, `label` (or NaN), `votes`."""

    def __len__(self) -> int:
        return len(self.table)

    def take(self, positions: Positions) -> Self:
        """Some of these rows, by position or by mask."""
        part = copy.copy(self)
        part.table = self.table[positions]
        return part

    def labelled(self) -> Self:
        return self.take(np.flatnonzero(~np.isnan(self.table["label"])))

    def ids(self, positions: Positions) -> list[str]:
        records = self.table[["subset", "name"]][positions].tolist()
        return [f"{self.subsets[subset]}/{name.decode()}" for subset, name in records]

    def pixels(self, positions: Positions) -> dict[str, np.ndarray]:
        """A new N×H×W×3 array for each patch column. Nothing read stays with the process."""
        patches = self._empty(positions)
        for layout, rows, places in self._by_shard(positions):
            with layout.path.open("rb", buffering=0) as file:
                for column, offset in zip(patches, layout.offsets, strict=True):
                    for row, place in zip(rows.tolist(), places.tolist(), strict=True):
                        file.seek(offset + place * column[row].nbytes)
                        if file.readinto(column[row]) != column[row].nbytes:
                            raise BappsError(f"shard {layout.path} was cut short")
        return dict(zip(self.columns, patches, strict=True))

    def stacked(self, positions: Positions) -> np.ndarray:
        """A new columns×N×H×W×3 array, through memory maps: the quickest for epoch after epoch."""
        patches = self._empty(positions)
        for row, (shard, place) in enumerate(self.table[["shard", "position"]][positions].tolist()):
            for column, stored in enumerate(mapped(self._layouts[shard])):
                patches[column, row] = stored[place]
        return patches

    def provenance(self, positions: Positions) -> list[dict[str, Any]]:
        return [json.loads(text) for text in self.provenance_json(positions)]

    def provenance_json(self, positions: Positions) -> list[str]:
        texts = np.empty(len(positions), object)
        for layout, rows, places in self._by_shard(positions):
            texts[rows] = read_provenance(layout.path, places)
        return texts.tolist()

    def _empty(self, positions: Positions) -> np.ndarray:
        return np.empty((len(self.columns), len(positions), self.size, self.size, 3), np.uint8)

    def _by_shard(self, positions: Positions) -> Iterator[tuple[Layout, np.ndarray, np.ndarray]]:
        """Each shard, with its rows' places among `positions` and in the file."""
        records = self.table[positions]
        for shard in np.unique(records["shard"]):
            rows = np.flatnonzero(records["shard"] == shard)
            yield self._layouts[shard], rows, records["position"][rows]

    def _read(self, number: int) -> np.ndarray:
        subset = self.subsets[number]
        shards = self.index.subsets[subset].shards
        layouts, groups = zip(
            *(read_layout(self.root / shard.path, subset) for shard in shards), strict=True
        )
        names = np.concatenate(groups)
        numbers = [("subset", "i4"), ("shard", "i4"), ("position", "i4"), ("votes", "i4")]
        table = np.zeros(len(names), [*numbers, ("label", "f4"), ("name", names.dtype)])
        table["subset"], table["name"], table["label"] = number, names, np.nan
        table["shard"] = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        table["shard"] += len(self._layouts)
        table["position"] = np.concatenate([np.arange(len(group)) for group in groups])
        self._layouts += layouts
        if labels := read_labels(self.root, self.label_set, subset):
            _, ours, theirs = np.intersect1d(names, labels.names, return_indices=True)
            table["label"][ours], table["votes"][ours] = labels.values[theirs], labels.votes[theirs]
        # Shorter names first, so that 1000000 follows 999999.
        return table[np.lexsort((names, np.strings.str_len(names)))]


def _common(subsets: list[str], values: list[Any], what: str) -> Any:
    for subset, value in zip(subsets, values, strict=True):
        if value != values[0]:
            raise BappsError(
                f"{subsets[0]} and {subset} have different {what}, so they cannot be joined: "
                f"choose subsets, as in '{kind_of(subsets[0])}/*' or '{subsets[0]}'"
            )
    return values[0]
