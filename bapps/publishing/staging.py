"""Everything that leaves the machine: the export, and on request the shards and labels."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from bapps._support.errors import BappsError
from bapps._support.own_folders import INDEX_FILE, MANIFEST_FILE
from bapps.publishing.changes import LocalFile
from bapps.publishing.exporting import write_export
from bapps.publishing.ledger import Content, Ledger
from bapps.store.folder import Store
from bapps.store.labels import label_path, label_sets

MOST_FILES = 100_000
MOST_FILES_A_FOLDER = 10_000
_ABSOLUTE_PATH = re.compile(r"""(?:^|[\s("'=])((?:~?/[^\s/]+/|[A-Za-z]:[\\/]|\\\\\w)\S*)""")


def stage(
    store: Store, folder: Path, repo: str, settings: Ledger, workers: int | None
) -> dict[str, LocalFile]:
    """Export into `folder`, and return the files to publish by their paths in the repository."""
    hdf5 = _hdf5_files(store) if settings.hdf5 else []
    paths = {f"hdf5/{name}": store.root / name for name in hdf5}
    _check_limits(list(paths))
    exported = write_export(
        store, folder, "parquet", workers, repo=repo, license=settings.license, hdf5=settings.hdf5
    )
    paths |= {name: folder / name for name in exported.paths()}
    if settings.hdf5:
        paths[f"hdf5/{INDEX_FILE}"] = folder / MANIFEST_FILE
        paths |= {f"hdf5/{name}": folder / name for name in exported.weights}
    for description in sorted(folder.glob("*.json")):
        _check_private(description)
    return {name: LocalFile(path, Content.of(path)) for name, path in sorted(paths.items())}


def _hdf5_files(store: Store) -> list[str]:
    if store.selection:
        raise BappsError("shards hold rows that the selection does not: publish it with hdf5=False")
    labels = (
        label_path(store.root, label_set, subset).relative_to(store.root).as_posix()
        for subset in store.index.subsets
        for label_set in label_sets(store.root, subset)
    )
    return [*store.index.shard_paths(), *labels]


def _check_limits(paths: list[str]) -> None:
    folders = Counter(PurePosixPath(path).parent for path in paths)
    if len(paths) > MOST_FILES or max(folders.values(), default=0) > MOST_FILES_A_FOLDER:
        raise BappsError(
            f"the Hub takes {MOST_FILES:,} files a repository and {MOST_FILES_A_FOLDER:,} a "
            "folder, and this dataset has too many shards: publish it with --no-hdf5"
        )


def _check_private(description: Path) -> None:
    """A user's own words, such as the source of some labels, may give away a path."""
    for text in _strings(json.loads(description.read_bytes())):
        if found := _ABSOLUTE_PATH.search(text):
            raise BappsError(
                f"{description.name} would give away the path {found[1]}, in {text[:200]!r}: "
                "make those rows or labels again without it"
            )


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
