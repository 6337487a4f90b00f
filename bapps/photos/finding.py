"""Listing the image files under a folder."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, as_path
from bapps._support.own_folders import WORK_FOLDER, is_export, is_store

HEIF_SUFFIXES = {".heic", ".heif", ".hif"}
RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mrw"),
    *(".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srw"),
}
PHOTO_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo", ".pbm", ".pgm"),
    *(".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
    *HEIF_SUFFIXES,
    *RAW_SUFFIXES,
}

# The colour photos inside scikit-image's wheel: CC0, public domain, or free of known restrictions.
_SAMPLE_PHOTOS = (
    *("astronaut.png", "chelsea.png", "coffee.png", "hubble_deep_field.jpg", "ihc.png"),
    *("motorcycle_left.png", "retina.jpg", "rocket.jpg"),
)


def find_photos(folder: AnyPath) -> list[Path]:
    """The image files at any depth, by suffix and in order. It is an error if there are none."""
    photos = [path for path in find_files(as_path(folder)) if why_no_photo(path) is None]
    if not photos:
        raise BappsError(f"there are no photos in {folder}")
    return photos


def find_files(folder: Path) -> Iterator[Path]:
    """Every file, in order. Links are followed, once; hidden folders and our own are left out."""
    if not folder.is_dir():
        raise BappsError(
            f"{folder} is not a folder" if folder.exists() else f"there is no folder {folder}"
        )
    visited = {folder.resolve()}
    for parent, folders, files in os.walk(folder, onerror=_raise, followlinks=True):
        children, folders[:] = sorted(folders), []
        for child in (Path(parent, name) for name in children if not name.startswith(".")):
            if child.resolve() not in visited and not is_our_output(child):
                visited.add(child.resolve())
                folders.append(child.name)
        yield from (Path(parent, name) for name in sorted(files))


def is_our_output(folder: Path) -> bool:
    """Whether it is a dataset or an export. An `index.json` alone may be any program's."""
    is_dataset = (folder / "shards").is_dir() or (folder / WORK_FOLDER).is_dir()
    return (is_dataset and is_store(folder)) or is_export(folder)


def why_no_photo(path: Path) -> str | None:
    """Why a file's name rules it out, if it does."""
    if path.name.startswith("._"):
        return "a macOS resource fork, not a photo"
    if path.suffix.lower() not in PHOTO_SUFFIXES:
        return "not a photo, by its suffix"
    return None if path.is_file() else "a broken link, or not a regular file"


def sample_photos() -> list[Path]:
    """The freely licensed colour photos that scikit-image ships."""
    spec = find_spec("skimage")
    if spec is None or spec.origin is None:
        raise BappsError("the sample photos come with scikit-image: install it, or give --photos")
    return [Path(spec.origin).parent / "data" / name for name in _SAMPLE_PHOTOS]


def _raise(error: OSError) -> None:
    raise error
