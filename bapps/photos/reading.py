"""Decoding image files of every form into upright sRGB."""

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from bapps._support.errors import BappsError, require
from bapps._support.files import AnyPath, as_path
from bapps.photos import jpeg
from bapps.photos.colour import Converter
from bapps.photos.finding import HEIF_SUFFIXES, RAW_SUFFIXES
from bapps.photos.photo import Photo, halving_factor

MOST_PIXELS = 500_000_000
MOST_BYTES = 4 * 2**30

_FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "AVIF", "GIF", "PPM", "JPEG2000"]
_HEIF_BRANDS = {b"heic", b"heix", b"hevc", b"heim", b"heis"}
_PLAIN_MODES = {"L", "LA", "RGB", "RGBA", "CMYK"}
_NCLX = re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL)
_CODED_COLOUR = {"AVIF": _NCLX, "HEIF": _NCLX, "PNG": re.compile(rb"\x04cICP(.)(.)", re.DOTALL)}
# BT.709, unspecified and BT.601; and for the curve, sRGB and SDR BT.2020 too.
_NEAR_SRGB_PRIMARIES, _NEAR_SRGB_TRANSFERS = {1, 2, 5, 6}, {1, 2, 6, 13, 14, 15}
# A large image that is packed more tightly than this is empty, or made to exhaust memory.
_LARGE_PIXELS, _MOST_PIXELS_A_BYTE = 2**25, 1000
_pillow_limit = threading.RLock()

# Pillow refuses a PNG with over 1 MB of compressed metadata, which Photoshop's history can exceed.
# Its limit on all of a file's metadata stays.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


def read_photo(path: AnyPath) -> np.ndarray:
    """Read an image file as the build does: upright, in sRGB, with transparency laid over white.

    Args:
        path: A file of any form that docs/photos.md lists.

    Returns:
        A `uint8` array, H×W×3.

    Example:
        >>> from PIL import Image
        >>> Image.new("LA", (4, 3), (0, 0)).save("transparent.png")
        >>> pixels = read_photo("transparent.png")
        >>> pixels.shape, pixels[0, 0].tolist()
        ((3, 4, 3), [255, 255, 255])
    """
    return open_photo(as_path(path)).pixels()


def open_photo(path: Path) -> Photo:
    """Decode an image file. An error names it."""
    if not path.is_file():
        raise BappsError(f"there is no file {path}")
    try:
        return decode(read_bytes(path), path.suffix)
    except BappsError as error:
        raise BappsError(f"cannot read {path}: {error}") from error
    except MemoryError:
        raise BappsError(f"cannot read {path}: too little memory for its pixels") from None


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MOST_BYTES:
        raise BappsError(f"the file is over the limit of {MOST_BYTES >> 30} GiB")
    return path.read_bytes()


def measure(data: bytes, suffix: str) -> tuple[int, int]:
    """The stored width and height, from the header. A PNG's checksums are tested too."""
    with _naming_damage():
        image = _open(data, suffix)
        if image is None:
            with _open_raw(data) as raw:
                return raw.sizes.width, raw.sizes.height
        size = image.size
        if image.format == "PNG":
            image.verify()
        return size


def decode(
    data: bytes, suffix: str, shorter_side: int | None = None, *, lenient: bool = False
) -> Photo:
    """Decode a file's bytes, halving the picture until it is within any `shorter_side`.

    `lenient` accepts a JPEG that is damaged in its middle. Older datasets may have rows of one.
    """
    with _naming_damage():
        image = _open(data, suffix)
        if image is None:
            with _open_raw(data) as raw:
                # LibRaw's default curve is BT.709's; these numbers are sRGB's.
                pixels = raw.postprocess(use_camera_wb=True, gamma=(2.4, 12.92))
            return Photo.of(pixels).within(shorter_side)
        profile = image.info.get("icc_profile")
        if image.format in ("JPEG", "MPO"):
            factor = min(halving_factor(*image.size, shorter_side), jpeg.MOST_FACTOR)
            samples = jpeg.decode_jpeg(image, data, factor, lenient)
            photo = Photo(samples, Converter(image.mode, profile), _orientation(image), factor)
        elif _has_deep_planes(image):
            photo = _decode_deep_planes(image, data, profile)
        elif _has_deep_colour(image, data):
            photo = _decode_deep_colour(image, data, profile)
        else:
            photo = _decode_with_pillow(image, profile)
        return photo.within(shorter_side)


def _decode_with_pillow(image: Image.Image, profile: bytes | None) -> Photo:
    is_huge = image.width * image.height > (Image.MAX_IMAGE_PIXELS or MOST_PIXELS)
    with _lifting_pillow_limit() if is_huge else nullcontext():
        image.load()
    # Read after loading: Pillow turns a TIFF by itself, and then drops the tag.
    orientation = _orientation(image)
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return _deep_grey(image, profile, orientation)
    if image.mode in ("I", "F", "LAB"):
        raise BappsError(f"its samples (mode {image.mode}) have no known range or colour space")
    if image.mode not in _PLAIN_MODES or "transparency" in image.info:
        mode = "L" if image.mode in ("1", "L") else "RGB"
        image = image.convert(f"{mode}A" if image.has_transparency_data else mode)
    return Photo(image, Converter(image.mode, profile), orientation)


