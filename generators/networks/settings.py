"""What describes a generator, and the settings of those of a zoo and of the restorers."""

from dataclasses import dataclass, replace
from typing import Any

from distortions import SpecError, Stream

TASKS = {
    "none": "autoencode",
    "white_noise": "denoise",
    "pink_noise": "denoise",
    "grey": "colorize",
    "hints": "colorize",
    "downsample": "superres",
    "defocus": "deblur",
    "shake": "deblur",
    "jpeg": "dejpeg",
}
"""The task that each input corruption sets."""
UPSAMPLINGS = ("nearest", "bilinear", "transposed", "shuffle")
NORMALIZATIONS = ("none", "batch", "weight")


@dataclass(frozen=True)
class Architecture:
    first_stride: int = 2
    depth: int = 1
    """Further halvings after the first layer."""
    blocks: int = 0
    """Residual convolutions on the coarsest grid."""
    skips: int = 1
    """Levels with a skip connection, counted from the coarsest."""
    top_skip: bool = False
    """Whether the input is added to the output."""
    dropout: int = 0
    """Decoder levels with dropout, counted from the coarsest."""
    upsampling: str = "shuffle"
    normalization: str = "none"
    width: int = 16
    max_width: int = 32
    """Channels double at each halving, up to this."""
    keeps_luma: bool = False
    """Whether only the output's chroma is used, under the luma of the input."""

    def __post_init__(self) -> None:
        for value, valid in ((self.upsampling, UPSAMPLINGS), (self.normalization, NORMALIZATIONS)):
            if value not in valid:
                raise SpecError(f"{value!r} is not one of {', '.join(valid)}")


@dataclass(frozen=True)
class Learning:
    """`l1`, `perceptual` and `adversarial` are the weights of the three losses."""

    steps: int = 1000
    rate: float = 3e-3
    l1: float = 1.0
    perceptual: float = 0.0
    adversarial: float = 0.0
    discriminator_depth: int = 2
    discriminator_width: int = 16
    warm_up: float = 0.0
    """The share of the steps, at the start, that use the L1 loss alone."""
    crop: int | None = None
    """The side of an example, in pixels. By default twice the network's reach, or at least 32."""
    batch_pixels: int = 16 * 32 * 32
    from_details: bool = False
    """Whether to start as `EncoderDecoder.start_from_details` says, which deep networks need."""
    bfloat16: bool = False
    """Whether convolutions train at half precision: faster on GPUs and on recent CPUs."""
    lowest_level: float | None = None
    """If given, examples are corrupted at any level from this to the generator's own."""


@dataclass(frozen=True)
class GeneratorSettings:
    name: str
    seed: int
    corruption: str
    level: float
    architecture: Architecture = Architecture()
    learning: Learning = Learning()

    @property
    def task(self) -> str:
        return TASKS[self.corruption]

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "GeneratorSettings":
        nested: dict[str, Any] = {
            "architecture": Architecture(**stored["architecture"]),
            "learning": Learning(**stored["learning"]),
        }
        return cls(**stored | nested)


# The zoo. Its first generators are fixed, and chosen to do well. The others are drawn at random
# and trained briefly, as in the paper: their faults are the point.

_PLAIN = Architecture(depth=0, skips=0, blocks=3, top_skip=True, width=32)
_DEEP = Architecture(depth=2, skips=2, top_skip=True, width=16, max_width=32)

FIXED = (
    ("downsample", 2, _PLAIN, 2500),
    ("white_noise", 25, _PLAIN, 2500),
    ("defocus", 2, _PLAIN, 1500),
    ("grey", 0, _DEEP, 1500),
    ("none", 0, Architecture(depth=0, skips=0, width=24), 1500),
    ("downsample", 3, replace(_PLAIN, first_stride=3, width=48, max_width=48, blocks=2), 2000),
    ("downsample", 4, replace(_PLAIN, first_stride=4, width=48, max_width=48, blocks=2), 2000),
    ("shake", 2, _PLAIN, 1500),
)
"""Corruption, level, architecture and steps."""

