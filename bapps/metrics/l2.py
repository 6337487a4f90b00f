"""Mean squared error and PSNR, over sRGB values on [0, 1].

>>> black, white = torch.zeros(1, 3, 8, 8), torch.ones(1, 3, 8, 8)
>>> L2("l2", value_range=(0, 1))(black, white / 2)
tensor([0.2500])
>>> PSNR("psnr", value_range=(0, 1))(black, white / 10)
tensor([-20.])
"""

import torch
from torch import Tensor

from bapps.metrics.base import Images, Metric

# Caps the PSNR of identical images at 120 dB, which keeps values and gradients finite.
LEAST_ERROR = 1e-12


class L2(Metric):
    def distances(self, images: Images) -> Tensor:
        return torch.stack([(x - images[0]).square().mean(dim=(1, 2, 3)) for x in images[1:]])

    def maps(self, images: Images) -> Tensor:
        return torch.stack([(x - images[0]).square().mean(dim=1) for x in images[1:]])


class PSNR(L2):
    """The peak signal-to-noise ratio in decibels, negated so that lower is closer."""

    def distances(self, images: Images) -> Tensor:
        return 10 * torch.log10(super().distances(images).clamp_min(LEAST_ERROR))
