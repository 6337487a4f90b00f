"""The record that leaves the machine with an export or an upload."""

from bapps.store.folder import Store
from bapps.store.record import Record, Source
from bapps.store.scenes import scenes_by_photo

_BLANK = Source(name="", sha256="", unusable="left out of an export")
"""Takes the slot of a source that is not named, so that the others keep theirs."""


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
            Source.key_of(told["photo_sha256"], told.get("frame"))
            for told in store.unlabelled(name).each_provenance()
        }
        if name in store.selection:
            selected = {int(row) for row in store.selection[name]}
            for segment in record.segments(name):
                segment.only = frozenset(r for r in selected if segment.start <= r < segment.stop)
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
