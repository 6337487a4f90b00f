"""Reading rows by position, in NumPy."""

import copy
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from bapps._support.errors import BappsError, unknown
from bapps._support.parts import in_parts
from bapps.store import integrity
from bapps.store.index import DIGEST_MODULUS, Index
from bapps.store.labels import HUMAN, Labels, label_path, label_sets, read_labels
from bapps.store.shards import Layout, digest_of, mapped, read_layout, read_provenance
from bapps.store.subsets import kind_of

Positions = Sequence[int] | np.ndarray

_PIXELS_AT_ONCE = 128 * 64**2
_PROVENANCE_AT_ONCE = 20_000


class Rows:
    """The rows of one or more subsets, ordered by subset and then by name.

    A row's id is `<subset>/<name>`. No file stays open here, so workers can take a copy. If the
    dataset is replaced on disk, reading is an error: other pixels are never served under these ids.
    """

    def __init__(self, root: Path, index: Index, subsets: list[str]) -> None:
        self.root, self.index, self.subsets = root, index, subsets
        self.kind = _common(subsets, [kind_of(s) for s in subsets], "kinds")
        self.size = _common(subsets, [index.subsets[s].size for s in subsets], "patch sizes")
        self.shape = index.subsets[subsets[0]].shape
        self.columns = self.kind.columns
        self.label_set = HUMAN
        self._watch = integrity.Watch(root, [s for n in subsets for s in index.subsets[n].shards])
        self._layouts: list[Layout] = []
        self.table = np.concatenate([self._read(number) for number in range(len(subsets))])
        """An entry a row: `subset` (a position in `subsets`), `name`, `label` (or NaN), `votes`."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def named_label_set(self) -> str | None:
        """The label set, unless it is the default one, which a subset need not have."""
        return None if self.label_set == HUMAN else self.label_set

    def take(self, positions: Positions) -> Self:
        """Some of these rows, by position or by mask."""
        part = copy.copy(self)
        part.table = self.table[positions]
        return part

    def among(self, names: Mapping[str, np.ndarray]) -> Self:
        """The rows with these names, by subset. A subset that is not listed stays whole."""
        kept = np.ones(len(self), bool)
        for subset in names.keys() & set(self.subsets):
            ours = self._mask_of(subset)
            kept[ours] = np.isin(self.table["name"][ours], names[subset])
        return self.take(kept)

    def labelled(self) -> Self:
        return self.take(~np.isnan(self.table["label"]))

    def by_subset(self) -> dict[str, Self]:
        """These rows, divided among the subsets that have any of them."""
        parts = {subset: self.take(self._mask_of(subset)) for subset in self.subsets}
        return {subset: part for subset, part in parts.items() if len(part)}

    def distinct_names(self) -> np.ndarray:
        return np.unique(self.table["name"])

    def spans(self, pixels: int = _PIXELS_AT_ONCE) -> Iterator[np.ndarray]:
        """All positions in order, in runs whose patches of one column hold about `pixels`."""
        return in_parts(np.arange(len(self)), pixels // self.size**2)

    def ids(self, positions: Positions | slice = slice(None)) -> list[str]:
        records = self.table[["subset", "name"]][positions].tolist()
        return [f"{self.subsets[subset]}/{name.decode()}" for subset, name in records]

    def pixels(self, positions: Positions) -> dict[str, np.ndarray]:
        """A new N×H×W×3 array for each patch column. Nothing read stays with the process."""
        patches = np.empty((len(self.columns), len(positions), self.size, self.size, 3), np.uint8)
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
        places, length = self.table[["shard", "position"]][positions].tolist(), 3 * self.size**2
        shards = {shard: self._layouts[shard] for shard, _ in places}
        self._watch.check(shards)
        files = {shard: mapped(layout) for shard, layout in shards.items()}
        patches = [
            files[shard][(start := shards[shard].offsets[column] + place * length) : start + length]
            for column in range(len(self.columns))
            for shard, place in places
        ]
        shape = len(self.columns), len(places), self.size, self.size, 3
        return np.frombuffer(bytearray().join(patches), np.uint8).reshape(shape)

    def hashes(self, columns: Sequence[str] | None = None) -> np.ndarray:
        """Identify each row by its pixels, or by those of some columns, in 16 hex digits.

        This is XXH3-64 of the patches' bytes. It does not depend on a row's id or its dataset.
        """
        found = np.empty(len(self), "U16")
        in_file_order = np.lexsort((self.table["position"], self.table["shard"]))
        for span in self.spans():
            pixels = self.pixels(in_file_order[span])
            joined = np.concatenate([pixels[name] for name in columns or self.columns], axis=1)
            found[in_file_order[span]] = [xxhash.xxh3_64_hexdigest(row) for row in joined]
        return found

    def digest(self) -> str:
        """What a shard of these rows of one subset would add to the dataset's fingerprint."""
        (subset,) = self.subsets
        parts = ((self.table["name"][span], self.pixels(span).values()) for span in self.spans())
        total = sum(digest_of(subset, names, list(columns)) for names, columns in parts)
        return f"{total % DIGEST_MODULUS:032x}"

    def provenance(self, positions: Positions) -> list[dict[str, Any]]:
        return [json.loads(text) for text in self.provenance_json(positions)]

    def each_provenance(self) -> Iterator[dict[str, Any]]:
        """Every row's provenance in order, with only some thousands in memory at a time."""
        for span in self.spans(_PROVENANCE_AT_ONCE * self.size**2):
            yield from map(json.loads, self.provenance_json(span))

    def provenance_json(self, positions: Positions) -> list[str]:
        texts = np.empty(len(positions), object)
        for layout, rows, places in self._by_shard(positions):
            texts[rows] = read_provenance(layout.path, places)
        return texts.tolist()

    def with_labels(self, label_set: str | None) -> Self:
        """These rows with a label set, which must exist; or else with people's labels, if any."""
        present = {name for subset in self.subsets for name in label_sets(self.root, subset)}
        if label_set and label_set not in present:
            nothing = f"{', '.join(self.subsets)}: no labels yet"
            raise BappsError(unknown("label set", label_set, present) if present else nothing)
        rows = self.take(np.arange(len(self)))
        rows.label_set, rows.table["label"], rows.table["votes"] = label_set or HUMAN, np.nan, 0
        for subset in self.subsets:
            if labels := self.checked_labels(rows.label_set, subset):
                ours, theirs = self._matching(subset, labels)
                rows.table["label"][ours] = labels.values[theirs]
                rows.table["votes"][ours] = labels.votes[theirs]
        return rows

    def checked_labels(self, label_set: str, subset: str) -> Labels | None:
        """Read a subset's label file. It is refused if it was made for other pixels than these."""
        labels = read_labels(self.root, label_set, subset)
        if labels and labels.pixels is not None:
            path = label_path(self.root, label_set, subset)
            advice = f"restore the dataset that they belong to, or move {path} away"
            if not labels.are_known_for(self.index.subsets[subset]):
                self._hashes_for(labels, subset, f"the labels {label_set!r}", advice)
        return labels

    def bound(self, labels: Labels) -> Labels:
        """Labels for these rows of one subset, with the hash of each row's pixels.

        Labels that carry hashes already, as those of an export do, must carry the right ones.
        """
        (subset,) = self.subsets
        if len(missing := np.setdiff1d(labels.names, self.table["name"])):
            raise BappsError(f"there is no row {subset}/{missing[0].decode()} to label")
        if labels.are_known_for(self.index.subsets[subset]):
            return labels
        advice = "restore those patches, or remove their labels"
        pixels = self._hashes_for(labels, subset, f"the labels from {labels.source}", advice)
        shards = frozenset(shard.digest for shard in self.index.subsets[subset].shards)
        return dataclasses.replace(labels, pixels=pixels, shards=shards)

    def _hashes_for(self, labels: Labels, subset: str, named: str, advice: str) -> np.ndarray:
        """The hashes of the labelled rows, in the labels' order. Any they carry must agree."""
        ours, theirs = self._matching(subset, labels)
        hashes = np.empty(len(labels.names), "U16")
        hashes[theirs] = self.take(ours).hashes()
        if labels.pixels is not None and (differs := (hashes != labels.pixels)[theirs]).any():
            raise BappsError(
                f"{named} were made for other pixels than {differs.sum():,} rows now have, "
                f"such as {self.ids(ours[differs])[0]}: {advice}"
            )
        return hashes

    def _mask_of(self, subset: str) -> np.ndarray:
        return self.table["subset"] == self.subsets.index(subset)

    def _matching(self, subset: str, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """The positions of a subset's labelled rows: here, and among the labels."""
        ours = np.flatnonzero(self._mask_of(subset) & np.isin(self.table["name"], labels.names))
        order = np.argsort(labels.names)
        return ours, order[np.searchsorted(labels.names, self.table["name"][ours], sorter=order)]

    def _by_shard(self, positions: Positions) -> Iterator[tuple[Layout, np.ndarray, np.ndarray]]:
        """Each shard, with its rows' places among `positions` and in the file."""
        records = self.table[positions]
        shards = np.unique(records["shard"]).tolist()
        self._watch.check(shards)
        for shard in shards:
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