_LEVELS: dict[str, tuple[float, ...]] = {
    "none": (0,) * 12,
    "white_noise": (4, 10, 20, 35, 6, 90),
    "pink_noise": (3, 5, 8, 16, 30),
    "grey": (0,) * 4,
    "downsample": (2, 2, 3, 3, 4, 4, 4, 2),
    "defocus": (1, 2, 4),
    "shake": (1, 2, 3),
    "jpeg": (10, 30, 50),
}
_DECK = [(kind, level) for kind, levels in _LEVELS.items() for level in levels]


def _deal(seed: int, number: int) -> tuple[str, float]:
    """Corruptions come from a shuffled deck, so that any seed gives the same mixture."""
    deck, card = divmod(number, len(_DECK))
    order = sorted(range(len(_DECK)), key=lambda at: Stream("deck", seed, deck, at).uniform())
    return _DECK[order[card]]


def _architecture(stream: Stream, corruption: str) -> Architecture:
    first_stride = stream.choice((1, 2, 4), (2, 6, 2))
    depth = stream.choice({1: (1, 2), 2: (0, 1, 1, 2), 4: (0, 0, 1)}[first_stride])
    # Fine grids get few channels, so that every generator costs about the same.
    width = stream.choice({1: (6, 8), 2: (8, 12, 16, 24), 4: (12, 16, 24, 32)}[first_stride])
    return Architecture(
        first_stride=first_stride,
        depth=depth,
        blocks=stream.integer({2: 3, 4: 2, 8: 1}[first_stride << depth]),
        skips=stream.integer(depth + 1),
        # With a top skip, an autoencoder would learn nothing but to copy.
        top_skip=stream.uniform() < 0.7 and corruption != "none",
        dropout=stream.integer(depth + 1) * stream.integer(2),
        upsampling=stream.choice(UPSAMPLINGS),
        normalization=stream.choice(NORMALIZATIONS, (2, 1, 1)),
        width=width,
        max_width=max(width, stream.choice((16, 24, 32))),
    )


def _learning(stream: Stream) -> Learning:
    return Learning(
        steps=stream.choice((400, 600, 900, 1200)),
        rate=stream.choice((1e-3, 2e-3, 4e-3, 8e-3)),
        l1=stream.choice((0.3, 1.0, 1.0)),
        perceptual=stream.choice((0.0, 0.3, 1.0), (6, 1, 1)),
        adversarial=stream.choice((0.0, 0.03, 0.1, 0.5), (6, 1, 1, 1)),
        discriminator_depth=stream.choice((1, 2, 3)),
    )


def sample_settings(
    number: int, seed: int = 0, size: float = 1, effort: float = 1, attempt: int = 0
) -> GeneratorSettings:
    """Generator `number` of a zoo. `size` multiplies its channels, and `effort` its steps.

    It depends on the seed and its number alone, so a larger zoo extends a smaller one.
    """
    stream = Stream("zoo", seed, number, attempt)
    level: float
    if number < len(FIXED):
        corruption, level, architecture, steps = FIXED[number]
        learning = Learning(steps)
    else:
        corruption, level = _deal(seed, number - len(FIXED))
        architecture, learning = _architecture(stream, corruption), _learning(stream)
    width, max_width = (
        max(round(n * size), 2) for n in (architecture.width, architecture.max_width)
    )
    return GeneratorSettings(
        f"{number:03}-{TASKS[corruption]}",
        stream.seed(),
        corruption,
        level,
        replace(architecture, width=width, max_width=max_width),
        replace(learning, steps=max(round(learning.steps * effort), 1)),
    )


# The restorers, which solve `superres`, `deblur` and `color`. A name ends in how its network
# learns. `pixel`, by the L1 loss alone, is accurate and smooth. `sharp` adds perceptual and
# adversarial losses, as SRGAN (Ledig et al., 2017) does. `invent` learns mostly by the adversarial
# loss, so that it makes up texture or colour.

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
