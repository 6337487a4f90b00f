"""Any timm model that can give feature maps, as a backbone."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bapps._support.errors import BappsError, require, unknown
from bapps.metrics.pretrained import WeightsUnavailable
from bapps.metrics.trunks import Backbone

TRANSFORMER_TAPS = 5


class TimmBackbone(Backbone):
    """Taps each stage of a staged network, or five evenly spaced blocks of a plain transformer.

    A transformer's input is enlarged to whole tokens, or resized to the one size that it takes.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, model_name: str, *, pretrained: bool) -> None:
        super().__init__()
        self.model_name = model_name
        self.model = _create(model_name, pretrained).eval()
        config = self.model.pretrained_cfg
        self.register_buffer("mean", torch.tensor(config["mean"]).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(config["std"]).view(-1, 1, 1))

        strides = [stage["reduction"] for stage in self.model.feature_info.info]
        if len(set(strides)) == 1:
            depths = np.linspace(0, len(strides), TRANSFORMER_TAPS + 1)[1:]
            self.model.out_indices = sorted({int(np.ceil(depth)) - 1 for depth in depths})
        resizable = any(getattr(part, "dynamic_img_size", False) for part in self.model.modules())
        is_fixed = config.get("fixed_input_size") and not resizable
        self._only_size = tuple(config["input_size"][1:]) if is_fixed else None
        self._multiple = strides[0] if resizable else 1
        self._channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        self.min_size = max(strides)
        self._measure(config)

    def forward(self, images: Tensor) -> list[Tensor]:
        size = self._only_size or tuple(side + -side % self._multiple for side in images.shape[2:])
        if size != images.shape[2:]:
            images = functional.interpolate(images, size, mode="bilinear", antialias=True)
        taps = self.model((images - self.mean) / self.std)
        return [tap.permute(0, 3, 1, 2) if self._channels_last else tap for tap in taps]

    @torch.no_grad()
    def _measure(self, config: dict[str, Any]) -> None:
        """Count the channels. A network that fails on small images gets its own size instead."""
        smallest = torch.zeros(1, 3, self.min_size, self.min_size)
        try:
            taps = self(smallest)
        except (AssertionError, RuntimeError):
            self._only_size = tuple(config["input_size"][1:])
            taps = self(smallest)
        self.channels = tuple(tap.shape[1] for tap in taps)


def _create(name: str, pretrained: bool) -> Any:
    timm = require("timm", "timm", f"the backbone timm:{name}")
    # Only names in timm's own list, so that a metric file cannot name something to fetch.
    if ":" in name or not timm.is_model(name):
        raise BappsError(unknown("timm model", name, timm.list_models()).partition("; choose")[0])
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        known = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise BappsError(unknown("timm model", name, known)) from error
    if pretrained and not (config and config.has_weights):
        raise BappsError(f"timm has no weights for {name}: train it with --mode scratch")

    def create(**options: bool) -> Any:
        return timm.create_model(name, pretrained=pretrained, features_only=True, **options)

    try:
        try:
            return create(dynamic_img_size=True)
        except TypeError:  # only some transformers have that option
            return create()
    except (AssertionError, AttributeError) as error:
        raise BappsError(f"timm gives no feature maps of {name}: choose another model") from error
    # The HTTP library, and so its exceptions, differ between versions of huggingface_hub.
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise WeightsUnavailable(f"timm could not load {name}: {reason}") from error
