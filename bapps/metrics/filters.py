"""The steps that FSIM and GMSD share, with the borders of their authors' MATLAB code."""

from torch import Tensor
from torch.nn import functional

YIQ = ((0.299, 0.587, 0.114), (0.596, -0.274, -0.322), (0.211, -0.523, 0.312))


def yiq(images: Tensor, channels: int = 3) -> Tensor:
    """Turn N×3×H×W sRGB on [0, 1] into the first channels of YIQ, on a scale of 255."""
    matrix = 255 * images.new_tensor(YIQ[:channels])
    return (matrix @ images.flatten(2)).unflatten(2, images.shape[2:])


def shrink(images: Tensor, factor: int) -> Tensor:
    """Average a box around every `factor`-th pixel, with zeros beyond the border."""
    if factor == 1:
        return images
    before, after = (factor - 1) // 2, factor // 2
    return functional.avg_pool2d(functional.pad(images, (before, after, before, after)), factor)


def length(a: Tensor, b: Tensor) -> Tensor:
    """Return √(a² + b²), with a finite gradient at 0."""
    return (a * a + b * b).clamp_min(1e-20).sqrt()


def gradient_magnitude(planes: Tensor, side: float, centre: float) -> Tensor:
    """Differentiate along each axis, and smooth along the other by (side, centre, side)."""
    padded = functional.pad(planes, (1, 1, 1, 1))

    def slope(along: int, across: int) -> Tensor:
        steps = padded.narrow(along, 2, planes.shape[along])
        steps = steps - padded.narrow(along, 0, planes.shape[along])
        before, middle, after = (steps.narrow(across, at, planes.shape[across]) for at in range(3))
        return before + after + centre / side * middle

    return side * length(slope(-1, -2), slope(-2, -1))


def similarity(a: Tensor, b: Tensor, constant: float) -> Tensor:
    """Return (2ab + c) / (a² + b² + c), in a form that is exactly 1 where a equals b."""
    shared = 2 * a * b + constant
    gap = a - b
    return shared / (shared + gap * gap)
