"""Named mixtures of operators."""

from typing import Any

from distortions.base import Distortion, OneOf, SomeOf
from distortions.registry import register_preset, shipped_names
from distortions.spec import get

# The range that gives `traditional` the spread of LPIPS distances that real BAPPS has.
_AS_IN_BAPPS = (0.13, 0.9)

_NOISES = (
    "uniform_noise",
    "gaussian_noise",
    "pink_noise",
    "blue_noise",
    "colored_noise",
    "checkerboard",
)
_SPATIAL = (
    "shift",
    "affine",
    "homography",
    "linear_warp",
    "cubic_warp",
    "ghosting",
    "chromatic_aberration",
)
_OTHERS = (
    "lightness_shift",
    "color_shift",
    "contrast",
    "saturation",
    "gaussian_blur",
    "bilateral_blur",
    "jpeg",
)


def traditional(severity: Any = _AS_IN_BAPPS) -> Distortion:
    """One of the paper's 20 distortions or, as often, two in a row.

    The paper has 308 of the 380 ordered pairs, without saying which. That is the number left by
    never pairing two noises or two spatial distortions.
    """
    families = [OneOf([get(name, severity) for name in family]) for family in (_NOISES, _SPATIAL)]
    members = [*families, *(get(name, severity) for name in _OTHERS)]
    weights = [len(_NOISES), len(_SPATIAL)] + [1] * len(_OTHERS)
    return SomeOf(members, count=(1, 2), weights=weights, shuffle=True)


def traditional_jnd(severity: Any = (0.0, 0.4)) -> Distortion:
    """The same, mild enough that people often miss the difference."""
    return traditional(severity)


def extended(severity: Any = _AS_IN_BAPPS) -> Distortion:
    """One or two of all the operators that this package ships."""
    return SomeOf([get(name, severity) for name in shipped_names()], count=(1, 2), shuffle=True)


for _preset in (traditional, traditional_jnd, extended):
    register_preset(_preset.__name__, _preset)
