"""What describes a generator: its task, its architecture and how it learns."""

from dataclasses import dataclass
from typing import Any

from distortions import SpecError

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
