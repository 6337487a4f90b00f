"""AlexNet, VGG16 and SqueezeNet 1.1 as backbones, with torchvision's layers and keys.

They are spelled out here because importing torchvision takes seconds.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bapps._support.errors import BappsError, unknown
from bapps.metrics.base import Images, Metric, Replaceable
from bapps.metrics.modes import is_recording
from bapps.metrics.pretrained import State, misfit, read_trunk, trunk_file

# LPIPS's input scaling, restated for images on [0, 1]. It equals ImageNet's.
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
# In pixels: every tap's stride divides STRIDE, and no feature sees further than REACH past a cut.
STRIDE, REACH = 16, 112


class Backbone(Replaceable):
    """A network whose `forward` maps N×3×H×W images on [0, 1] to a list of N×C×h×w feature maps.

    Each of those maps is a *tap*. A subclass states their `channels`, and the `min_size` in pixels
    of the images that it takes.

    Example:
        >>> class Colours(Backbone):
        ...     channels, min_size = (3,), 1
        ...     def forward(self, images):
        ...         return [images]
        >>> red, green = torch.eye(3)[:2, :, None, None]
        >>> bapps.metrics.FeatureDistance(Colours(), value_range=(0, 1))(red, green)
        tensor([2.])
    """

    channels: Sequence[int]
    min_size: int
    chunk_pixels = Metric.chunk_pixels
    strides: Sequence[int] | None = None
    """Each tap's stride. Stating it lets large images be cut up: see `STRIDE` and `REACH`."""

    def can_be_cut(self) -> bool:
        """Tell whether overlapping parts of an image give the features of the whole."""
        return bool(self.strides)

    def tapped(self, images: Images, taps: Sequence[int]) -> list[Images]:
        """Return, for each of the numbered taps, the features of each batch."""
        if not is_recording() and (faster := self.stand_in("tapped", images)):
            return faster(images, taps)
        return self.tapped_by_forward(images, taps)

    def tapped_by_forward(self, images: Images, taps: Sequence[int]) -> list[Images]:
        """The definition of `tapped`."""
        if is_recording() or len({batch.requires_grad for batch in images}) > 1:
            # Apart, so that a loss does not propagate back through its target.
            by_batch = [self._checked(self(batch)) for batch in images]
            return [[features[tap] for features in by_batch] for tap in taps]
        stacked = self._checked(self(torch.cat(list(images))))
        return [stacked[tap].chunk(len(images)) for tap in taps]

    def _checked(self, features: Sequence[Tensor]) -> Sequence[Tensor]:
        if is_recording():
            return features
        is_list = isinstance(features, list | tuple)
        shapes = [tuple(getattr(maps, "shape", ())) for maps in features] if is_list else []
        if [shape[1] if len(shape) == 4 else None for shape in shapes] != list(self.channels):
            raise BappsError(
                f"{type(self).__name__}.forward must return a list of N×C×h×w maps whose C are "
                f"its channels, {tuple(self.channels)}; it returned "
                + (f"the shapes {shapes}" if is_list else f"a {type(features).__name__}")
            )
        return features


def outline(layer: Any, classes: set[type]) -> object:
    """A module's class and all that it holds, hooks included. `classes` collects those it meets.

    torch's `_parameters` and `_modules` are read directly: the public ways skip empty entries and
    repeated ones, and are slower.
    """
    if layer is None:
        return None
    classes.add(type(layer))
    return type(layer), vars(layer) | {
        "training": None,  # None of our layers depends on it.
        "_parameters": {name: getattr(p, "shape", None) for name, p in layer._parameters.items()},
        "_modules": [(name, outline(child, classes)) for name, child in layer._modules.items()],
    }


def channels_last(maps: Tensor) -> Tensor:
    """Store each pixel's channels together. `vmap` refuses torch's own `memory_format`."""
    return maps.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


def _conv(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2), nn.ReLU(inplace=True)]


def _alexnet() -> list[nn.Module]:
    return [
        nn.Conv2d(3, 64, 11, stride=4, padding=2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2),
        *_conv(64, 192, 5),
        nn.MaxPool2d(3, 2),
        *_conv(192, 384, 3),
        *_conv(384, 256, 3),
        *_conv(256, 256, 3),
    ]


def _vgg16() -> list[nn.Module]:
    layers: list[nn.Module] = []
    inputs = 3
    for width, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(depth):
            layers += _conv(inputs, width, 3)
            inputs = width
        layers.append(nn.MaxPool2d(2, 2))
    return layers[:-1]


