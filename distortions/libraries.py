"""The libraries whose version can decide an operator's bytes."""

import re

import cv2
import PIL
from PIL import features


def codec_versions() -> dict[str, str]:
    """Record these beside distorted pixels: another encoder may compress differently."""
    jpeg = re.search(r"^\s*JPEG:\s*(.+)$", cv2.getBuildInformation(), re.MULTILINE)
    return {
        "opencv": cv2.__version__,
        "pillow": PIL.__version__,
        "jpeg": jpeg[1].strip() if jpeg else "absent",
        **{name: features.version(name) or "absent" for name in ("jpg_2000", "webp", "avif")},
    }
