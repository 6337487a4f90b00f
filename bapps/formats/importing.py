"""The one import driver: `bapps import`, and the import into the cache on first use."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel

from bapps._support.cache import cache_entry
from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, AnyPaths, as_path, write_text
from bapps._support.own_folders import EXPORT_FILE, is_store
from bapps.formats import archive
from bapps.formats.description import read_export
from bapps.formats.folders import Folder, subset_folders
from bapps.formats.merging import Merge, merging, note_skipped
from bapps.formats.reader import ImportContext, Reader
from bapps.formats.resampling import Resampling
from bapps.formats.tables import NIGHTS_FILE, CsvTable
from bapps.store import integrity
from bapps.store.drafts import Draft
from bapps.store.folder import Store
from bapps.store.labels import HUMAN
from bapps.store.record import Record
from bapps.store.subsets import Patterns, check_name, kind_of, select

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_CACHE_VERSION = 4
"""Raised when an import with the default options gives other rows, so that copies are made anew."""


class Imported(Store):
    """A dataset, with what an import did to it."""

    def __init__(self, root: Path, outcomes: Mapping[str, str]) -> None:
        super().__init__(root)
        self.outcomes = dict(outcomes)
        """By subset: `imported`, `extended`, `repaired`, `labels added` or `unchanged`."""


def import_dataset(
    source: AnyPaths,
    out: AnyPath,
    *,
    size: int | None = None,
    resample: str | None = None,
    only: Patterns = "*",
    name: str | None = None,
    labels: str = HUMAN,
    min_votes: int | None = None,
    choice_is_worse: bool = False,
    workers: int | None = None,
) -> Imported:
    """Add rows in another format to a new or existing dataset.

    Args:
        source: An official BAPPS folder or archive, NIGHTS, a CSV file, an export, or
            `hf://datasets/user/name`; or a list of those.
        out: A new or empty folder, or a dataset to add to.
        size: Resizes every image to a square of this side. By default images keep their height and
            width, and official files give patches of 64 px.
        resample: `bilinear`, `nearest` or `bicubic`. For official files, the default `bilinear`
            gives the pixels that published scores use, and `nearest` the patches as they were made.
        only: The subsets to take, as names or globs.
        name: Another name for the one subset that is imported.
        labels: The label set for the source's `judge` or `same`. `model:NAME` marks a model's.
        min_votes: Leaves out the rows of a CSV file that have fewer. By default 6 for NIGHTS.
        choice_is_worse: The answers in a CSV file name the side that is less like the reference.
        workers: How many threads decode. By default one for each core.

    Returns:
        The dataset. Its `outcomes` say what became of each subset.

    Example:
        >>> _ = bapps.export("data", "official", format="folders", only="jnd/*")
        >>> bapps.import_dataset("official", "again").outcomes
        {'jnd/val/mix': 'imported'}
    """
    locations = [source] if isinstance(source, str | os.PathLike) else source
    options = {"resampling": Resampling(size, resample), "min_votes": min_votes, "workers": workers}
    with merging(as_path(out), choice_is_worse=choice_is_worse, **options) as merge:
        readers = [reader for place in locations for reader in readers_of(place, merge.context)]
        if choice_is_worse and not all(isinstance(reader, CsvTable) for reader in readers):
            raise BappsError("--choice-is-worse applies only to the answers in a CSV file")
        offered = _by_name((reader, reader.subsets()) for reader in readers)
        chosen = select(offered, only)
        if name is not None:
            _check_renaming(chosen, name)
        _import_subsets(merge, {subset: offered[subset] for subset in chosen}, name, labels)
        note_skipped(merge.draft.index, list(merge.outcomes))
        return Imported(merge.draft.root, merge.outcomes)


def _import_subsets(
    merge: Merge, readers: Mapping[str, Reader], name: str | None = None, labels: str = HUMAN
) -> None:
    """Read each subset from its reader, and commit them all, with the record that came along."""
    for subset, reader in readers.items():
        incoming = reader.read(subset)
        if HUMAN in incoming.labels:
            incoming.labels[labels] = incoming.labels.pop(HUMAN)
        merge.add(name or subset, incoming)
    for reader in dict.fromkeys(readers.values()):
        _take_record(merge.draft, reader, [s for s in merge.outcomes if readers.get(s) is reader])
    merge.commit()


class _Seen(BaseModel):
    """The state of a source when it was imported into the cache."""

    subsets: dict[str, str] = {}
    """The stamp of each imported subset."""
    listings: dict[str, list[str]] = {}
    """The subsets of each archive, by its stamp."""

    def subsets_of(self, reader: Reader) -> list[str]:
        if (stamp := reader.listing_stamp()) is None:
            return reader.subsets()
        if stamp not in self.listings:
            self.listings[stamp] = reader.subsets()
        return self.listings[stamp]


def cached_import(source: AnyPath, only: Patterns = "*") -> Path:
    """A dataset in the cache that holds these subsets as the source has them now.

    Callers that come at the same time wait for the first, which does the work.
    """
    path = local_path(source)
    key = f"{_CACHE_VERSION} {path or str(source).rstrip('/')}"
    with cache_entry("imported", key, path) as entry, merging(entry / "dataset") as merge:
        root, index, memory = merge.draft.root, merge.draft.index, entry / "seen.json"
        seen = _Seen.model_validate_json(memory.read_bytes()) if memory.exists() else _Seen()
        offered = _by_name((r, seen.subsets_of(r)) for r in readers_of(source, merge.context))
        # Stamped before reading, so that a change made meanwhile is noticed next time.
        stamps = {name: offered[name].stamp(name) for name in select(offered, only)}
        gone = [name for name in index.subsets if name not in offered]
        stale = [
            name
            for name, stamp in stamps.items()
            if seen.subsets.get(name) != stamp
            or name not in index.subsets
            or integrity.faults(root, index.subsets[name].shards)
        ]
        if gone or stale:
            for name in gone + stale:
                merge.remove(name)
            index.record = None  # It may describe rows that were just removed.
            _import_subsets(merge, {name: offered[name] for name in stale})
            seen.subsets |= stamps
            write_text(memory, seen.model_dump_json())
        note_skipped(index, list(stamps))
        return root


def local_path(source: AnyPath) -> Path | None:
    """None for the Hub. Links are not resolved, since their names may be the subset's."""
    if os.fspath(source).startswith("hf://"):
        return None
    path = Path(os.path.normpath(as_path(source).absolute()))
    if not path.exists():
        raise BappsError(f"there is no file or folder {source}")
    return path


