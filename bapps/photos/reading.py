"""Decoding image files of every form into upright sRGB.

Of several frames, the first is read. As in Pillow and OpenCV, PNG's `gAMA` and `cHRM` are not
applied. JPEG has no checksum: a missing stretch is noticed, but a few flipped bits may not be.
"""

import io
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from bapps._support.errors import BappsError, require
from bapps._support.files import AnyPath, as_path
from bapps.photos.colour import Converter
from bapps.photos.finding import HEIF_SUFFIXES, RAW_SUFFIXES
from bapps.photos.photo import Photo, halving_factor, unturned

MOST_PIXELS = 500_000_000
MOST_BYTES = 4 * 2**30
FULL_WHITE = 65535

_FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "AVIF", "GIF", "PPM", "JPEG2000"]
_HEIF_BRANDS = {b"heic", b"heix", b"hevc", b"heim", b"heis"}
_PLAIN_MODES = {"L", "LA", "RGB", "RGBA", "CMYK"}
_NCLX = re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL)
_CODED_COLOUR = {"AVIF": _NCLX, "HEIF": _NCLX, "PNG": re.compile(rb"\x04cICP(.)(.)", re.DOTALL)}
# H.273's numbers for BT.709, "unspecified" and BT.601. The curves also include sRGB and BT.2020.
_NEAR_SRGB_PRIMARIES, _NEAR_SRGB_TRANSFERS = {1, 2, 5, 6}, {1, 2, 6, 13, 14, 15}
# A large image that is packed more tightly than this is empty, or made to exhaust memory.
_LARGE_PIXELS, _MOST_PIXELS_A_BYTE = 2**25, 1000
_JPEG_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
_MOST_JPEG_FACTOR = 8
"""libjpeg can shrink by up to this while it decodes."""
_STRAY_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_MOST_STRAY_BYTES = 16
"""Some cameras leave a few unused bytes after the pixels of a sound JPEG."""
_Tag = ExifTags.Base
# The values of TIFF's tags.
_WHITE_IS_ZERO, _PREMULTIPLIED, _SEPARATE_PLANES, _SIGNED = 0, 1, 2, 2
_pillow_limit = threading.RLock()

# Pillow refuses a PNG with over 1 MB of compressed metadata, which Photoshop's history can exceed.
# Its limit on all of a file's metadata stays.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


def read_photo(path: AnyPath, *, white: int | None = None) -> np.ndarray:
    """Read an image file as the build does: upright, in sRGB, with transparency laid over white.

    Args:
        path: A file of any form that docs/photos.md lists.
        white: The value of white, if the file has 16 bits: 4095 for 12-bit data. By default 65535.

    Returns:
        A `uint8` array, H×W×3.

    Example:
        >>> from PIL import Image
        >>> Image.new("LA", (4, 3), (0, 0)).save("transparent.png")
        >>> pixels = read_photo("transparent.png")
        >>> pixels.shape, pixels[0, 0].tolist()
        ((3, 4, 3), [255, 255, 255])
    """
    check_white(white)
    return open_photo(as_path(path), white).pixels()


def check_white(white: int | None) -> None:
    if white is not None and white not in range(255, FULL_WHITE + 1):
        raise BappsError(
            f"white is a whole number from 255 to {FULL_WHITE}, such as 4095 for 12 bits; "
            f"got {white!r}"
        )


def open_photo(path: Path, white: int | None = None) -> Photo:
    """Decode an image file. An error names it."""
    if not path.is_file():
        raise BappsError(f"there is no file {path}")
    try:
        return decode(read_bytes(path), path.suffix, white=white)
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
    data: bytes,
    suffix: str,
    shorter_side: int | None = None,
    *,
    lenient: bool = False,
    white: int | None = None,
) -> Photo:
    """Decode a file's bytes, halving the picture until it is within any `shorter_side`.

    `lenient` accepts a JPEG that is damaged in its middle. Older datasets may have rows of one.
    `white` is the value of white in files of 16 bits.
    """
    with _naming_damage():
        image = _open(data, suffix)
        if image is None:
            with _open_raw(data) as raw:
                # LibRaw's default curve is BT.709's; these numbers are sRGB's.
                photo = Photo.of(raw.postprocess(use_camera_wb=True, gamma=(2.4, 12.92)))
        elif image.format in ("JPEG", "MPO"):
            factor = min(halving_factor(*image.size, shorter_side), _MOST_JPEG_FACTOR)
            convert = Converter(image.mode, image.info.get("icc_profile"))
            samples = _jpeg_samples(image, data, factor, lenient)
            photo = Photo(samples, convert, _orientation(image), factor)
        else:
            photo = _decode_at_full_size(image, data, white)
        return photo.within(shorter_side)


