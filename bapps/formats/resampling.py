"""From an image file's bytes to a patch: as it is, resized, or as the reference loader reads it.

Each of `as_official`, `as_ordinary` and `as_exported` gives a subset's entry for the index, and the
function that decodes its images.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from bapps._support.console import note
from bapps._support.errors import BappsError, unknown
from bapps.formats.catalog import ImageFile
from bapps.photos import reading
from bapps.store.index import Shape, Subset
from bapps.store.views import NATIVE, OFFICIAL_SIZE, PATCH_SIZE, PUBLISHED, enlarge, shrink

MOST_SIZE = 8192
"""The limit for a side of a patch, in pixels."""
SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".ppm"}
"""Those that the reference loader reads."""
_FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "nearest": Image.Resampling.NEAREST,
    "bicubic": Image.Resampling.BICUBIC,
}
_FOR_MIXED_SIZES = "import with --size N to resize all to N×N, or put each size in its own subset"

Decode = Callable[[bytes, str], np.ndarray]
"""Makes a patch from a file's bytes and its suffix."""


@dataclass(frozen=True)
class Resampling:
    """What the user asked for. None leaves the choice to the source."""

    size: int | None = None
    method: str | None = None

    def __post_init__(self) -> None:
        if self.size is not None and not 1 <= self.size <= MOST_SIZE:
            raise BappsError(f"the size must be from 1 to {MOST_SIZE} px, not {self.size}")
        if self.method is not None and self.method not in _FILTERS:
            raise BappsError(unknown("resampling", self.method, _FILTERS))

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
        return np.asarray(image.resize((self.side, self.side), _FILTERS[self.filter]))


def as_official(asked: Resampling, source: str) -> tuple[Subset, Decode]:
    """For the enlarged patches of BAPPS: by default, the published view."""

    def decode(data: bytes, _: str) -> np.ndarray:
        image = open_patch(data)
        if asked.size is None and image.width != image.height:
            shape = Shape(image.height, image.width)
            raise BappsError(f"it is {shape}, among square patches: {_FOR_MIXED_SIZES}")
        return asked.apply(image)

    return Subset(size=asked.side, view=asked.official_view, source=source), decode


def as_ordinary(asked: Resampling, source: str, first: ImageFile) -> tuple[Subset, Decode]:
    """For any other images, which are read like photos. By default all keep the size of `first`."""
    shape = Shape(*first.read(_upright).shape[:2])
    if asked.size is None and asked.method:
        raise BappsError(f"these images keep their {shape}, so --resample needs a --size")
    if asked.size is None and max(shape) > MOST_SIZE:
        raise BappsError(f"{first.origin} is {shape}, over the limit of {MOST_SIZE}: give a --size")
    if asked.size and shape.height != shape.width:
        note(f"images of {shape} are squeezed to squares of {asked.size} px (--size)")
    entry = Subset(size=asked.size or shape, view=NATIVE, source=source)

    def decode(data: bytes, suffix: str) -> np.ndarray:
        pixels = _upright(data, suffix)
        if (found := Shape(*pixels.shape[:2])) == entry.shape:
            return pixels
        if asked.size is None:
            raise BappsError(f"it is {found}, but {first.origin} is {shape}: {_FOR_MIXED_SIZES}")
        entry.view = asked.filter  # The view stays native only if no image had to be resized.
        return asked.apply(Image.fromarray(pixels))

    return entry, decode


def as_exported(asked: Resampling, exported: Subset) -> tuple[Subset, Decode]:
    """For an export: by default, the patches as they were. Else its files, resized as asked."""
    shape, is_enlarged = exported.shape, exported.size == PATCH_SIZE
    keeps_size = asked.size in (None, exported.size)
    is_unchanged = keeps_size and (not is_enlarged or asked.method in (None, "nearest"))

    def decode(data: bytes, _: str) -> np.ndarray:
        patch = np.asarray(open_patch(data))
        # A square below 256 px may be enlarged in its file: earlier exports did so to every size.
        if patch.shape[0] == patch.shape[1] == OFFICIAL_SIZE > shape.height == shape.width:
            patch = shrink(patch, shape.height)
        if patch.shape[:2] != shape:
            raise BappsError("it does not have the size that it was exported in")
        return patch if is_unchanged else asked.apply(Image.fromarray(as_in_folders(patch)))

    if is_unchanged:
        return Subset(size=shape, view=exported.view, source=exported.source), decode
    view = asked.official_view if is_enlarged else asked.filter
    if exported.view != NATIVE:
        view = f"{exported.view}, then {asked.filter}"
    return Subset(size=asked.side, view=view, source=exported.source), decode


def as_in_folders(patch: np.ndarray) -> np.ndarray:
    """Exported folders enlarge a patch of 64 px, as the official files do, and no other."""
    return enlarge(patch) if patch.shape[:2] == (PATCH_SIZE, PATCH_SIZE) else patch


def open_patch(data: bytes, _suffix: str = "") -> Image.Image:
    """Decode as the reference loader does, with no regard to colour profiles or orientation."""
    try:
        image = Image.open(io.BytesIO(data), formats=["PNG", "JPEG", "BMP", "PPM"])
        if max(image.size) <= MOST_SIZE:
            image.load()
            return image if image.mode == "RGB" else image.convert("RGB")
    except Exception as error:  # Decoders raise errors of every type on damaged bytes.
        raise BappsError("the file is damaged, cut short or not an image") from error
    raise BappsError(f"{image.width}×{image.height} is over the limit of {MOST_SIZE} px")


def _upright(data: bytes, suffix: str) -> np.ndarray:
    return reading.decode(data, suffix).pixels()
