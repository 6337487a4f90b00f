import cv2
import numpy as np

import distortions
import generators


class Scanlines(distortions.Operator):
    """Darkens every other line by `levels`."""

    levels = distortions.Graded(3, 120)

    @staticmethod
    def apply(image, levels):
        lined = image.copy()
        lined[::2] -= np.minimum(lined[::2], levels)
        return lined


class SharpLinear(generators.SuperResolver):
    """Enlarges bilinearly, then sharpens."""

    context = 4

    @staticmethod
    def restore(degraded, corruption):
        large = cv2.resize(degraded, None, fx=corruption.factor, fy=corruption.factor)
        return cv2.addWeighted(large, 2, cv2.blur(large, (3, 3)), -1, 0)
