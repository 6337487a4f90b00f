"""MS-SSIM (Wang, Simoncelli and Bovik, 2003), as the distance 1 − index.

For each sRGB channel, the index is a weighted product of SSIM's mean structure term at five
scales, joined by luminance at the coarsest. Five scales need 161 pixels a side. Smaller images use
the finest scales that fit, three for 64 pixels, with the weights scaled up to the same sum.

>>> image = torch.rand(1, 3, 64, 64)
>>> MSSSIM("ms-ssim", value_range=(0, 1))(image, image)
tensor([0.])
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bapps.metrics.base import Images
from bapps.metrics.classical import Classical
from bapps.metrics.fused import RawImages
from bapps.metrics.ssim import WINDOW, fused_terms, ssim_terms

WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)


def ms_ssim(x: Tensor, y: Tensor) -> Tensor:
    """Return the N indices of N×C×H×W images on [0, 1]."""
    factors = []
    for _ in range(_scales(min(x.shape[2:])) - 1):
        factors.append(ssim_terms(x, y)[1].mean(dim=(2, 3)))
        x, y = (functional.avg_pool2d(image, 2, ceil_mode=True) for image in (x, y))
    return _joined(torch.stack([*factors, torch.mul(*ssim_terms(x, y)).mean(dim=(2, 3))], dim=-1))


def _scales(side: int) -> int:
    """How many scales hold a window, when each is half the size of the last."""
    return sum(1 for scale in range(len(WEIGHTS)) if side > (WINDOW - 1) * 2**scale)


def _joined(factors: Tensor) -> Tensor:
    """Return the indices, from …×channels×scales factors."""
    weights = factors.new_tensor(WEIGHTS[: factors.shape[-1]])
    # A negative factor counts as 0. Clamping it to just that would make the gradient infinite.
    powers = factors.clamp_min(1e-12) ** (weights * sum(WEIGHTS) / weights.sum()) * (factors > 0)
    return powers.prod(dim=-1).mean(dim=-1)


class MSSSIM(Classical):
    min_size = WINDOW

    def distances(self, images: Images) -> Tensor:
        return 1 - torch.stack([ms_ssim(images[0], other) for other in images[1:]])

    def fused(self, images: list[RawImages], count: int) -> np.ndarray:
        terms = fused_terms(images, count, _scales(min(images[0].height, images[0].width)))
        factors = np.concatenate([terms[..., :-1, 0], terms[..., -1:, 1]], axis=-1)
        return 1 - _joined(torch.from_numpy(factors)).numpy()
