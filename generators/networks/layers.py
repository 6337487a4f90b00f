"""The encoder-decoder and its discriminator, as they are trained."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from generators.chroma import LUMA_WEIGHTS
from generators.networks.exact import PEAK, ExactNetwork, Layer
from generators.networks.settings import Architecture

PIXEL_UNIT = 64
"""The networks see (level − 128) / 64."""
FEATURE_UNIT = 256
"""Whole steps in an activation of 1, once exported."""
DROPOUT_RATE = 0.1
_BRIGHTNESS_FILTERS, _DETAIL_GAIN = 4, 4


def _phase_taps(method: str, factor: int) -> Tensor:
    """How much of each of 3 coarse cells lies under each tap, for each output phase.

    Enlarging and then convolving is linear, so it equals one 3×3 convolution on the coarse grid
    with an output per phase. All methods then share one fast path, in training and after it.
    """
    cells = torch.eye(3)[None]
    if method == "transposed":
        taps, enlarged = 2 * factor - 1, torch.zeros(1, 3, 3 * factor)
        enlarged[..., factor // 2 :: factor] = cells
    else:
        mode = {"nearest": "nearest", "bilinear": "linear"}[method]
        taps, enlarged = 3, functional.interpolate(cells, scale_factor=factor, mode=mode)
    first = factor - taps // 2
    return enlarged[0].unfold(1, taps, 1)[:, first : first + factor].transpose(0, 1).clone()


class Stage(nn.Module):
    """One layer: it shrinks by `stride`, enlarges by `spread`, or keeps the size."""

    taps: Tensor | None

    def __init__(
        self,
        inputs: int,
        outputs: int,
        normalization: str,
        *,
        stride: int = 1,
        spread: int = 1,
        upsampling: str = "shuffle",
        skip: int | None = None,
        dropout: bool = False,
    ) -> None:
        super().__init__()
        self.stride, self.spread, self.skip = stride, spread, skip
        self.overhang = (stride + 1) // 2
        shuffled = spread == 1 or upsampling == "shuffle"
        self.register_buffer("taps", None if shuffled else _phase_taps(upsampling, spread))
        if self.taps is None:
            self.conv = nn.Conv2d(inputs, outputs * spread**2, stride + 2 * self.overhang)
        else:
            self.conv = nn.Conv2d(inputs, outputs, self.taps.shape[-1])
        if normalization == "weight":
            nn.utils.parametrizations.weight_norm(self.conv)
        self.norm = nn.BatchNorm2d(outputs) if normalization == "batch" else nn.Identity()
        self.dropout = nn.Dropout2d(DROPOUT_RATE) if dropout else nn.Identity()

    def coarse_kernel(self) -> tuple[Tensor, Tensor]:
        weight, bias = self.conv.weight, self.conv.bias
        assert bias is not None
        if self.taps is None:
            return weight, bias
        phases = torch.einsum("oits,ayt,bxs->oabiyx", weight, self.taps, self.taps)
        return phases.flatten(0, 2), bias.repeat_interleave(self.spread**2)

    def forward(self, features: Tensor) -> Tensor:
        weight, bias = self.coarse_kernel()
        sums = functional.conv2d(self.dropout(features), weight, bias, self.stride, self.overhang)
        return self.norm(functional.pixel_shuffle(sums, self.spread) if self.spread > 1 else sums)

    @torch.no_grad()
    def export(self, input_unit: int, output_unit: int) -> Layer:
        """The layer in integers. It is worked out on the CPU, since Apple's GPUs lack float64."""
        weight, bias = (
            part.cpu().double().unflatten(0, (-1, self.spread**2)) for part in self.coarse_kernel()
        )
        if isinstance(norm := self.norm, nn.BatchNorm2d):
            assert norm.running_mean is not None and norm.running_var is not None
            gain = (norm.weight / (norm.running_var + norm.eps).sqrt()).cpu()
            mean, offset = norm.running_mean.cpu(), norm.bias.cpu()
            weight = weight * gain.view(-1, 1, 1, 1, 1)
            bias = (bias - mean[:, None]) * gain[:, None] + offset[:, None]
        return Layer.quantize(
            weight.permute(3, 4, 2, 1, 0).flatten(3).numpy() * output_unit / input_unit,
            bias.T.flatten().numpy() * output_unit,
            self.stride,
            self.spread,
            self.skip,
        )


