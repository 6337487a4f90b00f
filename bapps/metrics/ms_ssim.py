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

from bapps.metrics.base import Images, Metric
from bapps.metrics.ssim import WINDOW, ssim_terms

WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)


def ms_ssim(x: Tensor, y: Tensor) -> Tensor:
    """Return the N indices of N×C×H×W images on [0, 1]."""
    factors: list[Tensor] = []
    while True:
        luminance, structure = ssim_terms(x, y)
        if len(factors) + 1 == len(WEIGHTS) or (min(x.shape[2:]) + 1) // 2 < WINDOW:
            break
        factors.append(structure.mean(dim=(2, 3)))
        x, y = (functional.avg_pool2d(image, 2, ceil_mode=True) for image in (x, y))
    stacked = torch.stack([*factors, (luminance * structure).mean(dim=(2, 3))], dim=-1)
    weights = stacked.new_tensor(WEIGHTS[: len(factors) + 1])
    # A negative factor counts as 0. Clamping it to just that would make the gradient infinite.
    powers = stacked.clamp_min(1e-12) ** (weights * sum(WEIGHTS) / weights.sum()) * (stacked > 0)
    return powers.prod(dim=-1).mean(dim=1)


class MSSSIM(Metric):
    min_size = WINDOW

    def distances(self, images: Images) -> Tensor:
        return 1 - torch.stack([ms_ssim(images[0], other) for other in images[1:]])
