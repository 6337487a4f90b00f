"""Blurs."""

import math

import cv2

from distortions.images import Pixels
from distortions.operator import Operator
from distortions.parameters import Graded


class GaussianBlur(Operator):
    sigma = Graded(0.4, 4.0, limits=(0.1, 50))

    @staticmethod
    def apply(image: Pixels, sigma: float) -> Pixels:
        return cv2.GaussianBlur(image, (0, 0), sigma)

    @staticmethod
    def margin(sigma: float) -> int:
        return math.ceil(3 * sigma)
