"""Checking a dataset against its own index, with no need of the photos."""

import json
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.threads import in_threads
from bapps.building.leakage import OtherSplits
from bapps.store.folder import Store
from bapps.store.index import DIGEST_MODULUS, Shard
from bapps.store.integrity import fault_of
from bapps.store.labels import label_fault, label_sets
from bapps.store.shards import digest_of, open_hdf5
from bapps.store.subsets import kind_of, split_of

_PIXELS_AT_ONCE = 2**19


def check_store(store: Store) -> list[str]:
    """Every fault found, in words."""
    faults: list[str] = []
    splits_of: dict[tuple[str, int | None], dict[str, str]] = defaultdict(dict)
    subsets = store.index.subsets
    total = sum(subset.rows for subset in subsets.values())
    with progress("Checking", total) as advance:
        for name, subset in subsets.items():
            names, sound = [], True
            hashed = in_threads(lambda shard: fault_of(store.root, shard), subset.shards)
            for shard, fault in zip(subset.shards, hashed, strict=True):
                if fault := fault or _content_fault(store, name, shard):
                    faults.append(fault)
                    sound = False
                else:
                    with open_hdf5(store.root / shard.path) as file:
                        names.append(file["name"][()].astype(bytes))
                        for row in map(json.loads, file["provenance"][()]):
                            if "photo_sha256" in row:
                                photo = row["photo_sha256"], row.get("frame")
                                splits_of[photo][split_of(name)] = row["photo"]
                advance(shard.rows)
            if sound:
                faults += _row_faults(store, name, np.concatenate(names))
    for by_split in splits_of.values():
        if len(by_split) > 1:
            served = " and ".join(f"{split} (as {photo})" for split, photo in by_split.items())
            faults.append(f"leakage: one photo serves {served}")
    return faults + list(_leaked_copies(store))


def _content_fault(store: Store, subset: str, shard: Shard) -> str | None:
    size, path = store.index.subsets[subset].size, store.root / shard.path
    expected = dict.fromkeys(kind_of(subset).columns, (shard.rows, size, size, 3))
    with open_hdf5(path) as file:
        for column, shape in (
            expected | {"name": (shard.rows,), "provenance": (shard.rows,)}
        ).items():
            if column not in file or file[column].shape != shape:
                return f"shard {path} has no column {column} of shape {shape}"
            if column in expected and file[column].dtype != np.uint8:
                return f"shard {path} holds {column} as {file[column].dtype}, not uint8"
        names, step = file["name"][()], max(1, _PIXELS_AT_ONCE // size**2)
        parts = (slice(start, start + step) for start in range(0, shard.rows, step))
        total = sum(digest_of(subset, names[p], [file[c][p] for c in expected]) for p in parts)
        if total % DIGEST_MODULUS != int(shard.digest, 16):
            return f"shard {path} holds other rows than the fingerprint counts"
    return None


def _row_faults(store: Store, subset: str, names: np.ndarray) -> Iterator[str]:
    unique, counts = np.unique(names, return_counts=True)
    for name in unique[counts > 1][:1]:
        yield f"row {subset}/{name.decode()} stands twice"
    for label_set in label_sets(store.root, subset):
        try:
            labels = store.unlabelled(subset).checked_labels(label_set, subset)
        except BappsError as error:
            yield str(error)
            continue
        if labels and (fault := label_fault(labels)):
            yield f"labels {label_set!r} of {subset}: {fault}"
        for name in np.setdiff1d(labels.names, unique)[:1] if labels else ():
            yield f"labels {label_set!r} of {subset}: there is no row {name.decode()}"


def _leaked_copies(store: Store) -> Iterator[str]:
    record = store.index.record
    if record is None:
        return
    for pool in record.pools.values():
        others = OtherSplits(record, pool.split)
        for source in pool.sources:
            if source.signature and (objection := others.objection(source.signature)):
                yield f"leakage: {source.name} serves {pool.split}, and is {objection}"
