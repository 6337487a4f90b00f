"""From a file's samples to 8-bit sRGB."""

import copy
import functools
import io

import numpy as np
from PIL import Image, ImageCms

from bapps._support.errors import BappsError

_MODE_OF_SPACE = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}


class Converter:
    """Converts H×W×C samples of 8 or 16 bits. What is transparent becomes white."""

    def __init__(self, mode: str, profile: bytes | None) -> None:
        """`mode` is Pillow's name for the channels: L, LA, RGB, RGBA or CMYK."""
        self.has_alpha = mode.endswith("A")
        self._mode = mode.removesuffix("A")
        self._transform = _transform_to_srgb(profile, self._mode) if profile else None

    @property
    def keeps_8_bits(self) -> bool:
        """Whether 8-bit samples are sRGB already."""
        return self._mode == "RGB" and not self.has_alpha and self._transform is None

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        samples = np.atleast_3d(samples)
        colour = samples[..., :-1] if self.has_alpha else samples
        if colour.dtype == np.uint8:
            pixels = self._convert(colour)
        elif self._transform:
            pixels = ((self._convert_deep(colour) + 128) // 257).astype(np.uint8)
        else:
            pixels = self._convert(((colour.astype(np.uint32) + 128) // 257).astype(np.uint8))
        if not self.has_alpha:
            return pixels
        opaque = np.iinfo(samples.dtype).max
        ink = (255 - pixels) * samples[..., -1:].astype(np.uint32)
        return (255 - (ink + opaque // 2) // opaque).astype(np.uint8)

    def floats(self, samples: np.ndarray) -> np.ndarray:
        """Convert to floats on [0, 1], which keep all 16 bits."""
        if samples.dtype == np.uint8:
            return self(samples) / np.float32(255)
        samples = np.atleast_3d(samples)
        colour = samples[..., :-1] if self.has_alpha else samples
        levels = self._convert_deep(colour) if self._transform else colour
        pixels = np.broadcast_to(levels, (*levels.shape[:2], 3)).astype(np.float32) / 65535
        return 1 - (1 - pixels) * samples[..., -1:] / 65535 if self.has_alpha else pixels

    def with_profile_of(self, other: "Converter") -> "Converter | None":
        """This converter with the other's profile, if only the other has one, and it fits."""
        fitting = ("L", "RGB") if self._mode == "L" else (self._mode,)
        if self._transform or not other._transform or other._transform.input_mode not in fitting:
            return None
        borrowing = copy.copy(self)
        borrowing._transform = other._transform
        return borrowing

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
        # bands. So interpolate between the conversions of the corners of the enclosing simplex.
        corner, rest = np.divmod(colour, 257)
        total = np.zeros((*colour.shape[:2], 3), np.int32)
        above = 257
        for level in [*np.moveaxis(np.sort(rest)[..., ::-1, None], 2, 0), 0]:
            total += (above - level) * self._convert((corner + (rest >= above)).astype(np.uint8))
            above = level
        return total


@functools.lru_cache(maxsize=16)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is itself sRGB, so that such files keep their exact values."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        space = source.profile.xcolor_space.strip()
        if _MODE_OF_SPACE.get(space) != mode and (space, mode) != ("RGB", "L"):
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
