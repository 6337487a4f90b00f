"""Triton kernels that compare features at a tap, and take the gradient back.

A stack holds the references, and then the other images. *Pair* i is the i-th other image with its
reference. `KIND` says what is kept of each pair, in `width` columns for all taps together:

| Kind | Columns | Rows |
|---|---|---|
| `lpips` | a tap each, or a position each if `is_local` is 1 | the distance |
| `moments` | a channel each | the mean squared difference, and its variance under dropout |
| `powers` | a channel each | the means of a, b, a², b² and (a − b)², in float64, for DISTS |

Launch them with `enable_fp_fusion=False`. Only then are equal images exactly 0 apart.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from bapps.metrics import lpips
from bapps.metrics.kernels.cuda.layers import hann, raise_flag, read, write

EPSILON = tl.constexpr(lpips.EPSILON)
ROWS = {"lpips": 1, "moments": 2, "powers": 5}


@triton.jit
def inverse_length(features):
    return 1 / (tl.sqrt(tl.sum(features * features, 1)) + EPSILON)[:, None]


@triton.jit
def weights_of(WEIGHTS, first, c, C: tl.constexpr):
    weights = tl.zeros(c.shape, tl.float32)
    if WEIGHTS is not None:
        weights = tl.load(WEIGHTS + first + c, c < C, 0.0)
    return weights[None, :]


@triton.jit
def keep(at, values, mask, FLAG):
    """Store results. An overflow anywhere in the network has made some of them NaN."""
    raise_flag(FLAG, mask & ~(tl.abs(values) < 1e30))
    tl.store(at, values, mask)


@triton.jit(
    do_not_specialize=["area", "references", "parts", "column", "width", "first_weight", "is_local"]
)
def summarise(
    X, WEIGHTS, OUT, FLAG, area, references, parts, column, width, first_weight, is_local,
    C: tl.constexpr, BC: tl.constexpr, BP: tl.constexpr, KIND: tl.constexpr, SPLIT: tl.constexpr,
):  # fmt: skip
    """Fill a tap's columns of pairs×parts×rows×width sums. Local distances have no parts."""
    pair, part, c = tl.program_id(0) // parts, tl.program_id(0) % parts, tl.arange(0, BC)
    weights = weights_of(WEIGHTS, first_weight, c, C)
    zeros = tl.zeros((BP, BC), OUT.dtype.element_ty)
    sum_a, sum_b, sum_aa, sum_bb, squares, fourths = zeros, zeros, zeros, zeros, zeros, zeros
    for start in range(part * BP, area, parts * BP):
        p = start + tl.arange(0, BP)
        inside = (p < area)[:, None] & (c < C)[None, :]
        a = read(X, pair % references * area + p, c, inside, C, SPLIT).to(zeros.dtype)
        b = read(X, (references + pair) * area + p, c, inside, C, SPLIT).to(zeros.dtype)
        if KIND == "powers":
            gap = a - b
            sum_a, sum_b, sum_aa, sum_bb = sum_a + a, sum_b + b, sum_aa + a * a, sum_bb + b * b
        else:
            gap = a * inverse_length(a) - b * inverse_length(b)
        square = gap * gap
        squares, fourths = squares + square, fourths + square * square
        if KIND == "lpips":  # noqa: SIM102 (one condition is settled when Triton compiles)
            if is_local != 0:
                keep(OUT + pair * width + column + p, tl.sum(weights * square, 1), p < area, FLAG)
    program = tl.program_id(0).to(tl.int64)
    if KIND == "lpips":
        share = tl.sum(tl.sum(weights * squares, 0), 0, keep_dims=True) / area
        only = tl.arange(0, 1)
        keep(OUT + program * width + column + only, share, only == is_local, FLAG)
    elif KIND == "moments":
        at = OUT + program * 2 * width + column + c
        keep(at, tl.sum(squares, 0) / area, c < C, FLAG)
        tl.store(at + width, tl.sum(fourths, 0) / area / area, c < C)
    else:
        at = OUT + program * 5 * width + column + c
        tl.store(at, tl.sum(sum_a, 0) / area, c < C)
        tl.store(at + width, tl.sum(sum_b, 0) / area, c < C)
        tl.store(at + 2 * width, tl.sum(sum_aa, 0) / area, c < C)
        tl.store(at + 3 * width, tl.sum(sum_bb, 0) / area, c < C)
        keep(at + 4 * width, tl.sum(squares, 0) / area, c < C, FLAG)


