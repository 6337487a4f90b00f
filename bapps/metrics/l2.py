"""Mean squared error and PSNR, over sRGB values on [0, 1].

>>> black, white = torch.zeros(1, 3, 8, 8), torch.ones(1, 3, 8, 8)
>>> L2("l2", value_range=(0, 1))(black, white / 2)
tensor([0.2500])
>>> PSNR("psnr", value_range=(0, 1))(black, white / 10)
tensor([-20.])
"""

from typing import Any

import torch
from torch import Tensor

from bapps.metrics.base import Images, Metric

# In decibels: that of equal images. The cap keeps values and gradients finite.
HIGHEST_PSNR = 120


def decibels(errors: Tensor) -> Tensor:
    """Turn mean squared errors into minus the PSNR."""
    return 10 * errors.clamp_min(10 ** (-HIGHEST_PSNR / 10)).log10()


class L2(Metric):
    chunk_pixels = 2**20

    def distances(self, images: Images) -> Tensor:
        return torch.stack([(other - images[0]).square().mean((1, 2, 3)) for other in images[1:]])

    def maps(self, images: Images) -> Tensor:
        return torch.stack([(other - images[0]).square().mean(dim=1) for other in images[1:]])


class PSNR(L2):
    """The peak signal-to-noise ratio in decibels, negated so that lower is closer."""

    quoted_rises, unit = True, "dB"

    def distances(self, images: Images) -> Tensor:
        return decibels(super().distances(images))

    def quoted(self, distances: Any) -> Any:
        return -distances
