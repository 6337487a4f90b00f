"""Small networks, and the plain way to run one."""

import numpy as np
import torch
from torch import nn


class Strided(nn.Module):
    """Its skip connection breaks on any side that is not a multiple of 8."""

    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.down = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.BatchNorm2d(8), nn.Dropout(0.5))
        self.up = nn.ConvTranspose2d(8, 3, 8, 8)

    def forward(self, images):
        return images + 0.5 * self.up(self.down(images))


def upscaler(factor):
    torch.manual_seed(factor)
    return nn.Sequential(nn.Conv2d(3, 3 * factor**2, 3, padding=1), nn.PixelShuffle(factor))


def by_hand(network, image, low=0, high=1):
    """Unrounded levels."""
    with torch.no_grad():
        batch = torch.tensor(image).permute(2, 0, 1)[None] / 255 * (high - low) + low
        output = network(batch)[0].permute(1, 2, 0).numpy()
    return np.clip((output - low) / (high - low) * 255, 0, 255)


def rounds_to(levels, pixels):
    return pixels.shape == levels.shape and np.abs(pixels - levels).max() < 0.51