def _open(data: bytes, suffix: str) -> Image.Image | None:
    """Read the header. None stands for a RAW file, in which Pillow would find the thumbnail."""
    if not data:
        raise BappsError("the file is empty")
    if suffix.lower() in RAW_SUFFIXES:
        return None
    formats = _FORMATS
    if suffix.lower() in HEIF_SUFFIXES or data[8:12] in _HEIF_BRANDS:
        require("pillow_heif", "heic", "HEIC").register_heif_opener()
        formats = [*formats, "HEIF"]
    try:
        with _lifting_pillow_limit():
            image = Image.open(io.BytesIO(data), formats=formats)
    except UnidentifiedImageError:
        raise BappsError(_why_unreadable(data)) from None
    _check_pixels(*image.size, data)
    _check_coded_colour(image, data)
    tags = getattr(image, "tag_v2", {})
    is_preview = tags.get(ExifTags.Base.NewSubfileType, 0) & 1
    return None if is_preview or ExifTags.Base.DNGVersion in tags else image


def _open_raw(data: bytes) -> Any:
    raw = require("rawpy", "raw", "a RAW photo").imread(io.BytesIO(data))
    _check_pixels(raw.sizes.width, raw.sizes.height, data)
    return raw


def _why_unreadable(data: bytes) -> str:
    if data.startswith(b"\xff\xd8"):
        return "a JPEG that is damaged, or has more than 8 bits a sample"
    if data.startswith((b"II*\0", b"MM\0*")):
        return "a TIFF that is damaged, or holds floating-point or other unusual samples"
    return "not an image of a known format, or its header is damaged"


def _check_pixels(width: int, height: int, data: bytes) -> None:
    if width * height > MOST_PIXELS:
        raise BappsError(f"{width}×{height} is over the limit of {MOST_PIXELS // 10**6} megapixels")
    if width * height > max(_LARGE_PIXELS, _MOST_PIXELS_A_BYTE * len(data)):
        raise BappsError(
            f"it claims {width}×{height} pixels, but its {len(data):,} bytes cannot hold a photo "
            "of that size"
        )


def _check_coded_colour(image: Image.Image, data: bytes) -> None:
    """Some formats can name their colour space by H.273's numbers, which Pillow ignores."""
    pattern = _CODED_COLOUR.get(image.format or "")
    if pattern and not image.info.get("icc_profile") and (codes := pattern.search(data, 0, 4096)):
        primaries, transfer = ord(codes[1]), ord(codes[2])
        if primaries not in _NEAR_SRGB_PRIMARIES or transfer not in _NEAR_SRGB_TRANSFERS:
            raise BappsError("wide-gamut or HDR without an ICC profile: convert it to sRGB")


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation. Unreadable EXIF says nothing about the pixels, so it counts as none."""
    with suppress(Exception), _pillow_limit, warnings.catch_warnings(action="ignore"):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _has_deep_planes(image: Image.Image) -> bool:
    """Whether it is an uncompressed 16-bit TIFF with a plane a channel, which Pillow misreads."""
    tags = getattr(image, "tag_v2", {})
    return (
        image.mode in ("RGB", "RGBA", "CMYK")
        and tags.get(ExifTags.Base.PlanarConfiguration) == 2
        and 16 in tags.get(ExifTags.Base.BitsPerSample, ())
        and image.info["compression"] == "raw"
    )


def _decode_deep_planes(image: Image.Image, data: bytes, profile: bytes | None) -> Photo:
    import tifffile

    planes = tifffile.imread(io.BytesIO(data), key=0)[: len(image.mode)]
    return Photo(np.dstack(list(planes)), Converter(image.mode, profile), _orientation(image))


def _has_deep_colour(image: Image.Image, data: bytes) -> bool:
    """Whether Pillow would drop the low 8 bits of each sample."""
    if image.format == "PNG":
        depth, is_grey = data[24], data[25] in (0, 4)
        return depth == 16 and not is_grey
    tags = getattr(image, "tag_v2", {})
    is_interleaved = tags.get(ExifTags.Base.PlanarConfiguration, 1) == 1
    return (
        image.mode == "RGB" and is_interleaved and 16 in tags.get(ExifTags.Base.BitsPerSample, ())
    )


def _decode_deep_colour(image: Image.Image, data: bytes, profile: bytes | None) -> Photo:
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise BappsError("the file is damaged or cut short")
    has_alpha = image.has_transparency_data
    samples = cv2.cvtColor(samples, cv2.COLOR_BGRA2RGBA if has_alpha else cv2.COLOR_BGRA2RGB)
    # OpenCV turns a TIFF by itself. Asking Pillow for a PNG's late EXIF would decode it again.
    orientation = _orientation(image) if image.format == "PNG" and b"eXIf" in data else 1
    return Photo(samples, Converter("RGBA" if has_alpha else "RGB", profile), orientation)


def _deep_grey(image: Image.Image, profile: bytes | None, orientation: int) -> Photo:
    grey = np.asarray(image).astype(np.uint16)
    if "transparency" not in image.info:
        return Photo(grey, Converter("L", profile), orientation)
    alpha = (grey != image.info["transparency"]) * np.uint16(65535)
    return Photo(np.dstack([grey, alpha]), Converter("LA", profile), orientation)


@contextmanager
def _lifting_pillow_limit() -> Iterator[None]:
    """Pillow's own limit is below today's cameras, and can only be set for the whole process."""
    with _pillow_limit, warnings.catch_warnings(action="ignore"):
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except (BappsError, MemoryError):
        raise
    except Exception as error:  # Decoders raise errors of every type on damaged bytes.
        raise BappsError(f"the file is damaged or cut short ({error})") from error
