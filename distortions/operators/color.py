"""Changes of colour. Luma and chroma are BT.601's, as in JPEG."""

import numpy as np

from distortions import exact
from distortions.images import Pixels
from distortions.operator import Aliases, Operator
from distortions.parameters import Graded, Uniform

_IDENTITY = np.eye(3)
_TO_GRAY = np.array([[0.299, 0.587, 0.114]] * 3)
_CHROMA = _IDENTITY - _TO_GRAY
# The RGB of one level of Cb and of Cr, and the Cb and Cr of a colour.
_BLUER, _REDDER = (0.0, -0.344136, 1.772), (1.402, -0.714136, 0.0)
_CB, _CR = _CHROMA[2] / 1.772, _CHROMA[0] / 1.402
_QUARTER_TURN = np.outer(_REDDER, _CB) - np.outer(_BLUER, _CR)


class ColorShift(Operator):
    """Moves every colour by `levels` in the Cb–Cr plane, towards `angle`."""

    aliases = Aliases("colour shift")
    levels = Graded(2.0, 6, 14, 30, 70, limits=(0, 255))
    angle = Uniform(0.0, 360.0)

    @staticmethod
    def apply(image: Pixels, levels: float, angle: float) -> Pixels:
        cb, cr = exact.polar(levels, angle)
        offsets = [round(cb * b + cr * r) for b, r in zip(_BLUER, _REDDER, strict=True)]
        return exact.add_levels(image, offsets)


class Saturation(Operator):
    """Scales chroma by `factor`."""

    aliases = Aliases(
        "saturation", "colour saturation 1 and 2", "change of colour saturation", "saturate"
    )
    factor = Graded(0.85, 0.65, 0.45, 0.2, 0, otherwise=(1.15, 1.5, 2.2, 4, 10), limits=(0, 15))

    @staticmethod
    def apply(image: Pixels, factor: float) -> Pixels:
        return exact.mix_channels(image, _TO_GRAY + factor * _CHROMA)


class Hue(Operator):
    """Turns chroma by `degrees`."""

    degrees = Graded(6.0, 20, 40, 80, 170, signed=True, limits=(-180, 180))

    @staticmethod
    def apply(image: Pixels, degrees: float) -> Pixels:
        cos, sin = exact.polar(1.0, degrees)
        return exact.mix_channels(image, _TO_GRAY + cos * _CHROMA + sin * _QUARTER_TURN)


class WhiteBalance(Operator):
    """Multiplies red by `warmth` and divides blue by it."""

    warmth = Graded(
        1.03, 1.1, 1.25, 1.55, 3, otherwise=(0.97, 0.9, 0.8, 0.65, 0.3), limits=(0.1, 10)
    )

    @staticmethod
    def apply(image: Pixels, warmth: float) -> Pixels:
        return exact.mix_channels(image, np.diag([warmth, 1, 1 / warmth]))


class ColorDiffusion(Operator):
    """Blurs chroma by `sigma` pixels and scales it by `gain`, so that colours bleed."""

    aliases = Aliases(kadid="colour diffusion")
    sigma = Graded(1.8, 4, 6, 9, 12, limits=(0.1, 20))
    gain = Graded(1.0, 1.5, 2.3, 3.8, 9, limits=(0, 15))

    @staticmethod
    def apply(image: Pixels, sigma: float, gain: float) -> Pixels:
        return exact.with_luma_of(image, Saturation.apply(exact.gaussian_blur(image, sigma), gain))

    @staticmethod
    def margin(sigma: float, **_: float) -> int:
        return exact.gaussian_radius(sigma)
