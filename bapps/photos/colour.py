"""From a file's samples to 8-bit sRGB."""

import functools
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageCms

from bapps._support.errors import BappsError

Colour = tuple[int, int, int]
BLACK, WHITE = (0, 0, 0), (255, 255, 255)

_MODE_OF_SPACE = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}


@dataclass(frozen=True)
class Converter:
    """Converts H×W×C samples of 8 or 16 bits."""

    mode: str
    """Pillow's name for the channels: L, LA, RGB, RGBA or CMYK."""
    profile: bytes | None
    background: Colour | None = WHITE
    """What shows through transparent pixels. With None, they show their own hidden colours."""

    def __post_init__(self) -> None:
        _ = self._transform  # A damaged profile is refused now, and not at the first cut.

    @property
    def has_alpha(self) -> bool:
        return self.mode.endswith("A")

    @property
    def changes_colours(self) -> bool:
        """Whether it has a profile other than sRGB."""
        return self._transform is not None

    @property
    def keeps_8_bits(self) -> bool:
        """Whether 8-bit samples are sRGB already."""
        return self.mode == "RGB" and not self.changes_colours

    def suits(self, other: "Converter") -> bool:
        """Whether the other's profile can serve these samples too."""
        return other._transform is None or _fits(other._transform.input_mode, self._mode)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        samples = np.atleast_3d(samples)
        colour = samples[..., :-1] if self.has_alpha else samples
        if colour.dtype == np.uint8:
            pixels = self._convert(colour)
        elif self._transform:
            pixels = ((self._convert_deep(colour) + 128) // 257).astype(np.uint8)
        else:
            pixels = self._convert(((colour.astype(np.uint32) + 128) // 257).astype(np.uint8))
        if not self.has_alpha or self.background is None:
            return pixels
        alpha, opaque = samples[..., -1:].astype(np.uint32), np.iinfo(samples.dtype).max
        mixed = pixels * alpha + np.array(self.background, np.uint32) * (opaque - alpha)
        return ((mixed + opaque // 2) // opaque).astype(np.uint8)

    def floats(self, samples: np.ndarray) -> np.ndarray:
        """Convert to floats on [0, 1], which keep all 16 bits."""
        if samples.dtype == np.uint8:
            return self(samples) / np.float32(255)
        samples = np.atleast_3d(samples)
        colour = samples[..., :-1] if self.has_alpha else samples
        is_plain = not self._transform and self._mode != "CMYK"
        levels = colour if is_plain else self._convert_deep(colour)
        pixels = np.broadcast_to(levels, (*levels.shape[:2], 3)).astype(np.float32) / 65535
        if not self.has_alpha or self.background is None:
            return pixels
        alpha = samples[..., -1:] / np.float32(65535)
        return pixels * alpha + np.array(self.background, np.float32) / 255 * (1 - alpha)

    @property
    def _mode(self) -> str:
        return self.mode.removesuffix("A")

    @property
    def _transform(self) -> ImageCms.ImageCmsTransform | None:
        return _transform_to_srgb(self.profile, self._mode) if self.profile else None

    def _convert(self, colour: np.ndarray) -> np.ndarray:
        if self._mode == "RGB" and not self._transform:
            return colour
        image = Image.frombytes(self._mode, colour.shape[1::-1], colour.tobytes())
        if self._transform:
            return np.asarray(self._transform.apply(image.convert(self._transform.input_mode)))
        return np.asarray(image.convert("RGB"))

    def _convert_deep(self, colour: np.ndarray) -> np.ndarray:
        """From 16-bit samples to 16-bit sRGB."""
        # Pillow converts only 8-bit colour, and rounding a wide gamut to 8 bits first leaves
        # bands. So convert the nearest 8-bit colours, and interpolate tetrahedrally between them.
        corner, rest = np.divmod(colour, 257)
        total = np.zeros((*colour.shape[:2], 3), np.int32)
        above = 257
        for level in [*np.moveaxis(np.sort(rest)[..., ::-1, None], 2, 0), 0]:
            total += (above - level) * self._convert((corner + (rest >= above)).astype(np.uint8))
            above = level
        return total


def _fits(mode_of_profile: str | None, mode: str) -> bool:
    return mode_of_profile == mode or (mode_of_profile, mode) == ("RGB", "L")


@functools.lru_cache(maxsize=16)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is itself sRGB, so that such files keep their exact values."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        space = source.profile.xcolor_space.strip()
        if not _fits(_MODE_OF_SPACE.get(space), mode):
            raise BappsError(f"its colour profile is for {space}, but its pixels are {mode}")
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, _MODE_OF_SPACE[space], "RGB")
    except (OSError, ImageCms.PyCMSError) as error:
        raise BappsError(f"its colour profile is damaged ({error})") from error
    if space == "RGB":
        lattice = (np.indices((16, 16, 16), np.uint8).T * 17).reshape(64, 64, 3)
        converted = np.asarray(transform.apply(Image.fromarray(lattice)), np.int16)
        if np.abs(converted - lattice).max() <= 1:
            return None
    return transform
