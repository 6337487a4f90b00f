"""Telling what kind of source a user has named."""

import os
from pathlib import Path

from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path
from bapps._support.own_folders import EXPORT_FILE, is_store
from bapps.formats import archive
from bapps.formats.description import read_export
from bapps.formats.folders import Folder, subset_folders
from bapps.formats.reader import Intake, Reader
from bapps.formats.tables import NIGHTS_FILE, CsvTable

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def local_path(source: AnyPath) -> Path | None:
    """None for the Hub. Links are not resolved, since their names may be the subset's."""
    if os.fspath(source).startswith("hf://"):
        return None
    path = Path(os.path.normpath(as_path(source).absolute()))
    if not path.exists():
        raise BappsError(f"there is no file or folder {source}")
    return path


def readers_of(source: AnyPath, intake: Intake) -> list[Reader]:
    """The source's reader; or one for each archive of a folder that holds nothing else."""
    path = local_path(source)
    if path is None:
        from bapps.formats.hub import HubExport

        return [HubExport(str(source), intake)]
    if not path.is_dir():
        if path.suffix.lower() in _TABLE_SUFFIXES:
            return [CsvTable(path, intake)]
        if _is_archive(path):
            return [archive.Archive(path, intake)]
        raise BappsError(f"cannot import {source}: give a folder, a .tar.gz file or a .csv file")
    if is_store(path):
        raise BappsError(f"{source} is a bapps dataset already: use it as it is")
    if (export := read_export(path / EXPORT_FILE)) and export.layout == "parquet":
        from bapps.formats.parquet import ParquetExport  # pyarrow is slow to load

        return [ParquetExport(path, export, intake)]
    if (path / NIGHTS_FILE).is_file():
        return [CsvTable(path / NIGHTS_FILE, intake)]
    if not any(subset_folders(path)) and (files := sorted(filter(_is_archive, path.iterdir()))):
        return [archive.Archive(file, intake) for file in files]
    return [Folder(path, intake)]


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(archive.SUFFIXES) and not path.name.startswith(".")
