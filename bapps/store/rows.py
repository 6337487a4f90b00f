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
from bapps.store.index import DIGEST_MODULUS, Index, Shape
from bapps.store.labels import HUMAN, Labels, label_path, label_sets, read_labels
from bapps.store.shards import (
    OpenShard,
    digest_of,
    is_worth_pooling,
    mapped,
    read_layout,
    read_provenance,
)
from bapps.store.subsets import Kind, kind_of

Positions = Sequence[int] | np.ndarray

_PIXELS_AT_ONCE = 128 * 64**2
_PROVENANCE_AT_ONCE = 20_000
_ADDRESSES_A_SHARD = 2**42
"""A patch's address is its shard's number times this, plus where it starts in that file."""


class Rows:
    """The rows of one or more subsets, ordered by subset and then by name.

    A row's id is `<subset>/<name>`. No file stays open here, so workers can take a copy. If the
    dataset is replaced on disk, reading is an error: other pixels are never served under these ids.
    """

    def __init__(self, root: Path, index: Index, subsets: list[str]) -> None:
        self.root, self.index, self.subsets = root, index, subsets
        self.kind: Kind = _common(subsets, [kind_of(s) for s in subsets], "kinds")
        self.shape: Shape = _common(subsets, [index.subsets[s].shape for s in subsets], "sizes")
        self.columns = self.kind.columns
        self.label_set = HUMAN
        self._watch = integrity.Watch(root, [s for n in subsets for s in index.subsets[n].shards])
        self._shards: list[OpenShard] = []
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
        return in_parts(np.arange(len(self)), pixels // self.shape.area)

    def ids(self, positions: Positions | slice = slice(None)) -> list[str]:
        subsets, names = (self.table[field][positions].tolist() for field in ("subset", "name"))
        return [
            f"{self.subsets[at]}/{name.decode()}" for at, name in zip(subsets, names, strict=True)
        ]

    @property
    def addresses(self) -> np.ndarray:
        """Rows×columns: a number for each patch. Those of one stored image are equal."""
        return self.table["addresses"]

    def reuse_images(self) -> bool:
        """Whether these rows share so many images that a copy of them should hold each once."""
        return is_worth_pooling(len(np.unique(self.addresses)), self.addresses.size, self.shape)

    def read(self, addresses: np.ndarray) -> np.ndarray:
        """A new H×W×3 patch in place of each address. Nothing read stays with the process."""
        shards, starts = np.divmod(addresses.ravel(), _ADDRESSES_A_SHARD)
        patches = np.empty((addresses.size, *self.shape, 3), np.uint8)
        length = 3 * self.shape.area
        for path, ours in self._by_shard(shards):
            with path.open("rb", buffering=0) as file:
                for place, start in zip(ours.tolist(), starts[ours].tolist(), strict=True):
                    file.seek(start)
                    if file.readinto(patches[place]) != length:
                        raise BappsError(f"shard {path} was cut short")
        return patches.reshape(*addresses.shape, *self.shape, 3)

    def pixels(self, positions: Positions) -> dict[str, np.ndarray]:
        """A new N×H×W×3 array for each patch column."""
        return dict(zip(self.columns, self.read(self.addresses[positions].T), strict=True))

    def stacked(self, positions: Positions) -> np.ndarray:
        """A new columns×N×H×W×3 array, through memory maps: the quickest for epoch after epoch."""
        addresses, length = self.addresses[positions].T, 3 * self.shape.area
        shards, starts = (part.tolist() for part in divmod(addresses.ravel(), _ADDRESSES_A_SHARD))
        self._watch.check(set(shards))
        files = {shard: mapped(self._shards[shard]) for shard in set(shards)}
        patches = [files[shard][at : at + length] for shard, at in zip(shards, starts, strict=True)]
        joined = np.frombuffer(bytearray().join(patches), np.uint8)
        return joined.reshape(*addresses.shape, *self.shape, 3)

    def hashes(self, columns: Sequence[str] | None = None) -> np.ndarray:
        """Identify each row by its pixels, or by those of some columns, in 16 hex digits.

        This is XXH3-64 of the patches' bytes. It does not depend on a row's id or its dataset.
        """
        chosen = self.addresses[:, [self.columns.index(name) for name in columns or self.columns]]
        # Rows that show the same images are hashed once, and in the order of the files.
        distinct, inverse = np.unique(chosen, axis=0, return_inverse=True)
        parts = in_parts(distinct, _PIXELS_AT_ONCE // self.shape.area)
        found = [xxhash.xxh3_64_hexdigest(row) for part in parts for row in self.read(part)]
        return np.array(found, "U16")[inverse.ravel()]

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
        for span in in_parts(np.arange(len(self)), _PROVENANCE_AT_ONCE):
            yield from map(json.loads, self.provenance_json(span))

    def provenance_json(self, positions: Positions) -> list[str]:
        records = self.table[positions]
        texts = np.empty(len(records), object)
        for path, ours in self._by_shard(records["shard"]):
            texts[ours] = read_provenance(path, records["position"][ours])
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

    def _by_shard(self, shards: np.ndarray) -> Iterator[tuple[Path, np.ndarray]]:
        """The file of each shard whose number is in `shards`, with the places where it is."""
        numbers = np.unique(shards).tolist()
        self._watch.check(numbers)
        return ((self._shards[number].path, np.flatnonzero(shards == number)) for number in numbers)

    def _read(self, number: int) -> np.ndarray:
        subset = self.subsets[number]
        paths = [self.root / shard.path for shard in self.index.subsets[subset].shards]
        starts, groups = zip(*(read_layout(path, subset) for path in paths), strict=True)
        names = np.concatenate(groups)
        numbers = [("subset", "i4"), ("shard", "i4"), ("position", "i4"), ("votes", "i4")]
        others = [("addresses", "i8", len(self.columns)), ("label", "f4"), ("name", names.dtype)]
        table = np.zeros(len(names), [*numbers, *others])
        table["subset"], table["name"], table["label"] = number, names, np.nan
        shards = len(self._shards) + np.repeat(np.arange(len(groups)), list(map(len, groups)))
        table["shard"] = shards
        table["addresses"] = shards[:, None] * _ADDRESSES_A_SHARD + np.concatenate(starts)
        table["position"] = np.concatenate([np.arange(len(group)) for group in groups])
        self._shards += map(OpenShard, paths)
        # Shorter names first, so that 1000000 follows 999999.
        return table[np.lexsort((names, np.strings.str_len(names)))]


def _common(subsets: list[str], values: list[Any], what: str) -> Any:
    for subset, value in zip(subsets, values, strict=True):
        if value != values[0]:
            raise BappsError(
                f"{subsets[0]} and {subset} have different {what} ({values[0]} and {value}), so "
                f"they cannot be joined: choose subsets that are alike, such as '{subsets[0]}'"
            )
    return values[0]
