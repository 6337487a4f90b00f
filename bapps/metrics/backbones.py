"""Backbones by name, for the one feature distance.

| Name | Features |
|---|---|
| `alex`, `vgg`, `squeeze`, `timm:MODEL` | supervised, or however the timm model was trained |
| `dino`, `dinov2` | self-supervised |
| `kmeans` | unsupervised: see `kmeans` |
| `random`, `random-TRUNK`, `random-TRUNK:SEED` | Gaussian weights |
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

from bapps._support.errors import BappsError
from bapps._support.ranges import ValueRange
from bapps.metrics.lpips import FeatureDistance
from bapps.metrics.student import Student
from bapps.metrics.timm_backbone import TimmBackbone
from bapps.metrics.trunks import ARCHITECTURES, Backbone, Trunk

KMEANS = "kmeans"
STUDENT = "mini"
TIMM_PREFIX = "timm:"
SELF_SUPERVISED = {
    "dino": "timm:vit_small_patch16_224.dino",
    "dinov2": "timm:vit_small_patch14_dinov2.lvd142m",
}
NAMES = ("random", *SELF_SUPERVISED)

_RANDOM = re.compile(rf"random(?:-(?P<trunk>{'|'.join(ARCHITECTURES)}))?(?::(?P<seed>\d{{1,18}}))?")


def is_backbone(name: str) -> bool:
    """Tell whether `name` is for `backbone_metric` to answer."""
    name = name.lower()
    return name in (*NAMES, KMEANS) or name.startswith(TIMM_PREFIX) or is_random(name)


def is_reference(name: str) -> bool:
    """Tell whether `name` stands for the user's code, as `module:name` or `file.py:name`."""
    is_spelled_so = ":" in name and name.rpartition(":")[2].isidentifier()
    return is_spelled_so and not is_backbone(name) and not Path(name).exists()


def is_random(name: str) -> bool:
    return bool(_RANDOM.fullmatch(name.lower()))


def backbone_metric(name: str, value_range: ValueRange | None = None) -> FeatureDistance:
    """Build the uncalibrated distance on a random or timm backbone."""
    name = name.lower()
    if name == KMEANS:
        raise BappsError(
            "k-means filters are learnt from your photos: run "
            "`bapps kmeans PHOTOS -o kmeans.safetensors`, and give that file as the metric"
        )
    if match := _RANDOM.fullmatch(name):
        backbone = untrained(match["trunk"] or "alex", int(match["seed"] or 0))
    else:
        model = SELF_SUPERVISED.get(name, name).removeprefix(TIMM_PREFIX)
        backbone = TimmBackbone(model, pretrained=True)
    return FeatureDistance(backbone.requires_grad_(False), name=name, value_range=value_range)


def architecture_named(name: str) -> str | None:
    """The architecture behind a metric's name, if the name tells it without any weights."""
    name = SELF_SUPERVISED.get(name.lower(), name.lower()).removeprefix("lpips-")
    if match := _RANDOM.fullmatch(name):
        return match["trunk"] or "alex"
    if name in (*ARCHITECTURES, STUDENT) or name.startswith(TIMM_PREFIX):
        return name
    return "alex" if name == KMEANS else None


def architecture_of(backbone: Backbone) -> str | None:
    """The name from which `untrained` builds a network of this class and shape, if any."""
    if type(backbone) is TimmBackbone:
        return TIMM_PREFIX + backbone.model_name
    if type(backbone) is Student:
        return STUDENT
    for name, architecture in ARCHITECTURES.items():
        if type(backbone) is Trunk and backbone.taps == tuple(architecture.taps):
            return name
    return None


def untrained(architecture: str, seed: int = 0) -> Backbone:
    """Build a trainable network with seeded random weights."""
    with seeded(seed):
        if architecture.startswith(TIMM_PREFIX):
            return TimmBackbone(architecture.removeprefix(TIMM_PREFIX), pretrained=False)
        backbone = Student() if architecture == STUDENT else Trunk(architecture)
        start_convolutions(backbone)
        return backbone


def start_convolutions(backbone: Backbone) -> None:
    """Draw filters that keep the size of their input (He and others, 2015). Frozen ones stay."""
    for layer in backbone.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is not None and layer.bias.requires_grad:
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's random numbers on the CPU for a block. The caller's seed is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
