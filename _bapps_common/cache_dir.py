"""Where things that can be made again are kept."""

import os
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """`BAPPS_CACHE`, or else the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("BAPPS_CACHE") or platformdirs.user_cache_dir("bapps"))
