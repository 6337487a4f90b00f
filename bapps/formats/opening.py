"""Telling what kind of source a user has named."""

import os
from pathlib import Path

from bapps._support.errors import BappsError
from bapps._support.own_folders import EXPORT_FILE, is_store
from bapps.formats import archive
from bapps.formats.description import read_export
from bapps.formats.exported import ParquetExport
from bapps.formats.folder import Folder, subset_folders
from bapps.formats.listing import NIGHTS_FILE, Listing
from bapps.formats.source import Job, Source

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def local_path(source: str | os.PathLike[str]) -> Path | None:
    """None for the Hub. Links are not resolved, since their names may be the subset's."""
    if str(source).startswith("hf://"):
        return None
    path = Path(os.path.normpath(Path(source).expanduser().absolute()))
    if not path.exists():
        raise BappsError(f"there is no file or folder {source}")
    return path


def open_sources(source: str | os.PathLike[str], job: Job) -> list[Source]:
    """One source, or one for each archive of a folder that holds nothing else to import."""
    path = local_path(source)
    if path is None:
        from bapps.formats.hub import Published

        return [Published(str(source), job)]
    if not path.is_dir():
        if path.suffix.lower() in _TABLE_SUFFIXES:
            return [Listing(path, job)]
        if _is_archive(path):
            return [archive.Archive(path, job)]
        raise BappsError(f"cannot import {source}: give a folder, a .tar.gz file or a .csv file")
    if is_store(path):
        raise BappsError(f"{source} is a bapps dataset already: use it as it is")
    if (export := read_export(path / EXPORT_FILE)) and export.layout == "parquet":
        return [ParquetExport(path, export, job)]
    if (path / NIGHTS_FILE).is_file():
        return [Listing(path / NIGHTS_FILE, job)]
    if not any(subset_folders(path)) and (files := sorted(filter(_is_archive, path.iterdir()))):
        return [archive.Archive(file, job) for file in files]
    return [Folder(path, job)]


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(archive.SUFFIXES) and not path.name.startswith(".")
