"""The libraries whose version can decide an operator's bytes."""

import re

import cv2
import numpy as np
import PIL
import simplejpeg
from PIL import features


def codec_versions() -> dict[str, str]:
    """The versions to record beside distorted pixels: another encoder may compress differently.

    Returns:
        A version, or "absent", for each library and codec.

    Example:
        >>> import distortions
        >>> {"opencv", "jpeg", "webp", "avif"} <= distortions.codec_versions().keys()
        True
    """
    from PIL.AvifImagePlugin import get_codec_version

    jpeg = re.search(r"^\s*JPEG:\s*(.+)$", cv2.getBuildInformation(), re.MULTILINE)
    return {
        "opencv": cv2.__version__,
        "numpy": np.__version__,
        "pillow": PIL.__version__,
        "simplejpeg": simplejpeg.__version__,
        "jpeg": jpeg[1].strip() if jpeg else "absent",
        **{name: features.version(name) or "absent" for name in ("jpg_2000", "webp", "avif")},
        "aom": (features.check("avif") and get_codec_version("aom")) or "absent",
    }
