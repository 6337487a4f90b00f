"""From a file's samples to 8-bit sRGB."""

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

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        samples = np.atleast_3d(samples)
        colour = samples[..., :-1] if self.has_alpha else samples
        if colour.dtype == np.uint8:
            pixels = self._convert(colour)
        elif self._transform:
            pixels = self._convert_deep(colour)
        else:
            pixels = self._convert(((colour.astype(np.uint32) + 128) // 257).astype(np.uint8))
        if not self.has_alpha:
            return pixels
        opaque = np.iinfo(samples.dtype).max
        ink = (255 - pixels) * samples[..., -1:].astype(np.uint32)
        return (255 - (ink + opaque // 2) // opaque).astype(np.uint8)

    def _convert(self, colour: np.ndarray) -> np.ndarray:
        if self._mode == "RGB" and not self._transform:
            return colour
        image = Image.frombytes(self._mode, colour.shape[1::-1], colour.tobytes())
        if self._transform:
            return np.asarray(self._transform.apply(image.convert(self._transform.input_mode)))
        return np.asarray(image.convert("RGB"))

    def _convert_deep(self, colour: np.ndarray) -> np.ndarray:
        # Pillow converts only 8-bit colour, and rounding a wide gamut to 8 bits first leaves
        # bands. So interpolate between the conversions of the corners of the enclosing simplex.
        corner, rest = np.divmod(colour, 257)
        total = np.zeros((*colour.shape[:2], 3), np.int32)
        above = 257
        for level in [*np.moveaxis(np.sort(rest)[..., ::-1, None], 2, 0), 0]:
            total += (above - level) * self._convert((corner + (rest >= above)).astype(np.uint8))
            above = level
        return ((total + 128) // 257).astype(np.uint8)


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