class Fire(nn.Module):
    """SqueezeNet's block."""

    def __init__(self, inputs: int, squeezed: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(inputs, squeezed, 1)
        self.expand1x1 = nn.Conv2d(squeezed, 4 * squeezed, 1)
        self.expand3x3 = nn.Conv2d(squeezed, 4 * squeezed, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        squeezed = self.squeeze(maps).relu_()
        return torch.cat([self.expand1x1(squeezed), self.expand3x3(squeezed)], dim=1).relu_()


def _squeezenet() -> list[nn.Module]:
    return [
        nn.Conv2d(3, 64, 3, stride=2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        Fire(64, 16),
        Fire(128, 16),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        Fire(128, 32),
        Fire(256, 32),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        Fire(256, 48),
        Fire(384, 48),
        Fire(384, 64),
        Fire(512, 64),
    ]


class TrunkFacts(NamedTuple):
    weights: str
    layers: Callable[[], list[nn.Module]]
    taps: dict[int, int]  # channels, by the number of layers before the tap
    strides: tuple[int, ...]
    min_size: int
    chunk_pixels: int


ARCHITECTURES = {
    "alex": TrunkFacts(
        "alexnet",
        _alexnet,
        {2: 64, 5: 192, 8: 384, 10: 256, 12: 256},
        (4, 8, 16, 16, 16),
        31,
        3 * 2**18,
    ),
    "vgg": TrunkFacts(
        "vgg16", _vgg16, {4: 64, 9: 128, 16: 256, 23: 512, 30: 512}, (1, 2, 4, 8, 16), 16, 2**18
    ),
    "squeeze": TrunkFacts(
        "squeezenet1_1",
        _squeezenet,
        {2: 64, 5: 128, 8: 256, 10: 384, 11: 384, 12: 512, 13: 512},
        (2, 4, 8, 16, 16, 16, 16),
        17,
        3 * 2**18,
    ),
}


def _architecture(name: str) -> TrunkFacts:
    if name not in ARCHITECTURES:
        raise BappsError(unknown("trunk", name, ARCHITECTURES))
    return ARCHITECTURES[name]


class Trunk(Backbone):
    """The convolutional part of an ImageNet classifier, as a backbone.

    It is random and trainable as built. `Trunk.pretrained(name)` gives the frozen ImageNet one.

    Args:
        name: `alex`, `vgg` or `squeeze`.

    Example:
        >>> [tap.shape[1] for tap in Trunk("alex")(torch.rand(1, 3, 64, 64))]
        [64, 192, 384, 256, 256]
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        architecture = _architecture(name)
        self.features = nn.Sequential(*architecture.layers())
        self.taps = tuple(architecture.taps)
        self.channels = tuple(architecture.taps.values())
        self.strides = architecture.strides
        self.min_size = architecture.min_size
        self.chunk_pixels = architecture.chunk_pixels

    @classmethod
    def pretrained(cls, name: str) -> "Trunk":
        """Load the ImageNet weights, or raise `WeightsUnavailable`."""
        path = trunk_file(_architecture(name).weights)
        return cls.frozen(name, read_trunk(path), path)

    @classmethod
    def frozen(cls, name: str, state: State, path: Path) -> "Trunk":
        """Build a trunk from the tensors, under torchvision's keys, that were read from `path`."""
        with torch.device("meta"):  # skips the random start, and leaves the caller's seed alone
            trunk = cls(name)
        if reason := misfit(state, trunk.state_dict()):
            raise BappsError(
                f"{path} does not hold torchvision's {ARCHITECTURES[name].weights}: "
                f"{reason}; replace the file or delete it"
            )
        trunk.load_state_dict({key: value.float() for key, value in state.items()}, assign=True)
        return trunk.requires_grad_(False)

    def can_be_cut(self) -> bool:
        """Only as it was built: a changed layer or a hook may look further than `REACH`."""
        return outline(self, set()) in _outlines_as_built()

    def forward(self, images: Tensor) -> list[Tensor]:
        mean, std = images.new_tensor([MEAN, STD])[..., None, None]
        maps = channels_last((images - mean) / std)
        tapped = []
        for depth, layer in enumerate(self.features, start=1):
            maps = layer(maps)
            if depth in self.taps:
                tapped.append(maps)
        return tapped


@functools.cache
def _outlines_as_built() -> list[object]:
    with torch.device("meta"):
        return [outline(Trunk(name), set()) for name in ARCHITECTURES]
