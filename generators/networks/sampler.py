"""The space that a zoo is drawn from.

Generator `n` depends on the seed and `n` alone, so a larger zoo extends a smaller one. The first
eight have fixed settings, chosen to do well. The others are drawn at random and trained
briefly, as in the paper: their faults are the point.
"""

from dataclasses import replace

from distortions import Stream
from generators.networks.settings import (
    NORMALIZATIONS,
    TASKS,
    UPSAMPLINGS,
    Architecture,
    GeneratorSettings,
    Learning,
)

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
    """Generator `number` of a zoo. `size` multiplies its channels, and `effort` its steps."""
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
