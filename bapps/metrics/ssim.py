"""SSIM (Wang, Bovik, Sheikh and Simoncelli, 2004), as the distance 1 − index.

The index is the mean, over the three sRGB channels and every whole 11×11 Gaussian window
(σ 1.5, population covariance), of

    (2 μx μy + C1) / (μx² + μy² + C1) · (2 σxy + C2) / (σx² + σy² + C2).

>>> image = torch.rand(2, 3, 16, 16)
>>> SSIM("ssim", value_range=(0, 1))(image, image)
tensor([0., 0.])
"""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from bapps.metrics.base import Images, Metric

WINDOW, SIGMA = 11, 1.5
C1, C2 = 0.01**2, 0.03**2


def _blur(planes: Tensor) -> Tensor:
    height, width = planes.shape[-2:]
    rows, columns = _band(height).to(planes), _band(width).to(planes)
    return rows.T @ (planes @ columns)


@functools.cache
@torch.inference_mode(False)
def _band(size: int) -> Tensor:
    offset = torch.arange(size)[:, None] - torch.arange(size - WINDOW + 1) - WINDOW // 2
    band = torch.exp(-offset.double().square() / (2 * SIGMA**2)) * (offset.abs() <= WINDOW // 2)
    return band / band.sum(dim=0)


def similarity_terms(images: Images) -> tuple[Tensor, Tensor]:
    x, y = images[0] - 0.5, torch.stack(list(images[1:])) - 0.5
    total, gap = x + y, x - y
    mean_total, mean_gap = _blur(total), _blur(gap)
    spread_total = (_blur(total * total) - mean_total.square()).clamp_min(0)
    spread_gap = (_blur(gap * gap) - mean_gap.square()).clamp_min(0)
    luminance = 1 - 2 * mean_gap.square() / ((mean_total + 1).square() + mean_gap.square() + 2 * C1)
    return luminance, 1 - 2 * spread_gap / (spread_total + spread_gap + 2 * C2)


class SSIM(Metric):
    min_size = WINDOW
    chunk_pixels = 2**17

    def distances(self, images: Images) -> Tensor:
        luminance, structure = similarity_terms(images)
        return 1 - (luminance * structure).mean(dim=(2, 3, 4))

    def maps(self, images: Images) -> Tensor:
        luminance, structure = similarity_terms(images)
        return functional.pad(
            1 - (luminance * structure).mean(dim=2), [WINDOW // 2] * 4, "replicate"
        )
