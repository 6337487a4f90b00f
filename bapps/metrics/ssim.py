"""SSIM (Wang, Bovik, Sheikh and Simoncelli, 2004), as the distance 1 − index.

The index is the mean, over the three sRGB channels and every whole 11×11 Gaussian window
(σ 1.5, population covariance), of luminance times structure:

    (2 μx μy + C1) / (μx² + μy² + C1) · (2 σxy + C2) / (σx² + σy² + C2).

>>> image = torch.rand(2, 3, 16, 16)
>>> SSIM("ssim", value_range=(0, 1))(image, image)
tensor([0., 0.])
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from bapps.metrics.base import Images, Similarity, Values
from bapps.metrics.modes import is_recording

WINDOW, SIGMA = 11, 1.5
C1, C2 = 0.01**2, 0.03**2
_BELL = [math.exp(-((at - WINDOW // 2) ** 2) / (2 * SIGMA**2)) for at in range(WINDOW)]
GAUSSIAN = tuple(weight / sum(_BELL) for weight in _BELL)


def _local_means(images: Tensor) -> Tensor:
    window = images.new_tensor(GAUSSIAN)
    # With all planes as channels of one image, the convolution is vectorised across them.
    # A recorded graph must take any number of planes, so there each is an image of its own.
    planes = images.flatten(0, -3).unsqueeze(1 if is_recording() else 0)
    count = 1 if is_recording() else planes.shape[1]
    for shape in ((1, WINDOW), (WINDOW, 1)):
        planes = functional.conv2d(planes, window.view(shape).repeat(count, 1, 1, 1), groups=count)
    return planes.view(*images.shape[:-2], *planes.shape[-2:])


def ssim_term(of_sum: Values, of_difference: Values, constant: float) -> Values:
    """Return SSIM's luminance or structure, from the squared means or variances of x + y and x − y.

    In this form four local means do in place of five, and the term cannot exceed 1.
    """
    shared = of_sum + (constant + constant)
    return (shared - abs(of_difference)) / (shared + abs(of_difference))


def ssim_terms(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the luminance and structure terms of every window, for N×C×H×W images on [0, 1]."""
    mixed = torch.stack([x + y, x - y])
    # Variances are differences of squares, which round less when the values are centred.
    centre = mixed.detach().mean(dim=(-2, -1), keepdim=True)
    mixed = mixed - centre
    means = _local_means(mixed)
    variances = _local_means(mixed * mixed) - means * means
    squares = (means + centre).square()
    return ssim_term(squares[0], squares[1], C1), ssim_term(variances[0], variances[1], C2)


class SSIM(Similarity):
    min_size = WINDOW

    def distances(self, images: Images) -> Tensor:
        indices = (torch.mul(*ssim_terms(images[0], other)) for other in images[1:])
        return 1 - torch.stack([index.mean(dim=(1, 2, 3)) for index in indices])

    def maps(self, images: Images) -> Tensor:
        # In overlapping bands of rows, since the terms take over 500 bytes for each pixel.
        height, width = images[0].shape[2:]
        rows, bands = max(WINDOW, self.chunk_pixels // width), []
        for top in range(0, height - WINDOW + 1, rows):
            first, *others = (batch[:, :, top : top + rows + WINDOW - 1] for batch in images)
            indices = (torch.mul(*ssim_terms(first, other)) for other in others)
            bands.append(1 - torch.stack([index.mean(dim=1) for index in indices]))
        return functional.pad(torch.cat(bands, dim=2), [WINDOW // 2] * 4, mode="replicate")
