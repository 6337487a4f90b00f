"""Codecs."""

import cv2

from distortions.images import Pixels
from distortions.operator import Operator
from distortions.parameters import Graded


class Jpeg(Operator):
    quality = Graded(80, 30, 2, limits=(1, 100))

    @staticmethod
    def apply(image: Pixels, quality: int) -> Pixels:
        bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        data = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
        return cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)
