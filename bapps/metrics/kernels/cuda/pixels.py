"""How the kernels of the metrics without weights take their images; and L2, PSNR and GMSD.

A kernel that meets a value far outside its range returns NaN, which saves a pass over the pixels.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from bapps.metrics import gmsd as deviation
from bapps.metrics.base import OVERSHOOT, Images, Metric
from bapps.metrics.filters import YIQ
from bapps.metrics.l2 import decibels

LUMA = tl.constexpr(YIQ[0])
# Values that one program takes. Of the grid's axes, only the first may exceed 65,535.
BLOCK = 2048


class Scale(NamedTuple):
    """The range of a call's pixels."""

    low: float
    span: float
    reach: float | None
    """How far from the middle a value may be, if the kernel is to check that."""


def planar(metric: Metric, batches: Images) -> tuple[Images, Scale]:
    """Return contiguous N×3×H×W batches on one range. Most are that already."""
    ref, is_loss = batches[0], any(batch.requires_grad for batch in batches)
    if any(batch.dtype != ref.dtype for batch in batches):
        batches, (low, high) = metric.scaled(batches), (0.0, 1.0)
    else:
        low, high = metric.range_of(ref)
    if any(batch.shape[1] != 3 or batch.shape != ref.shape for batch in batches):
        batches = torch.broadcast_tensors(*(batch.expand(-1, 3, -1, -1) for batch in batches))
    span = float(high - low)
    reach = None if is_loss or batches[0].dtype == torch.uint8 else span * (0.5 + OVERSHOOT)
    return [batch.contiguous() for batch in batches], Scale(float(low), span, reach)


@triton.jit
def unless_strayed(values, distances, reach):
    """Turn values into NaN where their pixels' distances from mid-grey exceed `reach`."""
    if reach is not None:
        values = tl.where(distances > reach, float("nan"), values)
    return values


def vouched(metric: Metric, batches: Images, scale: Scale, distances: Tensor) -> Tensor:
    """Return K×N distances, unless a pixel is far outside its range."""
    if scale.reach is None or math.isnan(sum(map(sum, distances.tolist()))):
        metric.checked(batches)
    return distances


@triton.jit(do_not_specialize=["X", "Y", "length", "blocks"])
def _squared_errors(X, Y, OUT, length, blocks, share, middle, reach, B: tl.constexpr):
    image, start = tl.program_id(0) // blocks, (tl.program_id(0) % blocks).to(tl.int64) * B
    first, i = image.to(tl.int64) * length + start, tl.arange(0, B)
    inside = i < length - start
    x = tl.where(inside, tl.load(X + first + i, inside).to(tl.float32), middle)
    y = tl.where(inside, tl.load(Y + first + i, inside).to(tl.float32), middle)
    furthest = tl.maximum(tl.abs(x - middle), tl.abs(y - middle))
    squares = unless_strayed((x - y) * (x - y), furthest, reach)
    tl.store(OUT + tl.program_id(0), tl.sum(squares) * share)


