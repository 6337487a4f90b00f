"""Build, load, score and publish BAPPS-style perceptual similarity datasets.

Pixels are `uint8` sRGB: H×W×3 in NumPy and on disk, 3×H×W in torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from bapps._support.errors import BappsError

if TYPE_CHECKING:
    from bapps.building.run import build
    from bapps.evaluation import evaluate, score_2afc, score_jnd
    from bapps.loading.load import load
    from bapps.metrics import metric
    from bapps.photos.reading import read_photo

__all__ = [
    "BappsError",
    "build",
    "evaluate",
    "load",
    "metric",
    "read_photo",
    "score_2afc",
    "score_jnd",
]

# Imported on first use: most of these need torch, which takes seconds to load.
_HOMES = {
    "build": "bapps.building.run",
    "evaluate": "bapps.evaluation",
    "load": "bapps.loading.load",
    "metric": "bapps.metrics",
    "read_photo": "bapps.photos.reading",
    "score_2afc": "bapps.evaluation",
    "score_jnd": "bapps.evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bapps' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
