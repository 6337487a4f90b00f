"""Mean squared error and PSNR, over sRGB values on [0, 1].

>>> black, white = torch.zeros(1, 3, 8, 8), torch.ones(1, 3, 8, 8)
>>> L2("l2", value_range=(0, 1))(black, white / 2)
tensor([0.2500])
>>> PSNR("psnr", value_range=(0, 1))(black, white / 10)
tensor([-20.])
"""

import numpy as np
import torch
from torch import Tensor

from bapps.metrics.base import Images
from bapps.metrics.classical import Classical
from bapps.metrics.fused import RawImages

# Caps the PSNR of identical images at 120 dB, which keeps values and gradients finite.
LEAST_ERROR = 1e-12


class L2(Classical):
    chunk_pixels = 2**20

    def distances(self, images: Images) -> Tensor:
        return torch.stack([(other - images[0]).square().mean((1, 2, 3)) for other in images[1:]])

    def maps(self, images: Images) -> Tensor:
        return torch.stack([(other - images[0]).square().mean(dim=1) for other in images[1:]])

    def fused(self, images: list[RawImages], count: int) -> np.ndarray:
        from bapps.metrics.fused.l2 import mean_squares

        return np.array([mean_squares(images[0], other, count) for other in images[1:]])


class PSNR(L2):
    """The peak signal-to-noise ratio in decibels, negated so that lower is closer."""

    def distances(self, images: Images) -> Tensor:
        return _decibels(super().distances(images))

    def fused(self, images: list[RawImages], count: int) -> np.ndarray:
        return _decibels(torch.from_numpy(super().fused(images, count))).numpy()


def _decibels(errors: Tensor) -> Tensor:
    return 10 * errors.clamp_min(LEAST_ERROR).log10()
