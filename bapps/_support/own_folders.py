"""Recognising the folders that bapps writes, by the files that mark them."""

from pathlib import Path

INDEX_FILE = "index.json"
WORK_FOLDER = ".bapps-work"
EXPORT_FILE = "export.json"
MANIFEST_FILE = "manifest.json"
"""An export's copy of the index. Under its own name it would mark the folder as a dataset's."""
EXPORT_MARK = b'"bapps-export"'


def is_store(root: Path) -> bool:
    """Whether this folder holds a dataset, finished or not."""
    return (root / INDEX_FILE).is_file() or (root / WORK_FOLDER).is_dir()


def is_export(root: Path) -> bool:
    """Whether `bapps export` wrote this folder. Other programs write an `export.json` too."""
    description = root / EXPORT_FILE
    return description.is_file() and EXPORT_MARK in description.read_bytes()