class EncoderDecoder(nn.Module):
    """A U-Net with additive skips. Its ReLUs saturate where the exported integers do."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        depth, norm = architecture.depth, architecture.normalization
        widths = [min(architecture.width << at, architecture.max_width) for at in range(depth + 1)]
        stages = [Stage(3, widths[0], "none", stride=architecture.first_stride)]
        for level in range(depth):
            stages.append(Stage(widths[level], widths[level + 1], norm, stride=2))
        for _ in range(architecture.blocks):
            stages.append(Stage(widths[-1], widths[-1], norm, skip=len(stages)))
        for level in reversed(range(depth)):
            stages.append(
                Stage(
                    widths[level + 1],
                    widths[level],
                    norm,
                    spread=2,
                    upsampling=architecture.upsampling,
                    skip=level + 1 if level >= depth - architecture.skips else None,
                    dropout=level >= depth - architecture.dropout,
                )
            )
        head = Stage(
            widths[0],
            3,
            "none",
            spread=architecture.first_stride,
            upsampling=architecture.upsampling,
            skip=0 if architecture.top_skip else None,
        )
        if architecture.top_skip:
            for parameter in head.parameters():  # start as a copy of the input
                nn.init.zeros_(parameter)
        self.stages = nn.ModuleList([*stages, head])
        self._stages, self._keeps_luma = (*stages, head), architecture.keeps_luma

    @torch.no_grad()
    def start_from_details(self) -> None:
        """Turn most first filters into detectors of detail, and residual blocks nearly off.

        Fine detail and colour hints are faint beside brightness. From torch's usual start, a deep
        network silences its units before it finds them, and ends as a copy of its input.
        """
        filters = self._stages[0].conv.weight[_BRIGHTNESS_FILTERS:]
        filters -= filters.mean(dim=(2, 3), keepdim=True)
        if self._keeps_luma:  # half of them see colour alone
            colors = filters[::2]
            colors += 2 * colors[..., :1, :1].clone()
            colors -= colors.mean(dim=1, keepdim=True)
        filters *= _DETAIL_GAIN
        for at, stage in enumerate(self._stages[:-1]):
            assert stage.conv.bias is not None
            is_residual = stage.skip == at
            stage.conv.weight.mul_(0.1 if is_residual else 1)
            stage.conv.bias.fill_(0 if is_residual else 0.05)

    def forward(self, pixels: Tensor) -> Tensor:
        """Map N×3×H×W levels, 0 to 255, to levels. H and W are multiples of the total stride."""
        features = [(pixels - 128) / PIXEL_UNIT]
        for stage in self._stages:
            sums = stage(features[-1])
            if stage.skip is not None:
                sums = sums + features[stage.skip]
            if stage is not self._stages[-1]:
                features.append(functional.hardtanh(sums, 0, PEAK / FEATURE_UNIT))
        output = sums.float() * PIXEL_UNIT + 128
        if self._keeps_luma:
            channels = (pixels - output).split(1, dim=1)
            output = output + sum(map(torch.mul, channels, LUMA_WEIGHTS))
        return output

    def export(self) -> ExactNetwork:
        units = [PIXEL_UNIT, *[FEATURE_UNIT] * (len(self._stages) - 1), PIXEL_UNIT]
        layers = [stage.export(*units[at : at + 2]) for at, stage in enumerate(self._stages)]
        return ExactNetwork(layers, self._keeps_luma)


class Discriminator(nn.Module):
    """A PatchGAN critic: it scores each neighbourhood as real (1) or generated (0)."""

    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        widths = [3, *(width << level for level in range(depth))]
        self.layers = nn.Sequential()
        for level in range(depth):
            self.layers.append(nn.Conv2d(widths[level], widths[level + 1], 4, 2, 1))
            self.layers.append(nn.LeakyReLU(0.2))
        self.layers.append(nn.Conv2d(widths[-1], 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.layers((pixels - 128) / PIXEL_UNIT).float()
