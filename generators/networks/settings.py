"""What describes a generator: its task, its architecture and how it learns."""

from dataclasses import dataclass
from typing import Any

TASKS = {
    "none": "autoencode",
    "white_noise": "denoise",
    "pink_noise": "denoise",
    "grey": "colorize",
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

    def __post_init__(self) -> None:
        for value, valid in ((self.upsampling, UPSAMPLINGS), (self.normalization, NORMALIZATIONS)):
            if value not in valid:
                raise ValueError(f"{value!r} is not one of {', '.join(valid)}")


@dataclass(frozen=True)
class Learning:
    steps: int = 1000
    rate: float = 3e-3
    l1: float = 1.0
    perceptual: float = 0.0
    adversarial: float = 0.0
    discriminator_depth: int = 2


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