def l2(metric: Metric, batches: Images) -> Tensor:
    """Return the K×N mean squared errors."""
    (ref, *others), scale = planar(metric, batches)
    count, length = len(ref), math.prod(ref.shape[1:])
    blocks, (low, span, reach) = -(-length // BLOCK), scale
    sums = [ref.new_empty(1, count, blocks, dtype=torch.float32) for _ in others]
    with torch.cuda.device_of(ref):
        for other, out in zip(others, sums, strict=True):
            numbers = length, blocks, 1 / (length * span**2), low + span / 2, reach, BLOCK
            _squared_errors[count * blocks,](ref, other, out, *numbers, enable_fp_fusion=True)
    return vouched(metric, batches, scale, (torch.cat(sums) if sums[1:] else sums[0]).sum(dim=2))


def psnr(metric: Metric, batches: Images) -> Tensor:
    """Return the K×N negated decibels."""
    return decibels(l2(metric, batches))


@triton.jit(do_not_specialize=["X", "first", "pixels", "H", "W"])
def _half_luma(X, OUT, first, pixels, H, W, low, span, reach, B: tl.constexpr):
    """Average the luma of 2×2 boxes, on a scale of 255, with black beyond the border."""
    p = tl.program_id(0).to(tl.int64) * B + tl.arange(0, B)
    height, width = (H + 1) // 2, (W + 1) // 2
    image, top, left = p // (height * width), p // width % height * 2, p % width * 2
    luma, furthest = tl.zeros((B,), tl.float32), tl.zeros((B,), tl.float32)
    for c in tl.static_range(3):
        for place in tl.static_range(4):
            y, x = top + place // 2, left + place % 2
            inside = (p < pixels) & (y < H) & (x < W)
            value = tl.load(X + ((3 * image + c) * H + y) * W + x, inside).to(tl.float32)
            value = tl.where(inside, value - low, 0.0)
            luma += LUMA[c] * value
            furthest = tl.maximum(furthest, tl.abs(value - 0.5 * span))
    tl.store(OUT + first + p, unless_strayed(luma * (63.75 / span), furthest, reach), p < pixels)


@triton.jit
def _near(LUMAS, inside, y, x, H, W, DY: tl.constexpr, DX: tl.constexpr):
    inside &= (y + DY >= 0) & (y + DY < H) & (x + DX >= 0) & (x + DX < W)
    return tl.load(LUMAS + DY * W + DX, inside, 0.0)


@triton.jit
def _prewitt(LUMAS, inside, y, x, H, W):
    falling = _near(LUMAS, inside, y, x, H, W, 1, 1) - _near(LUMAS, inside, y, x, H, W, -1, -1)
    rising = _near(LUMAS, inside, y, x, H, W, -1, 1) - _near(LUMAS, inside, y, x, H, W, 1, -1)
    across = _near(LUMAS, inside, y, x, H, W, 0, 1) - _near(LUMAS, inside, y, x, H, W, 0, -1)
    down = _near(LUMAS, inside, y, x, H, W, 1, 0) - _near(LUMAS, inside, y, x, H, W, -1, 0)
    across, down = falling + rising + across, falling - rising + down
    return tl.sqrt(across * across + down * down) * (1 / 3)


@triton.jit(do_not_specialize=["pixels", "others", "H", "W"])
def _unlike_slopes(LUMAS, OUT, pixels, others, H, W, constant, B: tl.constexpr):
    """1 minus the similarity of each of the `others`' pixels. The references' come before them."""
    p = tl.program_id(0).to(tl.int64) * B + tl.arange(0, B)
    y, x = p // W % H, p % W
    a = _prewitt(LUMAS + p % pixels, p < others, y, x, H, W)
    b = _prewitt(LUMAS + pixels + p, p < others, y, x, H, W)
    tl.store(OUT + p, (a - b) * (a - b) / (a * a + b * b + constant), p < others)


def gmsd(metric: Metric, batches: Images) -> Tensor:
    """Return the K×N deviations."""
    images, scale = planar(metric, batches)
    count, _, height, width = images[0].shape
    shape = count, (height + 1) // 2, (width + 1) // 2
    lumas = images[0].new_empty(len(images), *shape, dtype=torch.float32)
    pixels, unlike, block = math.prod(shape), torch.empty_like(lumas[1:]), 256
    with torch.cuda.device_of(lumas):
        for index, batch in enumerate(images):
            numbers = index * pixels, pixels, height, width, *scale, block
            _half_luma[-(-pixels // block),](batch, lumas, *numbers, enable_fp_fusion=True)
        _unlike_slopes[-(-unlike.numel() // block),](
            lumas, unlike, pixels, unlike.numel(), *shape[1:], float(deviation.CONSTANT), block,
            enable_fp_fusion=False,  # so that equal images are exactly 0 apart
        )  # fmt: skip
    return vouched(metric, batches, scale, unlike.std(dim=(2, 3), correction=0))
