"""The shipped presets: named mixtures of operators."""

from typing import Any

from distortions.base import Distortion, OneOf, SingleOrPair, SomeOf
from distortions.operators.bit_rate import Codecs
from distortions.operators.realesrgan import Realesrgan
from distortions.registry import register_preset
from distortions.spec import get

# The range that gives `traditional` the spread of LPIPS distances that real BAPPS has.
_AS_IN_BAPPS = (0.13, 0.9)
# The sides of real triplets are closer in strength than two such draws, and more often both gross.
# So a triplet takes both from one of these ranges, with these weights.
_TRIPLET_RANGES = {(0.16, 0.71): 9, (0.74, 1.0): 2, (0.1, 1.0): 3}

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
# Never add to this list: a dataset that was begun with the preset could then no longer grow.
_EXTENDED = """
    affine anisotropic_blur avif bilateral_blur blue_noise brighten checkerboard chroma_noise
    chroma_subsampling chromatic_aberration color_blocks color_diffusion color_dither
    color_quantization color_shift colored_noise contrast correlated_noise cubic_warp darken
    demosaic denoise displaced_patches elastic_warp fog gamma gaussian_blur gaussian_noise
    ghosting glass_blur high_frequency_noise homography hue impulse_noise jitter jpeg jpeg2000
    lens_blur lightness_shift linear_warp masked_noise motion_blur multiplicative_noise pink_noise
    pixelate posterize quantization rescale ringing saturation sharpen shift shot_noise
    uniform_noise webp white_balance zoom_blur
"""


def traditional(severity: Any = None) -> Distortion:
    """One of the paper's 20 distortions or, as often, two in a row.

    The paper has 308 of the 380 ordered pairs, without saying which. That is the number left by
    never pairing two noises or two spatial distortions.
    """
    if severity is None:
        ranges = [traditional(each) for each in _TRIPLET_RANGES]
        triplets = OneOf(ranges, list(_TRIPLET_RANGES.values()), shared=True)
        return SingleOrPair([traditional(_AS_IN_BAPPS), triplets])
    families = [OneOf([get(name, severity) for name in family]) for family in (_NOISES, _SPATIAL)]
    members = [*families, *(get(name, severity) for name in _OTHERS)]
    weights = [len(_NOISES), len(_SPATIAL)] + [1] * len(_OTHERS)
    return SomeOf(members, count=(1, 2), weights=weights, shuffle=True)


def traditional_jnd(severity: Any = (0.0, 0.4)) -> Distortion:
    """The same, mild enough that people often miss the difference."""
    return traditional(severity)


def extended(severity: Any = _AS_IN_BAPPS) -> Distortion:
    """One or two of 57 operators: the paper's 20, and most of KADID-10k, TID2013 and ImageNet-C."""
    return SomeOf([get(name, severity) for name in _EXTENDED.split()], count=(1, 2), shuffle=True)


for _preset in (traditional, traditional_jnd, extended):
    register_preset(_preset.__name__, _preset)
register_preset(Codecs.name, Codecs)
register_preset(Realesrgan.name, Realesrgan)
