"""Reading the TOML files that users write."""

import tomllib
from pathlib import Path
from typing import Any

from bapps._support.errors import BappsError

MOST_BYTES = 2**20


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MOST_BYTES:
        raise BappsError(f"{path} is over the limit of {MOST_BYTES >> 20} MiB")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise BappsError(f"{path} is not TOML in UTF-8: {error}") from error