def _decode_at_full_size(image: ImageFile, data: bytes, white: int | None) -> Photo:
    tags, bits = _tiff_tags(image), _bits(image, data)
    _check_tiff(image, bits)
    # Pillow and OpenCV turn a TIFF upright by themselves, and Pillow then drops the tag.
    orientation = _orientation(image) if tags else 1
    if bits == 16 and _has_plain_planes(image):
        import tifffile

        planes = tifffile.imread(io.BytesIO(data), key=0)[: len(image.mode)]
        samples, mode = np.dstack(list(planes)), image.mode
    elif bits > 8 and image.format == "JPEG2000" and not image.mode.startswith("I;16"):
        # Pillow rounds to 8 bits in the same way, but turns the brightest values black.
        samples, mode = _samples_from_opencv(image, data)
        halves = samples >> (bits - 9)
        samples = np.minimum((halves + 1) >> 1, 255).astype(np.uint8)
    elif bits == 16 and _needs_opencv(image, data, white):
        samples, mode = _samples_from_opencv(image, data)
        samples = unturned(samples, orientation)
    else:
        samples, mode = _samples_from_pillow(image)
        samples = unturned(samples, orientation)
    # Asked for EXIF that a PNG does not have, Pillow would decode the pixels to look behind them.
    if not tags and (not image.tile or b"eXIf" in data):
        orientation = _orientation(image)
    convert, peak = Converter(mode, image.info.get("icc_profile")), None
    colour = samples[..., :-1] if convert.has_alpha else samples
    if bits == 16:
        peak = int(colour.max()) * (257 if colour.dtype == np.uint8 else 1)
        _stretch(colour, peak, int(white or FULL_WHITE))
    elif bits == 12 and tags:
        _stretch(colour, peak=0, white=4095)
    # Pillow inverts such a TIFF only if it has 8 bits or fewer.
    if bits > 8 and tags.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
        samples = FULL_WHITE - samples
    return Photo(samples, convert, orientation, peak=peak)


