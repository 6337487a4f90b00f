"""The classical metrics on the CPU, as compiled loops that call the arithmetic of `formulas`.

The loops run over flat arrays with unsigned indices, since that is what the compiler vectorises.
Only this file loads without numba.
"""

from typing import NamedTuple, Self

import numpy as np


class RawImages(NamedTuple):
    """A batch of RGB images as it lies in memory, `uint8` or float32."""

    data: np.ndarray
    """A flat row for each image."""
    height: int
    width: int
    is_interleaved: bool
    """Whether an image is H×W×3, and not 3×H×W."""
    black: float
    scale: float
    """`(value - black) * scale` is on [0, 1]."""
    middle: float
    reach: float
    """The value of mid-grey, and how far from it a value may be."""
    strayed: np.ndarray
    """One flag, which a loop sets when it meets a value that is farther."""

    @classmethod
    def of(cls, batch: np.ndarray, low: float, high: float, overshoot: float) -> Self:
        """Wrap N×3×H×W or N×1×H×W images. They are copied only if they are grey or have gaps."""
        count, channels, height, width = batch.shape
        interleaved = batch.transpose(0, 2, 3, 1)
        is_interleaved = channels == 3 and interleaved.flags.c_contiguous
        if channels == 1:
            batch = batch.repeat(3, axis=1)
        data = (interleaved if is_interleaved else np.ascontiguousarray(batch)).reshape(count, -1)
        scaling = float(low), 1 / (high - low), (low + high) / 2, (high - low) * (0.5 + overshoot)
        return cls(data, height, width, is_interleaved, *scaling, np.zeros(1, bool))
