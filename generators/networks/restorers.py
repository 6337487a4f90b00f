"""The settings of the restorers: the networks that solve `superres`, `deblur` and `color`.

A zoo's generators are drawn at random and trained for seconds. These are chosen to do well, and
trained for minutes on a GPU. A name ends in the way that its network learns:

- `pixel`: the L1 loss alone. It is accurate and smooth.
- `sharp`: with perceptual and adversarial losses, as SRGAN (Ledig et al., 2017) is.
- `invent`: mostly adversarial, so that it makes up texture or colour.
"""

from dataclasses import replace

from distortions import Stream
from generators.networks.settings import Architecture, GeneratorSettings, Learning

_PIXEL = Learning(steps=10_000, rate=2e-3, crop=96, batch_pixels=16 * 96 * 96)
_SHARP = replace(
    _PIXEL,
    steps=7000,
    rate=1e-3,
    warm_up=0.3,
    perceptual=1.0,
    adversarial=0.03,
    discriminator_depth=3,
    discriminator_width=32,
)
_LEARNINGS = {"pixel": _PIXEL, "sharp": _SHARP, "invent": replace(_SHARP, l1=0.3, adversarial=0.2)}


def _u_net(first_stride: int, depth: int, blocks: int, width: int, max_width: int) -> Architecture:
    return Architecture(
        first_stride, depth, blocks, depth, top_skip=True, width=width, max_width=max_width
    )


_COLORIZER = replace(
    _u_net(4, 1, 4, 24, 48), upsampling="bilinear", top_skip=False, keeps_luma=True
)

# By the start of a name: corruption, lowest and highest level, architecture, and ways of learning.
_FAMILIES = {
    "superres2": ("downsample", 2, 2, _u_net(2, 0, 6, 32, 32), ("pixel", "sharp", "invent")),
    "superres3": ("downsample", 3, 3, _u_net(3, 0, 7, 40, 40), ("pixel", "sharp", "invent")),
    "superres4": ("downsample", 4, 4, _u_net(2, 1, 5, 24, 48), ("pixel", "sharp", "invent")),
    "superres6": ("downsample", 6, 6, _u_net(3, 1, 4, 24, 48), ("pixel", "sharp", "invent")),
    "superres8": ("downsample", 8, 8, _u_net(4, 1, 2, 32, 48), ("pixel", "invent")),
    "short-shake": ("shake", 1, 4, _u_net(2, 1, 4, 24, 48), ("pixel", "sharp")),
    "long-shake": ("shake", 3, 10, _u_net(2, 2, 2, 24, 40), ("pixel", "sharp")),
    "hints": ("hints", 24, 64, _COLORIZER, ("pixel", "sharp")),
    "grey": ("grey", 0, 0, _COLORIZER, ("sharp", "invent")),
}

RESTORERS = tuple(
    GeneratorSettings(
        f"{family}-{way}",
        Stream("restorer", family, way).seed(),
        corruption,
        highest,
        architecture,
        replace(_LEARNINGS[way], lowest_level=lowest),
    )
    for family, (corruption, lowest, highest, architecture, ways) in _FAMILIES.items()
    for way in ways
)
