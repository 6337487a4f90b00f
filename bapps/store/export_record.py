"""The record that leaves the machine with an export or an upload."""

import json
import re

from bapps.store.folder import Store
from bapps.store.index import WEIGHTS_FOLDER
from bapps.store.record import Design, Record, Source
from bapps.store.scenes import scenes_by_photo

_BLANK = Source(name="", sha256="", unusable="left out of an export")
"""Stands in for a source that the export must not name, so that the others keep their positions."""


def shareable_record(store: Store) -> Record | None:
    """What regenerates the store's rows, and tells nothing else about the user's photos.

    It names only the sources that these rows were cut from, and holds no signature. A build that
    adds photos to it computes the signatures again, from the files.
    """
    whole = store.index.record
    subsets = [name for name in store.index.subsets if whole and name in whole.designs]
    if whole is None or not subsets:
        return None
    record = whole.up_to({name: whole.rows(name) for name in subsets})
    used: dict[str, set[str]] = {record.designs[name].pool: set() for name in subsets}
    for name in subsets:
        used[record.designs[name].pool] |= {
            Source.key_of(provenance["photo_sha256"], provenance.get("frame"))
            for provenance in store.unlabelled(name).each_provenance()
        }
        if name in store.selection:
            selected = {int(row) for row in store.selection[name]}
            for segment in record.segments(name):
                segment.only = frozenset(r for r in selected if segment.start <= r < segment.stop)
            _drop_unused_weights(store, name, record.designs[name])
    scenes = scenes_by_photo(whole)
    record.pools = {name: record.pools[name] for name in used}
    for name, pool in record.pools.items():
        pool.sources = [
            source.model_copy(update={"signature": None, "scene": scenes[source.sha256]})
            if source.key in used[name] and not source.unusable
            else _BLANK
            for source in pool.sources
        ]
    return record


def weights_of(store: Store, design: Design) -> dict[str, str]:
    """The paths of the dataset's weights files that a design names, by their hashes."""
    # A weights file is named after its hash. Format version 1 names that only in the distortion.
    named = json.dumps(design.distortion) if design.weights is None else design.weights
    files = (file.name for file in store.root.glob(f"{WEIGHTS_FOLDER}/[!.]*"))
    return {name[:64]: f"{WEIGHTS_FOLDER}/{name}" for name in files if name[:64] in named}


def _drop_unused_weights(store: Store, subset: str, design: Design) -> None:
    """A network that made none of the selected rows may be private, so its weights stay behind."""
    if unused := set(listed := weights_of(store, design)):
        for provenance in store.unlabelled(subset).each_provenance():
            unused -= set(re.findall("[0-9a-f]{64}", json.dumps(provenance)))
        design.weights = sorted(listed.keys() - unused)