@triton.jit
def tap_slope(
    own, partner, UP, weights, side, p, c, area, width, is_local,
    C: tl.constexpr, KIND: tl.constexpr,
):  # fmt: skip
    """The gradient of one pair's summary by the features of its `side`: 0 for the reference."""
    if KIND == "powers":
        of_mean = tl.load(UP + side * width + c, c < C, 0.0).to(tl.float32)[None, :]
        of_square = tl.load(UP + (2 + side) * width + c, c < C, 0.0).to(tl.float32)[None, :]
        of_gap = tl.load(UP + 4 * width + c, c < C, 0.0).to(tl.float32)[None, :]
        slope = (of_mean + 2 * (of_square * own + of_gap * (own - partner))) * (1.0 / area)
    else:
        inverse = inverse_length(own)
        unit = own * inverse
        gap = unit - partner * inverse_length(partner)
        if KIND == "moments":
            of_mean = (tl.load(UP + c, c < C, 0.0) / area)[None, :]
            of_variance = (tl.load(UP + width + c, c < C, 0.0) / area / area)[None, :]
            of_square = of_mean + 2 * of_variance * gap * gap
        else:
            share = tl.where(is_local != 0, 1.0, 1.0 / area)
            of_square = weights * (share * tl.load(UP + is_local * p, p < area, 0.0))[:, None]
        slope = 2 * of_square * gap
        slope = (slope - unit * tl.sum(unit * slope, 1)[:, None]) * inverse
    return slope


@triton.jit(
    do_not_specialize=[
        *("UP", "H", "W", "OUT_H", "OUT_W", "first", "count", "pairs"),
        *("column", "width", "stride", "first_weight", "is_local"),
    ]
)
def gather_slopes(
    X, UP, WEIGHTS, GIVEN, KEPT, OUT, H, W, OUT_H, OUT_W, first, count, pairs,
    column, width, stride, first_weight, is_local,
    C: tl.constexpr, BC: tl.constexpr, BP: tl.constexpr, KIND: tl.constexpr,
    POOL: tl.constexpr, R: tl.constexpr, STRIDE: tl.constexpr, PAD: tl.constexpr,
):  # fmt: skip
    """Sum what reaches the maps `X` from their tap and from the next layer, and undo their ReLU.

    `OUT` and `GIVEN` cover the stack from image `first` on, and batches hold `count` images. `UP`
    is the summary's gradient, with `stride` for a pair. `GIVEN` is the gradient of `X` or, after a
    `POOL`, of its output. `KEPT` then holds the places of the maxima, or the L2 pool's output.
    """
    area = H * W
    blocks = tl.cdiv(area, BP)
    index, c = tl.program_id(0) // blocks, tl.arange(0, BC)
    image, p = first + index, tl.program_id(0) % blocks * BP + tl.arange(0, BP)
    inside = (p < area)[:, None] & (c < C)[None, :]
    own = read(X, image * area + p, c, inside, C, False)
    slope = tl.zeros((BP, BC), tl.float32)
    if POOL is not None:
        WINDOWS: tl.constexpr = (R + STRIDE - 1) // STRIDE  # that hold a pixel, along one axis
        y, x = p // W + PAD, p % W + PAD
        for window in tl.static_range(WINDOWS * WINDOWS):
            row, col = y // STRIDE - window // WINDOWS, x // STRIDE - window % WINDOWS
            dy, dx = y - row * STRIDE, x - col * STRIDE
            holds = (row >= 0) & (row < OUT_H) & (dy < R) & (col >= 0) & (col < OUT_W) & (dx < R)
            present, at = inside & holds[:, None], row * OUT_W + col
            given = read(GIVEN, index * OUT_H * OUT_W + at, c, present, C, False)
            kept = read(KEPT, image * OUT_H * OUT_W + at, c, present, C, False)
            if POOL == "max":
                slope += tl.where(kept == (dy * R + dx).to(tl.float32)[:, None], given, 0.0)
            else:
                slope += tl.where(present, given * hann(dy, dx)[:, None] * own / kept, 0.0)
    elif GIVEN is not None:
        slope = read(GIVEN, index * area + p, c, inside, C, False)
    if KIND is not None:
        # A reference is in one pair for each other batch. Any other image is in one pair.
        side, weights = (image >= count).to(tl.int32), weights_of(WEIGHTS, first_weight, c, C)
        start = image - side * count
        for pair in range(start, tl.where(side == 0, pairs, start + 1), count):
            other = tl.where(side == 0, count + pair, pair % count)
            partner = read(X, other * area + p, c, inside, C, False)
            up = UP + pair * stride + column
            slope += tap_slope(
                own, partner, up, weights, side, p, c, area, width, is_local, C, KIND
            )
    write(OUT, index * area + p, c, inside, tl.where(own <= 0, 0.0, slope), C, False)
