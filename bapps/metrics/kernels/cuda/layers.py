"""Triton kernels that run a backbone's layers forward.

Maps are stored with each pixel's channels together. They are float16, or *split*: a pixel then
holds its channels rounded to float16, followed by what that rounding lost. The two parts keep 22
bits, and tensor cores can multiply them.

Sizes are listed in `do_not_specialize`, or Triton would compile again for each kind of size.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from bapps.metrics import dists

# Keeps the small part of a split weight out of float16's subnormal numbers.
WEIGHT_SCALE = tl.constexpr(256.0)
JOB_LENGTH = tl.constexpr(12)
LEAST_POWER = tl.constexpr(dists.LEAST_POWER)


@triton.jit
def split(values):
    high = values.to(tl.float16)
    return high, (values - high.to(tl.float32)).to(tl.float16)


@triton.jit
def read(MAPS, pixel, c, mask, C: tl.constexpr, SPLIT: tl.constexpr):
    """Load channels `c` of these pixels as float32, with 0 where `mask` is false."""
    at = MAPS + pixel[:, None].to(tl.int64) * (C + SPLIT * C) + c[None, :]
    values = tl.load(at, mask, 0.0).to(tl.float32)
    if SPLIT:
        values += tl.load(at + C, mask, 0.0).to(tl.float32)
    return values


@triton.jit
def write(MAPS, pixel, c, mask, values, C: tl.constexpr, SPLIT: tl.constexpr):
    at = MAPS + pixel[:, None].to(tl.int64) * (C + SPLIT * C) + c[None, :]
    if SPLIT:
        high, low = split(values)
        tl.store(at, high, mask)
        tl.store(at + C, low, mask)
    else:
        tl.store(at, values.to(MAPS.dtype.element_ty), mask)


@triton.jit
def raise_flag(FLAG, faulty):
    """Set the flag if any element of a block is true."""
    tl.store(FLAG + tl.zeros(faulty.shape, tl.int32), 1, faulty)


@triton.jit
def hann(dy, dx):
    """The weight of a position in the 3×3 window of L2 pooling."""
    return tl.where(dy == 1, 0.5, 0.25) * tl.where(dx == 1, 0.5, 0.25)


@triton.jit(do_not_specialize=["BATCH", "first", "pixels", "H", "W", "sn", "sc", "sy", "sx"])
def normalise(
    BATCH, SCALING, OUT, FLAG, first, pixels, H, W, sn, sc, sy, sx, middle, reach,
    BP: tl.constexpr,
):  # fmt: skip
    """Copy a batch with strides `sn` to `sx` into the float32 stack, from its pixel `first` on.

    Values further than `reach` from `middle` raise the flag, as does NaN.
    """
    p = tl.program_id(0) * BP + tl.arange(0, BP)
    at = BATCH + (p // (H * W)).to(tl.int64) * sn + (p // W % H).to(tl.int64) * sy
    at += (p % W).to(tl.int64) * sx
    inside, out, is_tame = p < pixels, OUT + 3 * (first + p).to(tl.int64), p >= 0
    for c in tl.static_range(3):
        values = tl.load(at + c * sc.to(tl.int64), inside, 0).to(tl.float32)
        is_tame &= tl.abs(values - middle) <= reach
        tl.store(out + c, values * tl.load(SCALING + c) + tl.load(SCALING + 3 + c), inside)
    raise_flag(FLAG, inside & ~is_tame)


@triton.jit
def arrange(JOBS, OUT, size, BN: tl.constexpr, BK: tl.constexpr):
    """Copy float32 filters into two rows of `size` 16-bit numbers, with their channels last.

    A program takes BN filters of one `network.Job`. The rows get the two parts of a split weight,
    or else float16 and bfloat16.
    """
    job = JOBS + tl.program_id(1) * JOB_LENGTH
    filters, n = tl.load(job + 2), tl.program_id(0) * BN + tl.arange(0, BN)
    if tl.program_id(0) * BN < filters:
        channels, padded = tl.load(job + 3).to(tl.int32), tl.load(job + 4).to(tl.int32)
        side, window = tl.load(job + 5).to(tl.int32), tl.load(job + 6).to(tl.int32)
        sc, sy, sx = tl.load(job + 9), tl.load(job + 10), tl.load(job + 11)
        is_split, length = tl.load(job + 7) != 0, window * window * padded
        source = tl.load(job).to(tl.pointer_type(tl.float32)) + n * tl.load(job + 8)
        out, margin = OUT + tl.load(job + 1) + n * length, (window - side) // 2
        for start in range(0, length, BK):
            k = start + tl.arange(0, BK)
            c, y, x = k % padded, k // padded // window - margin, k // padded % window - margin
            used = (n < filters)[:, None] & (k < length)[None, :]
            inside = (
                used & ((c < channels) & (y >= 0) & (y < side) & (x >= 0) & (x < side))[None, :]
            )
            weights = tl.load(source[:, None] + (c * sc + y * sy + x * sx)[None, :], inside, 0.0)
            high, low = split(weights * tl.where(is_split, WEIGHT_SCALE, 1.0))
            wide = weights.to(tl.bfloat16).to(tl.int16, bitcast=True)
            second = tl.where(is_split, low.to(tl.int16, bitcast=True), wide)
            tl.store(out[:, None] + k[None, :], high, used)
            tl.store(out[:, None] + size + k[None, :], second.to(tl.float16, bitcast=True), used)


@triton.jit(do_not_specialize=["pixels", "H", "W", "OUT_H", "OUT_W"])
def convolve(
    X, WEIGHTS, OUT, size, filters_at, bias_at, pixels, H, W, OUT_H, OUT_W,
    C: tl.constexpr, N: tl.constexpr, R: tl.constexpr, STRIDE: tl.constexpr, PAD: tl.constexpr,
    SPLIT: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """Apply N filters of R×R×C and a ReLU, with float32's accuracy.

    It is a matrix product of split numbers, without the product of their two small parts. `X` is
    split, or is the float32 stack of images. `SPLIT` says whether `OUT` is.
    """
    TILES: tl.constexpr = (N + BN - 1) // BN
    K: tl.constexpr = R * R * C
    IS_SINGLE: tl.constexpr = X.dtype.element_ty == tl.float32
    STEP: tl.constexpr = C if IS_SINGLE else 2 * C
    m = tl.program_id(0) // TILES * BM + tl.arange(0, BM)
    n = tl.program_id(0) % TILES * BN + tl.arange(0, BN)
    top, left = m // OUT_W % OUT_H * STRIDE - PAD, m % OUT_W * STRIDE - PAD
    corner = X + ((m // (OUT_W * OUT_H)).to(tl.int64) * H * W + top * W + left) * STEP
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        if C % BK == 0:  # The block lies in one pixel, so its loads are contiguous.
            dy, dx = start // C // R, start // C % R
            y, x = top + dy, left + dx
            inside = ((m < pixels) & (y >= 0) & (y < H) & (x >= 0) & (x < W))[:, None]
            # Without the hint, Triton loads one number at a time, and not ahead of the products.
            offset = tl.multiple_of((dy * W + dx) * STEP + start % C, BK)
            at = corner[:, None] + (offset + tl.arange(0, BK))[None, :]
            used = (n < N)[None, :]
        else:
            dy, dx = k // C // R, k // C % R
            y, x = top[:, None] + dy[None, :], left[:, None] + dx[None, :]
            inside = (y >= 0) & (y < H) & (x >= 0) & (x < W)
            inside &= (m < pixels)[:, None] & (k < K)[None, :]
            at = corner[:, None] + ((dy * W + dx) * STEP + k % C)[None, :]
            used = (n < N)[None, :] & (k < K)[:, None]
        if IS_SINGLE:
            high, low = split(tl.load(at, inside, 0.0))
        else:
            high, low = tl.load(at, inside, 0.0), tl.load(at + C, inside, 0.0)
        filters = WEIGHTS + filters_at + n[None, :] * K + k[:, None]
        w_high, w_low = tl.load(filters, used, 0.0), tl.load(filters + size, used, 0.0)
        total = tl.dot(high, w_high, tl.dot(high, w_low, tl.dot(low, w_high, total)))
    bias = tl.load(WEIGHTS + bias_at + n, n < N, 0.0).to(tl.float32)
    bias += tl.load(WEIGHTS + size + bias_at + n, n < N, 0.0).to(tl.float32)
    out = (total + bias[None, :]) * (1 / WEIGHT_SCALE)
    out = tl.maximum(out, 0.0, propagate_nan=tl.PropagateNan.ALL)
    write(OUT, m, n, (m < pixels)[:, None] & (n < N)[None, :], out, N, SPLIT)


@triton.jit(do_not_specialize=["pixels", "H", "W", "OUT_H", "OUT_W"])
def pool(
    X, OUT, WINNERS, pixels, H, W, OUT_H, OUT_W,
    C: tl.constexpr, BC: tl.constexpr, BP: tl.constexpr,
    KIND: tl.constexpr, R: tl.constexpr, STRIDE: tl.constexpr, PAD: tl.constexpr,
    SPLIT: tl.constexpr,
):  # fmt: skip
    """Pool maps that a ReLU gave. Unless it is None, `WINNERS` gets each maximum's place."""
    p, c = tl.program_id(0) * BP + tl.arange(0, BP), tl.arange(0, BC)
    inside = (p < pixels)[:, None] & (c < C)[None, :]
    top, left = p // OUT_W % OUT_H * STRIDE - PAD, p % OUT_W * STRIDE - PAD
    corner = p // (OUT_W * OUT_H) * H * W + top * W + left
    out, winner = tl.zeros((BP, BC), tl.float32), tl.zeros((BP, BC), tl.int32)
    for place in tl.static_range(R * R):
        y, x = top + place // R, left + place % R
        present = inside & ((y >= 0) & (y < H) & (x >= 0) & (x < W))[:, None]
        values = read(X, corner + place // R * W + place % R, c, present, C, SPLIT)
        if KIND == "max":
            wins = (values > out) | (values != values)
            out, winner = tl.where(wins, values, out), tl.where(wins, place, winner)
        else:
            out += hann(y - top, x - left)[:, None] * values * values
    if KIND == "l2":
        out = tl.sqrt(out + LEAST_POWER)
    write(OUT, p, c, inside, out, C, SPLIT)
    if WINNERS is not None:
        write(WINNERS, p, c, inside, winner, C, False)
