"""GMSD (Xue, Zhang, Mou and Bovik, 2014): gradient magnitude similarity deviation.

On luma at half size, with Prewitt gradient magnitudes m, it is the standard deviation over space of

    (2 mx my + 170) / (mx² + my² + 170).

The authors' MATLAB function takes grey that is rounded to 8 bits, and divides the variance by n − 1
for n pixels. Like piq, we leave luma unrounded, which keeps gradients, and divide by n. Each can
move the fourth decimal.

>>> image = torch.rand(1, 3, 16, 16)
>>> GMSD("gmsd", value_range=(0, 1))(image, image)
tensor([0.])
"""

import torch
from torch import Tensor

from bapps.metrics.base import Images, Metric
from bapps.metrics.filters import gradient_magnitude, shrink, similarity, yiq

CONSTANT = 170
PREWITT = 1 / 3, 1 / 3


class GMSD(Metric):
    min_size = 3

    def distances(self, images: Images) -> Tensor:
        lumas = torch.cat([shrink(yiq(batch, channels=1), 2) for batch in images], dim=1)
        slopes = gradient_magnitude(lumas.transpose(0, 1), *PREWITT)
        return similarity(slopes[0], slopes[1:], CONSTANT).std(dim=(2, 3), correction=0)