def readers_of(source: AnyPath, context: ImportContext) -> list[Reader]:
    """The source's reader; or one for each archive of a folder that holds nothing else."""
    path = local_path(source)
    if path is None:
        from bapps.formats.hub import HubExport

        return [HubExport(str(source), context)]
    if not path.is_dir():
        if path.suffix.lower() in _TABLE_SUFFIXES:
            return [CsvTable(path, context)]
        if _is_archive(path):
            return [archive.Archive(path, context)]
        raise BappsError(f"cannot import {source}: give a folder, a .tar.gz file or a .csv file")
    if is_store(path):
        raise BappsError(f"{source} is a bapps dataset already: use it as it is")
    if (export := read_export(path / EXPORT_FILE)) and export.layout == "parquet":
        from bapps.formats.parquet import ParquetExport  # pyarrow is slow to load

        return [ParquetExport(path, export, context)]
    if (path / NIGHTS_FILE).is_file():
        return [CsvTable(path / NIGHTS_FILE, context)]
    if not any(subset_folders(path)) and (files := sorted(filter(_is_archive, path.iterdir()))):
        return [archive.Archive(file, context) for file in files]
    return [Folder(path, context)]


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(archive.SUFFIXES) and not path.name.startswith(".")


def _by_name(listings: Iterable[tuple[Reader, list[str]]]) -> dict[str, Reader]:
    """The reader of each subset."""
    offered: dict[str, Reader] = {}
    for reader, subsets in listings:
        for subset in subsets:
            if offered.setdefault(check_name(subset), reader) is not reader:
                raise BappsError(f"two of the sources hold {subset}: import one of them")
    return offered


def _check_renaming(chosen: list[str], name: str) -> None:
    if len(chosen) > 1:
        raise BappsError(f"--name fits one subset: choose it with --only from {', '.join(chosen)}")
    if kind_of(check_name(name)) != kind_of(chosen[0]):
        raise BappsError(f"the rows are {kind_of(chosen[0])}, so they cannot be named {name}")


def _take_record(draft: Draft, reader: Reader, imported: list[str]) -> None:
    """The subsets of an export that came back unchanged keep what regenerates them."""
    index, manifest, same = draft.index, reader.manifest, set()
    if manifest is None:
        return
    for name in sorted(manifest.subsets.keys() & index.subsets.keys()):
        theirs, ours = manifest.subsets[name], index.subsets[name]
        if ours.digest == theirs.digest:
            same.add(name)
        elif name in imported and (ours.size, ours.view) == (theirs.size, theirs.view):
            note(f"warning: {name} no longer has the rows that it was exported with")
    brought, own = _rows_in(manifest.record, same), _rows_in(index.record, index.subsets)
    # The dataset's own record knows more of its photos, and stays unless it lacks rows.
    if manifest.record and brought != own and brought.keys() >= own.keys():
        index.record, index.libraries = manifest.record.up_to(brought), manifest.libraries
        for file in reader.weights():
            draft.keep_weights(file, file.name)


def _rows_in(record: Record | None, subsets: Iterable[str]) -> dict[str, int]:
    """How many rows the record has drawn for each of these subsets that it knows."""
    return {name: record.rows(name) for name in subsets if record and name in record.designs}
