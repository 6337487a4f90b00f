"""A convolution that is two to four times faster on the CPU while its weights are frozen.

A direct convolution already runs near the processor's peak, so the gain has to come from fewer
multiplications: see `tilings`. Results agree with `nn.Conv2d` to float32 rounding.
"""

import math
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bapps.metrics.modes import are_concrete
from bapps.metrics.tilings import Tiling, fourier, winograd

# With fewer tiles, reading the enlarged weights costs more than the multiplications saved.
FEWEST_TILES = 8
# Tiles transformed at a time: enough for efficient products, few enough to stay in the cache.
BLOCK_TILES = 256
FEWEST_CHANNELS = 64


class _Plan(NamedTuple):
    key: tuple[object, ...]
    source: Tensor  # keeps the weights' memory, so that its address in `key` is not reused
    from_input: Tensor
    kernels: Tensor  # products × input channels × output channels
    to_output: Tensor  # with a last column of ones, which adds the bias


# Kept outside the modules, so that copies and checkpoints do not carry them.
_plans: weakref.WeakKeyDictionary[nn.Module, _Plan] = weakref.WeakKeyDictionary()


class FastConv2d(nn.Conv2d):
    """A square convolution of stride 1 that keeps the size of its input."""

    bias: nn.Parameter

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2)

    def forward(self, maps: Tensor) -> Tensor:
        tiling = self._tiling(maps)
        return super().forward(maps) if tiling is None else _Tiled.apply(maps, self, tiling)

    def _tiling(self, maps: Tensor) -> Tiling | None:
        if (
            not are_concrete(maps, self.weight, self.bias)
            or maps.device.type != "cpu"
            or maps.dtype != torch.float32
            or self.in_channels < FEWEST_CHANNELS
            or any(value.requires_grad or value.is_inference() for value in self.parameters())
            or not _products_are_exact()
        ):
            return None
        count, _, height, width = maps.shape
        kernel = self.kernel_size[0]
        if kernel == 3 and max(height, width) > 3:
            tiling = winograd()
        elif kernel <= min(height, width) and max(height, width) <= 8:
            tiling = fourier(height, width, kernel)
        else:
            return None
        return tiling if count * math.prod(_grid(maps, tiling)) >= FEWEST_TILES else None


def _products_are_exact() -> bool:
    """Users can trade the precision of matrix products away, and tiling would amplify the loss."""
    backend: Any = torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("none", "ieee")


class _Tiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, conv: FastConv2d, tiling: Tiling) -> Tensor:
        ctx.conv = conv
        return _convolve(maps, conv, tiling)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        conv = ctx.conv
        return functional.conv_transpose2d(gradient, conv.weight, padding=conv.padding), None, None


def _grid(maps: Tensor, tiling: Tiling) -> tuple[int, int]:
    return -(-maps.shape[2] // tiling.size[0]), -(-maps.shape[3] // tiling.size[1])


def _empty(*shape: int) -> Tensor:
    # NumPy asks for huge pages, which spares most of the page faults of a fresh torch.empty.
    return torch.from_numpy(np.empty(shape, dtype=np.float32))


def _plan(conv: FastConv2d, tiling: Tiling) -> _Plan:
    key = (tiling.size, tiling.halo, conv.weight.data_ptr(), conv.weight._version)
    plan = _plans.get(conv)
    if plan is None or plan.key != key:
        from_input, from_kernel, to_output = (torch.tensor(m).float() for m in tiling[2:])
        kernels = _empty(len(from_kernel), conv.in_channels, conv.out_channels)
        weights = conv.weight.permute(2, 3, 1, 0).reshape(from_kernel.shape[1], -1)
        torch.mm(from_kernel, weights, out=kernels.flatten(1))
        with_bias = functional.pad(to_output, (0, 1), value=1)
        plan = _Plan(key, conv.weight.data, from_input, kernels, with_bias)
        _plans[conv] = plan
    return plan


def _convolve(maps: Tensor, conv: FastConv2d, tiling: Tiling) -> Tensor:
    plan = _plan(conv, tiling)
    products, inputs, outputs = plan.kernels.shape
    count, _, height, width = maps.shape
    (tall, wide), halo = tiling.size, tiling.halo
    rows, columns = _grid(maps, tiling)
    result = _empty(count, rows * tall, columns * wide, outputs)
    pixels = maps.permute(0, 2, 3, 1)

    # A block is several whole images, or a strip of one large image.
    images = min(count, max(1, BLOCK_TILES // (rows * columns)))
    strip = min(rows, max(1, BLOCK_TILES // columns))
    room = _empty(2, (products + 1) * images * strip * columns * max(inputs, outputs))

    def scratch(side: int, *shape: int) -> Tensor:
        return room[side, : math.prod(shape)].view(shape)

    for first in range(0, count, images):
        for top in range(0, rows * tall, strip * tall):
            target = result[first : first + images, top : top + strip * tall]
            start, stop = top - halo, top + target.shape[1] + halo
            source = pixels[first : first + images, max(start, 0) : stop]
            if halo:
                sides = (halo, columns * wide + halo - width, max(-start, 0), max(stop - height, 0))
                source = functional.pad(source, (0, 0, *sides))
            windows = source.unfold(1, tall + 2 * halo, tall).unfold(2, wide + 2 * halo, wide)
            tiles = math.prod(windows.shape[:3])
            windows = windows.permute(4, 5, 0, 1, 2, 3)
            gathered = scratch(0, *windows.shape).copy_(windows).view(-1, tiles * inputs)
            spectra = scratch(1, products, tiles, inputs)
            torch.mm(plan.from_input, gathered, out=spectra.flatten(1))
            mixed = scratch(0, products + 1, tiles, outputs)
            torch.bmm(spectra, plan.kernels, out=mixed[:-1])
            mixed[-1] = conv.bias
            finished = scratch(1, tall * wide, tiles * outputs)
            torch.mm(plan.to_output, mixed.flatten(1), out=finished)
            places = target.unfold(1, tall, tall).unfold(2, wide, wide).permute(4, 5, 0, 1, 2, 3)
            places.copy_(finished.view(places.shape))
    # Detached, because autograd forbids a ReLU in place on a view made inside a Function.
    return result[:, :height, :width].permute(0, 3, 1, 2).detach()
