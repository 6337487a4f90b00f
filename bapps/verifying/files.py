"""Checking a dataset's files against its index: shards, weights, labels and votes."""

import json
import re
from collections.abc import Iterator

import numpy as np

from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.files import sha256_of
from bapps._support.threads import in_threads
from bapps.store.folder import Store
from bapps.store.index import WEIGHTS_FOLDER
from bapps.store.integrity import fault_of
from bapps.store.labels import label_fault, label_sets
from bapps.store.record import Design
from bapps.store.shards import content_fault
from bapps.study import database
from bapps.study.binding import RowsById, check_pixels
from bapps.verifying.result import Verification


def check_shards(store: Store, result: Verification) -> list[str]:
    """Return the subsets whose shards are all sound."""
    subsets, readable = store.index.subsets, []
    faults: list[str] = []
    with progress("Checking", sum(subset.rows for subset in subsets.values())) as advance:
        for name, subset in subsets.items():
            found = []
            hashed = in_threads(lambda shard: fault_of(store.root, shard), subset.shards)
            for shard, fault in zip(subset.shards, hashed, strict=True):
                if fault := fault or content_fault(store.root, name, shard, subset.shape):
                    found.append(fault)
                advance(shard.rows)
            faults += found or _repeated_rows(store, name)
            if not found:
                readable.append(name)
    result.add("every shard has the hash, the shapes and the rows that the index gives", faults)
    return readable


def check_weights(store: Store, result: Verification) -> None:
    record = store.index.record
    designs = record.designs.values() if record else ()
    needed = {sha256 for design in designs for sha256 in _weights_of(design)}
    # A file is named after its hash.
    files = sorted(store.root.glob(f"{WEIGHTS_FOLDER}/{'[0-9a-f]' * 64}*"))
    faults = [
        f"the weights {path} are cut short or altered"
        for path in files
        if sha256_of(path) != path.name[:64]
    ]
    for sha256 in sorted(needed - {path.name[:64] for path in files}):
        faults.append(f"the weights {store.root / WEIGHTS_FOLDER / sha256} are missing")
    if needed or files:
        result.add("the files in weights/ are all there, and have their hashes", faults)


def check_labels(store: Store, result: Verification) -> None:
    faults, is_bound = [], {}
    for subset in store.index.subsets:
        for label_set in label_sets(store.root, subset):
            rows, where = store.unlabelled(subset), f"labels {label_set!r} of {subset}"
            try:
                labels = rows.checked_labels(label_set, subset)
            except BappsError as error:
                faults.append(str(error))
                continue
            assert labels is not None
            is_bound[where] = labels.pixels is not None
            if fault := label_fault(labels):
                faults.append(f"{where}: {fault}")
            if len(strays := np.setdiff1d(labels.names, rows.table["name"])):
                faults.append(f"{where}: there is no row {strays[0].decode()}")
    unbound = [where for where, bound in is_bound.items() if not bound]
    if faults or is_bound:
        belong = "" if unbound else ", and were made for these pixels"
        result.add(f"the labels are well formed{belong}", faults)
    if unbound:
        result.unchecked.append(
            f"whether the {unbound[0]} were made for these pixels: format version 1 does not say"
        )


def check_votes(store: Store, result: Verification) -> None:
    if not database.path_of(store.root).exists():
        return
    unbound = "SELECT 1 FROM trials LEFT JOIN pixels USING (row) WHERE row NOTNULL AND hash ISNULL"
    try:
        with database.snapshot(store.root) as votes:
            is_old = votes.execute(unbound).fetchone()
            check_pixels(votes, RowsById(store.root))
    except BappsError as error:
        result.faults.append(str(error))
        return
    if is_old:
        result.unchecked.append(
            "whether the votes were given on these pixels: format version 1 does not say"
        )
    else:
        result.sound.append("the votes were given on these pixels")


def _repeated_rows(store: Store, subset: str) -> Iterator[str]:
    names, counts = np.unique(store.unlabelled(subset).table["name"], return_counts=True)
    return (f"row {subset}/{name.decode()} stands twice" for name in names[counts > 1])


def _weights_of(design: Design) -> set[str]:
    if design.weights is not None:
        return set(design.weights)
    # Format version 1 did not list them, and named no other hashes than those of weights.
    hashes = set(re.findall("[0-9a-f]{64}", json.dumps(design.distortion)))
    if hashes:
        from generators import read_zoo

        hashes -= {generator.sha256 for generator in read_zoo()}
    return hashes
