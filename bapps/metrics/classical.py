"""What the metrics without weights share: a second, compiled path for the CPU."""

import numpy as np
import torch
from torch import Tensor

from bapps.metrics.base import OVERSHOOT, Metric
from bapps.metrics.fused import RawImages
from bapps.metrics.modes import are_concrete


class Classical(Metric):
    """A metric that also has compiled loops, which pass over the pixels once or twice.

    `distances` stays the definition, and serves gradients, recorded graphs, other devices and
    other precisions. The loops agree with it to float32 rounding.
    """

    def fused(self, images: list[RawImages], count: int) -> np.ndarray:
        """Like `distances`, for 1 + K batches that each hold `count` images, or one."""
        raise NotImplementedError

    def compare(self, ref: Tensor, *others: Tensor) -> Tensor:
        batches = self.shaped((ref, *others))
        if not (are_concrete(*batches) and all(_suits_loops(b, ref.dtype) for b in batches)):
            return super().compare(ref, *others)
        images = [
            RawImages.of(batch.numpy(), *self.range_of(batch), OVERSHOOT) for batch in batches
        ]
        distances = self.fused(images, max(len(pixels.data) for pixels in images))
        if any(pixels.strayed[0] for pixels in images):
            self.checked(batches)  # It finds the values that are out of range, and names them.
        return torch.from_numpy(distances.astype(np.float32))


def _suits_loops(batch: Tensor, dtype: torch.dtype) -> bool:
    is_plain = batch.is_cpu and not batch.requires_grad and batch.numel() > 0
    return is_plain and batch.dtype == dtype and dtype in (torch.uint8, torch.float32)
