"""Published restoration checkpoints, whose architecture spandrel tells from their weights."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from distortions import SpecError, Uniform
from distortions.errors import inside, require
from distortions.images import Pixels
from generators.canvas import mirrored, whole
from generators.corruptions import Corruption
from generators.modules.files import existing_file, read_tensors
from generators.modules.placement import chosen_device, hosted
from generators.modules.running import Runner
from generators.modules.solver import ScalingSolver
from generators.networks.weights import SHA256, find_weights, pin
from generators.solvers.base import split_parameters


@hosted
def _scale_of(sha256: str) -> int:
    return _runner(sha256, chosen_device()).scale


@hosted
def _restored(image: Pixels, seed: int, sha256: str) -> Pixels:
    return _runner(sha256, chosen_device())([image], [seed])[0]


@cache
def _runner(sha256: str, device: Any) -> Runner:
    spandrel = require("spandrel", "spandrel", "a published checkpoint")
    path = find_weights(sha256)
    # spandrel's own reader would run the code in a TorchScript file.
    state = read_tensors(path)
    try:
        model = spandrel.ModelLoader().load_from_state_dict(spandrel.canonicalize_state_dict(state))
    except Exception as error:  # Its detectors raise errors of every type on foreign weights.
        raise SpecError(f"spandrel does not know the architecture of {path}") from error
    channels = model.input_channels, model.output_channels
    if not isinstance(model, spandrel.ImageModelDescriptor) or not {1, 3} >= set(channels):
        raise SpecError(f"{path} does not map one RGB or grey image to another")
    return Runner(partial(_forward, model.to(device).eval()), device, scale=model.scale)


def _forward(model: Any, image: Any) -> Any:
    import torch

    # The layout chooses torch's routines, and so the last bits that stored datasets hold.
    image = image.contiguous(memory_format=torch.channels_last)
    # A grey model takes each channel alone; a colouriser has its three after the first.
    parts = image.split(model.input_channels, dim=1)[: 3 // model.output_channels]
    return torch.cat([model(part) for part in parts], dim=1)


class Spandrel(ScalingSolver):
    """The checkpoint at `path`, given `padding` pixels of context.

    By itself, an upscaler gets an image that was shrunk by its scale, and any other model the clean
    image. `corruption` and `level` change that.
    """

    sha256 = SHA256
    padding = Uniform(16, 16, limits=(0, 256))

    def __init__(self, path: str | Path | None = None, **settings: Any) -> None:
        if (path is None) == ("sha256" not in settings):
            raise SpecError("spandrel needs the `path` of a checkpoint (or else its `sha256`)")
        with inside("sha256" if path is None else "path"):
            if path is not None:
                settings["sha256"] = pin(existing_file(path))
            scale = _scale_of(SHA256.check(settings["sha256"]))
        self.path = find_weights(settings["sha256"])
        super().__init__(scale, **settings)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        pin(self.path)  # so that a worker's recipes find the file

    def weight_files(self) -> Sequence[Path]:
        return [self.path]

    @classmethod
    def apply(cls, image: Pixels, **parameters: Any) -> Pixels:
        """In one piece: many models use the image's mean, and then tiles would show seams."""
        corruption, own = split_parameters(parameters)
        return cls.solve([(mirrored(image), corruption)], *whole(image), **own)[0]

    @staticmethod
    def reach(corruption: Corruption, sha256: str, padding: int) -> int:
        return padding

    @staticmethod
    def restore(degraded: Pixels, corruption: Corruption, sha256: str, padding: int) -> Pixels:
        return _restored(degraded, corruption.seed, sha256)
