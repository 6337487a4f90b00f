"""Opening whatever a user names as a dataset."""

import os
from collections.abc import Sequence
from pathlib import Path

from bapps._support.own_folders import is_store
from bapps.store.folder import Store


def open_store(source: str | os.PathLike[str], subsets: str | Sequence[str] = "*") -> Store:
    """Open a dataset's folder. Anything else is imported into the cache first, once."""
    path = Path(source).expanduser()
    if is_store(path) or not (path.exists() or str(source).startswith("hf://")):
        return Store(source)
    from bapps.formats.cached import cached_import

    return Store(cached_import(source, subsets))