def _stretch(samples: np.ndarray, peak: int, white: int) -> None:
    """Scale 16-bit samples in place, so that `white` becomes 65535."""
    if white == FULL_WHITE:
        return
    if samples.dtype == np.uint8:
        raise BappsError("only the upper 8 of its 16 bits can be read: save it as PNG")
    if peak > white:
        raise BappsError(f"its values reach {peak}, which is above the stated white of {white}")
    levels = (np.arange(white + 1, dtype=np.uint32) * FULL_WHITE + white // 2) // white
    samples[...] = levels.astype(np.uint16)[samples]


def _tiff_tags(image: Image.Image) -> Mapping[int, Any]:
    return getattr(image, "tag_v2", {})


def _bits(image: ImageFile, data: bytes) -> int:
    """The bits of a sample. Depths that Pillow scales by itself may count as 8."""
    if image.format == "PNG":
        return data[24]
    if image.format == "TIFF":
        return max(_tiff_tags(image).get(_Tag.BitsPerSample, (1,)))
    if image.format == "PPM":
        layout = image.tile[0].args
        is_deep = layout == "I;16B" or (isinstance(layout, tuple) and layout[1] == FULL_WHITE)
        return 16 if is_deep else 8
    if image.format == "JPEG2000":  # The first channel's entry in the SIZ segment.
        return (data[data.index(b"\xff\x4f\xff\x51") + 42] & 0x7F) + 1
    return 8


def _check_tiff(image: Image.Image, bits: int) -> None:
    """Refuse the forms that would be misread without an error."""
    tags = _tiff_tags(image)
    if _SIGNED in tags.get(_Tag.SampleFormat, ()):
        raise BappsError("its samples are signed, and have no known range")
    if tags.get(_Tag.PlanarConfiguration) == _SEPARATE_PLANES:
        is_premultiplied = _PREMULTIPLIED in tags.get(_Tag.ExtraSamples, ())
        is_grey_with_alpha = len(image.getbands()) == 2
        if is_grey_with_alpha or (is_premultiplied and bits == 16 and _has_plain_planes(image)):
            raise BappsError("this kind of TIFF with a separate alpha plane cannot be read")


def _has_plain_planes(image: Image.Image) -> bool:
    """Whether it is an uncompressed TIFF with a plane a channel. Pillow misreads 16 bits of one."""
    is_planar = _tiff_tags(image).get(_Tag.PlanarConfiguration) == _SEPARATE_PLANES
    return is_planar and len(image.getbands()) > 1 and image.info["compression"] == "raw"


def _needs_opencv(image: Image.Image, data: bytes, white: int | None) -> bool:
    """Whether OpenCV is to read a 16-bit file, of which Pillow would keep the upper 8 bits."""
    tags = _tiff_tags(image)
    is_planar = tags.get(_Tag.PlanarConfiguration) == _SEPARATE_PLANES
    is_premultiplied = _PREMULTIPLIED in tags.get(_Tag.ExtraSamples, ())
    if image.mode not in ("RGB", "RGBA") or is_planar or is_premultiplied:
        return False
    is_colour_png = image.format == "PNG" and data[25] in (2, 6)
    # Datasets hold Pillow's reading of the rarer forms, which must stay unless `white` is given.
    return is_colour_png or (image.format, image.mode) == ("TIFF", "RGB") or white is not None


def _samples_from_opencv(image: Image.Image, data: bytes) -> tuple[np.ndarray, str]:
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise BappsError("the file is damaged or cut short")
    if image.has_transparency_data:
        return cv2.cvtColor(samples, cv2.COLOR_BGRA2RGBA), "RGBA"
    return cv2.cvtColor(samples, cv2.COLOR_BGRA2RGB), "RGB"


def _samples_from_pillow(image: Image.Image) -> tuple[np.ndarray, str]:
    is_huge = image.width * image.height > (Image.MAX_IMAGE_PIXELS or MOST_PIXELS)
    with _lifting_pillow_limit() if is_huge else nullcontext():
        image.load()
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        grey = np.asarray(image).astype(np.uint16)
        if "transparency" not in image.info:
            return grey, "L"
        return np.dstack([grey, (grey != image.info["transparency"]) * np.uint16(FULL_WHITE)]), "LA"
    if image.mode in ("I", "F", "LAB"):
        raise BappsError(f"its samples (mode {image.mode}) have no known range or colour space")
    if image.mode not in _PLAIN_MODES or "transparency" in image.info:
        mode = "L" if image.mode in ("1", "L", "La") else "RGB"
        image = image.convert(f"{mode}A" if image.has_transparency_data else mode)
    return np.asarray(image), image.mode


def _jpeg_samples(image: Image.Image, data: bytes, factor: int, lenient: bool) -> np.ndarray:
    """The samples of an opened JPEG, smaller by a `factor` of 1, 2, 4 or 8.

    Pillow silences libjpeg's warnings, which are the only sign that the middle of a file is missing
    or overwritten. simplejpeg reports them, and gives the same pixels.
    """
    # Asked for the full size of a tiny image, simplejpeg may shrink it and round the size back up.
    width, height = (-(-side // factor) if factor > 1 else 0 for side in image.size)
    try:
        samples = simplejpeg.decode_jpeg(
            data, _JPEG_SPACES[image.mode], min_width=width, min_height=height
        )
    except ValueError as warning:
        if not lenient and _means_damage(str(warning), data):
            raise BappsError(f"the file is damaged or cut short ({warning})") from None
        # simplejpeg also stops at harmless oddities, and at rare chroma layouts.
        image.draft(None, (image.width // factor, image.height // factor))
        return np.asarray(image)
    # Files store CMYK inverted.
    return 255 - samples if image.mode == "CMYK" else samples


def _means_damage(warning: str, data: bytes) -> bool:
    stray = _STRAY_BYTES.search(warning)
    if stray is None:
        return warning.startswith("Corrupt JPEG data")
    count, marker = int(stray[1]), int(stray[2], 16)
    follows_pixels = 0xD0 <= marker <= 0xDA or marker == 0xC4
    is_padding = marker == 0xD9 and data.endswith(bytes(count) + b"\xff\xd9")
    return follows_pixels and count > _MOST_STRAY_BYTES and not is_padding


def _open(data: bytes, suffix: str) -> ImageFile | None:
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
    tags = _tiff_tags(image)
    is_preview = tags.get(_Tag.NewSubfileType, 0) & 1
    return None if is_preview or _Tag.DNGVersion in tags else image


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
        return int(image.getexif().get(_Tag.Orientation, 1))
    return 1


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
