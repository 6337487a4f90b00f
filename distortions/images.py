"""Pillow images and torch tensors to the arrays that operators work on, and back."""

import sys
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from PIL import Image

from distortions.errors import SpecError

# uint8 sRGB, H×W×3.
Pixels = np.ndarray
UINT8 = np.dtype(np.uint8)  # Comparing with this is faster than with np.uint8.

# OpenCV's warps address pixels with 16-bit integers.
LARGEST_SIDE = 32_000

USE_TRANSFORM = "distortions.Transform(distortion) takes floats, batches, grey images and labels"


def checked(image: Pixels) -> Pixels:
    """Return the image in contiguous memory, or say why it cannot be distorted."""
    if not isinstance(image, np.ndarray):
        raise SpecError(f"expected a NumPy array, not {type(image).__name__}")
    shape = image.shape
    if image.dtype != UINT8:
        raise SpecError(f"pixels must be uint8, not {image.dtype}; {USE_TRANSFORM}")
    if len(shape) != 3 or shape[2] != 3:
        raise SpecError(f"an array must be H×W×3, not {shape}; {USE_TRANSFORM}")
    if not (0 < shape[0] <= LARGEST_SIDE and 0 < shape[1] <= LARGEST_SIDE):
        raise SpecError(f"each side must have 1 to {LARGEST_SIDE:,} pixels, not {shape[:2]}")
    return np.ascontiguousarray(image)


def inner(image: Pixels, border: int) -> Pixels:
    """A view without the outer `border` pixels."""
    return image[border:-border, border:-border] if border else image


def mirrored(image: Pixels, border: int) -> Pixels:
    return cv2.copyMakeBorder(image, border, border, border, border, cv2.BORDER_REFLECT_101)


def through_array(function: Callable[[Pixels], Pixels], image: Any) -> Any:
    """Apply `function` to a Pillow image or a 3×H×W tensor, and return the same kind."""
    if isinstance(image, Image.Image):
        if image.mode.startswith(("I", "F")):
            raise SpecError(f"mode {image.mode} has over 8 bits: scale the image to 8-bit RGB")
        if not image.has_transparency_data:
            return Image.fromarray(function(np.asarray(image.convert("RGB"))))
        layers = np.asarray(image.convert("RGBA"))
        return Image.fromarray(np.dstack([function(layers[..., :3]), layers[..., 3]]))
    if not is_tensor(image):
        raise SpecError(
            "an image is a NumPy array, a Pillow image or a tensor, "
            f"not {type(image).__name__}; {USE_TRANSFORM}"
        )
    return as_tensor(function(tensor_pixels(image)), image)


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")  # whoever holds a tensor has imported it
    return torch is not None and isinstance(value, torch.Tensor)


def tensor_pixels(tensor: Any) -> Pixels:
    """A uint8 3×H×W tensor as an array."""
    if tensor.dtype != sys.modules["torch"].uint8 or tensor.ndim != 3 or tensor.shape[0] != 3:
        raise SpecError(
            f"a tensor must be uint8 and 3×H×W, not {tensor.dtype} and {tuple(tensor.shape)}; "
            + USE_TRANSFORM
        )
    return tensor.cpu().numpy().transpose(1, 2, 0)


def as_tensor(pixels: Pixels, like: Any) -> Any:
    """An array as a 3×H×W tensor, on the device of the tensor `like`."""
    return sys.modules["torch"].from_numpy(pixels).permute(2, 0, 1).contiguous().to(like.device)
