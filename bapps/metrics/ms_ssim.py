"""MS-SSIM (Wang, Simoncelli and Bovik, 2003), as the distance 1 − index.

For each sRGB channel, the index is a weighted product of SSIM's mean structure term at five
scales, joined by luminance at the coarsest. Five scales need 161 pixels a side. Smaller images use
the finest scales that fit, three for 64 pixels, with the weights scaled up to the same sum.

>>> image = torch.rand(1, 3, 64, 64)
>>> MSSSIM("ms-ssim", value_range=(0, 1))(image, image)
tensor([0.])
"""

import torch
from torch import Tensor
from torch.nn import functional

from bapps.metrics.base import Images, Similarity
from bapps.metrics.ssim import WINDOW, ssim_terms

WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
# The value at which a factor of 0 or less gets its gradient.
STAND_IN_FACTOR = 0.1


def ms_ssim(x: Tensor, y: Tensor) -> Tensor:
    """Return the N indices of N×C×H×W images on [0, 1]."""
    factors = []
    for _ in range(scale_count(min(x.shape[2:])) - 1):
        factors.append(ssim_terms(x, y)[1].mean(dim=(2, 3)))
        x, y = (functional.avg_pool2d(image, 2, ceil_mode=True) for image in (x, y))
    return joined(torch.stack([*factors, torch.mul(*ssim_terms(x, y)).mean(dim=(2, 3))], dim=-1))


def scale_count(side: int) -> int:
    """How many scales hold a window, when each is half the size of the last."""
    return sum(1 for scale in range(len(WEIGHTS)) if side > (WINDOW - 1) * 2**scale)


def joined(factors: Tensor) -> Tensor:
    """Return the indices, from …×channels×scales factors.

    A negative factor makes its channel's index 0. That has no gradient, so a loss that started
    from noise would stay there. Such a channel gets the gradient that a small factor would give.
    """
    weights = factors.new_tensor(WEIGHTS[: factors.shape[-1]])
    is_positive = factors > 0
    lifted = torch.where(is_positive, factors, factors - factors.detach() + STAND_IN_FACTOR)
    indices = (lifted ** (weights * sum(WEIGHTS) / weights.sum())).prod(dim=-1)
    return torch.where(is_positive.all(dim=-1), indices, indices - indices.detach()).mean(dim=-1)


class MSSSIM(Similarity):
    min_size = WINDOW

    def distances(self, images: Images) -> Tensor:
        return 1 - torch.stack([ms_ssim(images[0], other) for other in images[1:]])
