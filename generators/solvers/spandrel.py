"""Published restoration checkpoints, through spandrel.

They run in float32, so unlike the zoo their last bits depend on the machine.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from distortions import SpecError, Uniform
from distortions.errors import inside
from distortions.images import Pixels
from generators.corruptions import Corruption
from generators.networks.weights import find_weights, pin
from generators.solvers.base import Solver
from generators.solvers.cnn import SHA256


@lru_cache(maxsize=8)
def _model(sha256: str) -> Any:
    import torch
    from safetensors.torch import load_file

    try:
        import spandrel
    except ModuleNotFoundError as error:
        raise ValueError(
            "a published checkpoint needs the 'spandrel' extra: "
            "run `pip install '.[spandrel]'` in the checkout"
        ) from error

    path = find_weights(sha256)
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        # spandrel's own loader would run the code in a TorchScript file; this reads tensors only.
        state = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        model = spandrel.ModelLoader().load_from_state_dict(spandrel.canonicalize_state_dict(state))
    except spandrel.UnsupportedModelError as error:
        raise ValueError(f"spandrel does not know the architecture of {path}") from error
    except Exception as error:  # readers raise errors of every type on damaged bytes
        raise ValueError(
            f"{path} is damaged, or holds more than tensors: save its state_dict as safetensors"
        ) from error
    channels = model.input_channels, model.output_channels
    if not isinstance(model, spandrel.ImageModelDescriptor) or not {1, 3} >= set(channels):
        raise ValueError(f"{path} does not map one RGB or grey image to another")
    return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()


class Spandrel(Solver):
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
                if not (file := Path(str(path)).expanduser()).is_file():
                    raise ValueError(f"there is no file {path}")
                settings["sha256"] = pin(file)
            self._scale = _model(SHA256.check(settings["sha256"])).scale
        self.path = find_weights(settings["sha256"])
        if self._scale > 1:
            for key, value in (("corruption", "downsample"), ("level", self._scale)):
                if settings.setdefault(key, value) != value:
                    raise SpecError(f"must be {value!r} for a ×{self._scale} model", (key,))
        super().__init__(**settings)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        pin(self.path)  # so that a worker's recipes find the file

    def methods(self, kind: str, factor: int) -> Sequence[Solver]:
        return super().methods(kind, factor) if factor == self._scale else []

    @staticmethod
    def reach(corruption: Corruption, sha256: str, padding: int) -> int:
        return padding

    @staticmethod
    def restore(degraded: Pixels, corruption: Corruption, sha256: str, padding: int) -> Pixels:
        import torch

        model = _model(sha256)
        image = torch.from_numpy(degraded).to(model.device).permute(2, 0, 1)[None] / 255
        # A grey model takes each channel alone; a colouriser has its three after the first.
        parts = image.split(model.input_channels, dim=1)[: 3 // model.output_channels]
        planes = torch.cat([model(part)[0] for part in parts]).expand(3, -1, -1)
        return (planes * 255).round().byte().permute(1, 2, 0).cpu().numpy()
