"""Mean squared error and PSNR, over sRGB values on [0, 1].

>>> black, white = torch.zeros(1, 3, 8, 8), torch.ones(1, 3, 8, 8)
>>> L2("l2", value_range=(0, 1))(black, white / 2)
tensor([0.2500])
>>> PSNR("psnr", value_range=(0, 1))(black, white / 10)
tensor([-20.])
"""

import cv2
import torch
from torch import Tensor

from bapps.metrics.base import Images, Metric
from bapps.metrics.modes import are_concrete

# Caps the PSNR of identical images at 120 dB, which keeps values and gradients finite.
LEAST_ERROR = 1e-12


def _mean_square(x: Tensor, y: Tensor) -> Tensor:
    if x.is_floating_point():
        return (x - y).square().mean(dim=(1, 2, 3))
    pairs = zip(x.flatten(1).numpy(), y.flatten(1).numpy(), strict=True)
    sums = [cv2.norm(a, b, cv2.NORM_L2SQR) for a, b in pairs]
    return torch.tensor(sums) / (x[0].numel() * 255**2)


class L2(Metric):
    chunk_pixels = 2**20

    def distances(self, images: Images) -> Tensor:
        return torch.stack([_mean_square(images[0], other) for other in images[1:]])

    def maps(self, images: Images) -> Tensor:
        ref, *others = (batch / 255 if batch.dtype == torch.uint8 else batch for batch in images)
        return torch.stack([(other - ref).square().mean(dim=1) for other in others])

    def scaled(self, batches: Images) -> Images:
        # OpenCV compares bytes in less time than it takes to convert them to floats.
        if are_concrete(*batches) and all(b.dtype == torch.uint8 and b.is_cpu for b in batches):
            return torch.broadcast_tensors(*(batch.expand(-1, 3, -1, -1) for batch in batches))
        return super().scaled(batches)


class PSNR(L2):
    """The peak signal-to-noise ratio in decibels, negated so that lower is closer."""

    def distances(self, images: Images) -> Tensor:
        return 10 * torch.log10(super().distances(images).clamp_min(LEAST_ERROR))
