"""The steps that FSIM and GMSD share, with the borders of their authors' MATLAB code."""

from torch import Tensor
from torch.nn import functional

from bapps.metrics.formulas import squared_slope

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
    return _root(a * a + b * b)


def gradient_magnitude(planes: Tensor, corner: float, middle: float) -> Tensor:
    """Differentiate along each axis, and smooth along the other by (corner, middle, corner)."""
    padded, (height, width) = functional.pad(planes, (1, 1, 1, 1)), planes.shape[-2:]

    def line(top: int) -> tuple[Tensor, Tensor, Tensor]:
        left, centre, right = (
            padded.narrow(-2, top, height).narrow(-1, at, width) for at in range(3)
        )
        return left, centre, right

    return _root(squared_slope(line(0), line(1)[::2], line(2), corner, middle))


def _root(squares: Tensor) -> Tensor:
    return squares.clamp_min(1e-20).sqrt()
