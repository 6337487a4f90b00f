"""A distortion as a step of an albumentations pipeline. Importing this needs albumentations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from albumentations import ImageOnlyTransform

from distortions.transform import Transform


class Distort(ImageOnlyTransform):
    """Follows the pipeline's `seed`, and gives its `additional_targets` the image's recipe.

    Args:
        distortion: A distortion, or its name or table as in a manifest.
        p: The chance that a sample is distorted.
        value_range: The values of black and of white in float images.
    """

    def __init__(
        self, distortion: Any, p: float = 1.0, value_range: Sequence[float] = (0, 1)
    ) -> None:
        super().__init__(p=p)
        self._transform = Transform(distortion, value_range=value_range)
        # albumentations prints and saves a step by the attributes that are named as its arguments.
        self.distortion, self.value_range = self._transform.distortion.spec(), value_range

    def get_params(self) -> dict[str, int]:
        return {"seed": self.py_random.getrandbits(62)}

    def apply(self, img: np.ndarray, *_: Any, **params: Any) -> np.ndarray:
        return self._transform(img, seed=params["seed"])
