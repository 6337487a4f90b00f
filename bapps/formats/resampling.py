"""From an image file's bytes to a patch."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from bapps._support.errors import BappsError, unknown
from bapps.store.index import Subset
from bapps.store.views import NATIVE, OFFICIAL_SIZE, PATCH_SIZE, PUBLISHED, enlarge

MOST_SIZE = 2048
SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".ppm"}
"""Those that the reference loader reads."""
_METHODS = {
    "bilinear": Image.Resampling.BILINEAR,
    "nearest": Image.Resampling.NEAREST,
    "bicubic": Image.Resampling.BICUBIC,
}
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
            return {"bilinear": PUBLISHED, "nearest": NATIVE}.get(self.filter, self.filter)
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


def stored_size(size: int) -> int:
    """The side of a patch in exported folders."""
    return max(size, OFFICIAL_SIZE)


def restoring(
    exported: Subset, asked: Resampling
) -> tuple[Subset, Callable[[bytes, str], np.ndarray]]:
    """An exported subset's new entry, and how to decode its patches.

    By default they come back as they were. Another size or filter treats them as official files.
    """
    size, resampling = exported.size, Resampling(asked.size or exported.size, asked.method)
    is_unchanged = resampling.side == size and asked.method in (None, "nearest")

    def decode(data: bytes, _: str) -> np.ndarray:
        patch = np.asarray(open_patch(data))
        if patch.shape[:2] not in {(side, side) for side in (size, stored_size(size))}:
            raise BappsError("it does not have the size that it was exported in")
        if is_unchanged:
            return patch if len(patch) == size else shrink(patch, size)
        stored = enlarge(patch, stored_size(size)) if len(patch) == size else patch
        return resampling.apply(Image.fromarray(stored))

    if is_unchanged:
        view = exported.view
    elif exported.view == NATIVE:
        view = resampling.official_view
    else:
        view = f"{exported.view}, then {resampling.filter}"
    return Subset(size=resampling.side, view=view, source=exported.source), decode
