"""The steps that FSIM and GMSD share, with the borders of their authors' MATLAB code."""

from torch import Tensor
from torch.nn import functional

from bapps.metrics.base import Values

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


def similarity(a: Values, b: Values, constant: float) -> Values:
    """Return (2ab + c) / (a² + b² + c), in a form that is exactly 1 where a equals b."""
    shared, gap = a * (b + b) + constant, a - b
    return shared / (shared + gap * gap)


def squared_slope(
    above: tuple[Values, Values, Values],
    beside: tuple[Values, Values],
    below: tuple[Values, Values, Values],
    corner: float,
    middle: float,
) -> Values:
    """Return the squared gradient at a pixel, from its eight neighbours and a kernel's weights."""
    falling, rising = below[2] - above[0], above[2] - below[0]
    across = (falling + rising) * corner + (beside[1] - beside[0]) * middle
    down = (falling - rising) * corner + (below[1] - above[1]) * middle
    return across * across + down * down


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
