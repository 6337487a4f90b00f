"""The settings of the restorers: the networks that solve `superres`, `deblur` and `color`.

A zoo's generators are drawn at random, for their faults. These are chosen to do well. A name ends
in the way that its network learns:

- `pixel`: by the L1 loss alone. It is accurate and smooth.
- `sharp`: with perceptual and adversarial losses too, as SRGAN (Ledig et al., 2017) does.
- `invent`: mostly by the adversarial loss, so that it makes up texture or colour.
"""

from dataclasses import replace

from distortions import Stream
from generators.networks.settings import Architecture, GeneratorSettings, Learning

_WAYS: dict[str, dict] = {
    "pixel": {},
    "sharp": {"l1": 0.5, "perceptual": 0.5, "adversarial": 0.08, "warm_up": 0.6},
    "invent": {"l1": 0.3, "adversarial": 0.2, "warm_up": 0.35},
}
_SEEDS = {"superres3-invent": 1}
"""With its usual seed, this network learned to scatter black dots."""

_DETAIL = Learning(
    steps=3000,
    rate=1e-3,
    discriminator_width=32,
    crop=48,
    batch_pixels=8 * 48 * 48,
    from_details=True,
    bfloat16=True,
)
_COLOR = replace(
    _DETAIL,
    rate=2e-3,
    discriminator_depth=3,
    discriminator_width=16,
    crop=80,
    batch_pixels=8 * 80 * 80,
)


def _u_net(first_stride: int, depth: int, blocks: int, width: int, max_width: int) -> Architecture:
    return Architecture(
        first_stride, depth, blocks, depth, top_skip=True, width=width, max_width=max_width
    )


_COLORIZER = replace(
    _u_net(4, 1, 4, 24, 40),
    top_skip=False,
    upsampling="bilinear",
    normalization="batch",
    keeps_luma=True,
)


def _family(
    name: str,
    corruption: str,
    levels: tuple[int, int],
    architecture: Architecture,
    learning: Learning = _DETAIL,
    ways: tuple[str, ...] = ("pixel", "invent"),
) -> list[GeneratorSettings]:
    """One network for each way of learning."""
    return [
        GeneratorSettings(
            f"{name}-{way}",
            _SEEDS.get(f"{name}-{way}", Stream("restorer", name, way).seed()),
            corruption,
            levels[1],
            architecture,
            replace(learning, lowest_level=levels[0], **_WAYS[way]),
        )
        for way in ways
    ]


RESTORERS = (
    *_family("superres2", "downsample", (2, 2), _u_net(2, 0, 4, 32, 32)),
    *_family("superres3", "downsample", (3, 3), _u_net(3, 0, 5, 40, 40), ways=tuple(_WAYS)),
    *_family("superres4", "downsample", (4, 4), _u_net(2, 1, 4, 24, 40), ways=tuple(_WAYS)),
    *_family("superres6", "downsample", (6, 6), _u_net(3, 1, 3, 24, 40)),
    *_family("superres8", "downsample", (8, 8), _u_net(4, 1, 2, 32, 40)),
    *_family("short-shake", "shake", (1, 4), _u_net(2, 1, 3, 24, 40)),
    *_family("long-shake", "shake", (3, 10), _u_net(2, 1, 5, 24, 40)),
    *_family("grey", "grey", (0, 0), _COLORIZER, _COLOR, ways=tuple(_WAYS)),
)
