"""Round trips through real encoders. `codec_versions` names the versions that decide the bytes."""

import io
from typing import Any, cast

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from distortions.errors import SpecError
from distortions.images import LARGEST_SIDE, Pixels
from distortions.operator import Aliases, Operator
from distortions.parameters import Graded, Uniform


class Jpeg(Operator):
    """JPEG at `quality`, with 4:2:0 chroma."""

    aliases = Aliases("JPEG", "JPEG", "JPEG compression", "JPEG compression")
    quality = Graded(90, 45, 18, 7, 1, limits=(1, 100))

    @staticmethod
    def apply(image: Pixels, quality: int) -> Pixels:
        # OpenCV writes what Pillow writes, with less overhead, but it takes blue first.
        bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        data = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
        return simplejpeg.decode_jpeg(data, buffer=bgr)


def _encoded(image: Pixels, codec: str, largest: int = LARGEST_SIDE, **options: Any) -> bytes:
    if max(image.shape) > largest:
        raise SpecError(f"{codec} holds at most {largest:,} pixels a side: use a smaller image")
    file = io.BytesIO()
    Image.fromarray(image).save(file, codec, **options)
    return file.getvalue()


def webp_file(image: Pixels, quality: int, effort: int) -> bytes:
    return _encoded(image, "WEBP", 16_383, quality=quality, method=effort)


def avif_file(image: Pixels, quality: int, speed: int) -> bytes:
    # The bytes would otherwise depend on the number of cores.
    return _encoded(image, "AVIF", 16_384, quality=quality, speed=speed, max_threads=1)


def decoded(file: bytes) -> Pixels:
    with Image.open(io.BytesIO(file)) as image:
        return np.array(image)


class Jpeg2000(Operator):
    """JPEG 2000 with the integer wavelet, cut down to about `psnr` decibels."""

    aliases = Aliases(kadid="JPEG 2000", tid="JPEG 2000 compression")
    libraries = ("pillow", "jpg_2000")
    psnr = Graded(44.0, 36.5, 31.5, 27, 22, limits=(10, 70))

    @staticmethod
    def apply(image: Pixels, psnr: float) -> Pixels:
        return decoded(
            _encoded(
                image, "JPEG2000", quality_mode="dB", quality_layers=[psnr], mct=1, no_jp2=True
            )
        )


class Webp(Operator):
    """Lossy WebP at `quality`; `effort` is the encoder's method."""

    libraries = ("pillow", "webp")
    quality = Graded(92, 55, 16, 4, 0, limits=(0, 100))
    effort = Uniform(2, 2, limits=(0, 6))

    @staticmethod
    def apply(image: Pixels, quality: int, effort: int) -> Pixels:
        data = np.frombuffer(webp_file(image, quality, effort), np.uint8)
        return cv2.cvtColor(cast(Pixels, cv2.imdecode(data, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)


class Avif(Operator):
    """AVIF at `quality`, with 4:2:0 chroma; `speed` is the encoder's preset."""

    libraries = ("pillow", "avif", "aom")
    quality = Graded(82, 55, 36, 20, 0, limits=(0, 99))
    speed = Uniform(10, 10, limits=(0, 10))

    @staticmethod
    def apply(image: Pixels, quality: int, speed: int) -> Pixels:
        return decoded(avif_file(image, quality, speed))
