"""From an image file's bytes to a patch."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from bapps._support.errors import BappsError, unknown
from bapps.store.views import NATIVE, OFFICIAL_SIZE, PUBLISHED

PATCH_SIZE = 64
MOST_SIZE = 2048
SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".ppm"}
"""Those that the reference loader reads."""
_METHODS = {"bilinear": Image.Resampling.BILINEAR, "nearest": Image.Resampling.NEAREST}
_MOST_STORED_SIZE = 8192


@dataclass(frozen=True)
class Resampling:
    """What the user asked for. None leaves the choice to the source."""

    size: int | None = None
    method: str | None = None

    def __post_init__(self) -> None:
        if self.size is not None and not 1 <= self.size <= MOST_SIZE:
            raise BappsError(f"the size must be from 1 to {MOST_SIZE} px, not {self.size}")
        if self.method is not None and self.method not in _METHODS:
            raise BappsError(unknown("resampling", self.method, _METHODS))

    @property
    def side(self) -> int:
        return self.size or PATCH_SIZE

    @property
    def filter(self) -> str:
        return self.method or "bilinear"

    @property
    def official_view(self) -> str:
        """What official files become."""
        if self.side == PATCH_SIZE:
            return PUBLISHED if self.filter == "bilinear" else NATIVE
        return "enlarged" if self.side == OFFICIAL_SIZE else self.filter

    def apply(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((self.side, self.side), _METHODS[self.filter]))


def open_patch(data: bytes) -> Image.Image:
    """Decode as the reference loader does, with no regard to colour profiles or orientation."""
    try:
        image = Image.open(io.BytesIO(data), formats=["PNG", "JPEG", "BMP", "PPM"])
        if max(image.size) <= _MOST_STORED_SIZE:
            image.load()
            return image if image.mode == "RGB" else image.convert("RGB")
    except Exception as error:  # Decoders raise errors of every type on damaged bytes.
        raise BappsError("the file is damaged, cut short or not an image") from error
    raise BappsError(f"{image.width}×{image.height} is over the limit of {_MOST_STORED_SIZE} px")


def shrink(stored: np.ndarray, size: int) -> np.ndarray:
    """Undo `views.enlarge`, for any pair of sizes."""
    places = np.rint(np.linspace(0, len(stored) - 1, size)).astype(np.intp)
    return stored.take(places, axis=0).take(places, axis=1)
