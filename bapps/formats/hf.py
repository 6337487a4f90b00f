"""Rows as a `datasets.Dataset`, mapped from an Arrow file in the cache."""

import contextlib
import hashlib
from pathlib import Path

import datasets
import pyarrow as pa
import xxhash

from bapps._support.cache import cache_entry
from bapps._support.files import atomic, short_hash
from bapps.formats.arrow import IMAGE, batches_of, label_arrays, schema_of, table_of
from bapps.formats.description import EXPORT_VERSION
from bapps.formats.encoding import ReusedImages
from bapps.photos.own_pictures import marked_png
from bapps.store.labels import origin_of
from bapps.store.rows import Rows


def to_hf(rows: Rows) -> datasets.Dataset:
    """The rows with `Image` columns, their labels and provenance. They are encoded only once."""
    selection = f"{rows.root} {rows.subsets} {rows.label_set} {_hash_of(rows, 'subset', 'name')}"
    shards = [shard.xxh128 for name in rows.subsets for shard in rows.index.subsets[name].shards]
    contents = f"{EXPORT_VERSION} {shards} {_hash_of(rows, 'label', 'votes')}"
    with cache_entry("arrow", selection, rows.root) as folder:
        path = folder / f"{short_hash(contents, 24)}.arrow"
        if not path.is_file():
            for stale in [*folder.glob("*.arrow"), *folder.glob(".*")]:
                with contextlib.suppress(PermissionError):  # On Windows, while it is mapped.
                    stale.unlink()
            labels = _label_columns(rows)
            with atomic(path) as partial, pa.ipc.new_stream(partial, schema_of(rows, labels)) as to:
                if rows.reuse_images():
                    to.write_table(table_of(rows, labels, _as_files(rows, folder)))
                else:
                    for batch in batches_of(rows, labels):
                        to.write_batch(batch)
        return datasets.Dataset.from_file(str(path))


def _as_files(rows: Rows, folder: Path) -> list[pa.Array]:
    """Image columns that name PNG files, which are written here, so that each is kept once."""
    pngs, numbers = ReusedImages(rows).pngs_of(rows)
    paths = []
    for png in pngs:
        paths.append(folder.absolute() / f"{xxhash.xxh3_128_hexdigest(png)}.png")
        with atomic(paths[-1], sync=False) as partial:
            partial.write_bytes(marked_png(png))
    images = pa.array([{"path": str(path)} for path in paths], IMAGE)
    return [images.take(column) for column in numbers.T]


def _label_columns(rows: Rows) -> dict[str, pa.Array]:
    values, votes = label_arrays(rows.table)
    if values.null_count == len(rows):
        return {}
    origins = pa.repeat(origin_of(rows.label_set), len(rows))
    return {rows.kind.label: values, "votes": votes, "label_origin": origins}


def _hash_of(rows: Rows, *fields: str) -> str:
    digest = hashlib.sha256()
    for field in fields:
        digest.update(rows.table[field].tobytes())
    return digest.hexdigest()
