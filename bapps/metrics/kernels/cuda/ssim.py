"""SSIM and MS-SSIM in Triton, forward and backward.

A program walks down a strip of one channel. It blurs each row across, and keeps the vertical sums
in registers. Pixels stay on their own range, and the constants are scaled to match. The kernels
give 1 minus each term, which is exactly 0 for equal images.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from bapps.metrics import ms_ssim as multiscale
from bapps.metrics.base import Images, Metric
from bapps.metrics.kernels.blueprint import through_definition
from bapps.metrics.kernels.cuda.pixels import Scale, planar, unless_strayed, vouched
from bapps.metrics.modes import are_concrete
from bapps.metrics.ssim import C1, C2, GAUSSIAN, ssim_terms

G = tl.constexpr(GAUSSIAN)
# The width of a strip, and about as many strips as keep a large GPU busy.
COLUMNS, ENOUGH_PROGRAMS = 64, 1024


@triton.jit
def _push(q, row):
    """Add a row to the eleven vertical sums that it belongs to. The first is then complete."""
    return (
        q[1] + G[10] * row, q[2] + G[9] * row, q[3] + G[8] * row, q[4] + G[7] * row,
        q[5] + G[6] * row, q[6] + G[5] * row, q[7] + G[4] * row, q[8] + G[3] * row,
        q[9] + G[2] * row, q[10] + G[1] * row, G[0] * row,
    )  # fmt: skip


@triton.jit
def _mixed(X, Y, at, x0, y0):
    """The sum and the difference of two pixels, each taken from its centre."""
    x, y = tl.load(X + at).to(tl.float32) - x0, tl.load(Y + at).to(tl.float32) - y0
    return x + y, x - y


@triton.jit(do_not_specialize=["X", "Y", "first", "tiles", "H", "W", "rows"])
def _forward(
    X, Y, OUT, SLOPES, first, tiles, H, W, rows, share, low, span, reach, c1, c2,
    light, B: tl.constexpr,
):  # fmt: skip
    """Sum 1 minus the structure term, or if `light` is 1.0, 1 minus its product with luminance.

    `OUT` has `tiles` sums for each plane, from its row `first` on. `SLOPES`, unless it is None,
    gets three maps for each plane, whose blurs make up the gradient by `X`.
    """
    area, plane = H.to(tl.int64) * W, tl.program_id(0)
    top, col = tl.program_id(1) * rows, tl.program_id(2) * B + tl.arange(0, B)
    # Lanes past the edge repeat the last window, so that no load needs a mask.
    whole, left, own = col < W - 10, tl.minimum(col, W - 11), tl.minimum(col, W - 1)
    X, Y, middle = X + plane * area, Y + plane * area, low + 0.5 * span
    # Variances are differences of squares, which round less when the values are centred.
    centre = tl.minimum(top + rows // 2, H - 1).to(tl.int64) * W + left + 5
    x0, y0 = tl.load(X + centre).to(tl.float32), tl.load(Y + centre).to(tl.float32)
    z = tl.zeros((B,), tl.float32)
    qs = (z, z, z, z, z, z, z, z, z, z, z)
    qd, qss, qdd, total, furthest = qs, qs, qs, z, z
    line = top.to(tl.int64) * W
    for row in range(top, tl.minimum(top + rows + 10, H)):
        xs, ys = X + line + left, Y + line + left
        s, d = _mixed(xs, ys, 5, x0, y0)
        s, d, ss, dd = G[5] * s, G[5] * d, G[5] * s * s, G[5] * d * d
        for i in tl.static_range(5):
            s1, d1 = _mixed(xs, ys, i, x0, y0)
            s2, d2 = _mixed(xs, ys, 10 - i, x0, y0)
            s, ss = s + G[i] * (s1 + s2), ss + G[i] * (s1 * s1 + s2 * s2)
            d, dd = d + G[i] * (d1 + d2), dd + G[i] * (d1 * d1 + d2 * d2)
        qs, qd, qss, qdd = _push(qs, s), _push(qd, d), _push(qss, ss), _push(qdd, dd)
        if reach is not None:
            furthest = tl.maximum(furthest, tl.abs(tl.load(X + line + own) - middle))
            furthest = tl.maximum(furthest, tl.abs(tl.load(Y + line + own) - middle))
        if row >= top + 10:
            mean_s, mean_d = qs[0] + (x0 + y0 - 2 * low), qd[0] + (x0 - y0)
            spread_d = tl.abs(qdd[0] - qd[0] * qd[0])
            by_spread = 2 / (qss[0] - qs[0] * qs[0] + c2 + spread_d)
            by_mean = 2 * light / (mean_s * mean_s + c1 + mean_d * mean_d)
            unlike, darker = spread_d * by_spread, mean_d * mean_d * by_mean
            total += unlike + darker * (1 - unlike)
            if SLOPES is not None:
                of_s = (darker - 1) * unlike * by_spread
                of_d = (1 - darker) * (2 - unlike) * by_spread
                rest = -of_s * (mean_s - span) - of_d * mean_d
                rest += (1 - unlike) * by_mean * ((2 - darker) * mean_d - darker * mean_s)
                at = SLOPES + (3 * plane * area + line - 10 * W) + col
                tl.store(at, rest, whole)
                tl.store(at + area, of_s, whole)
                tl.store(at + 2 * area, of_d, whole)
        line += W
    total = tl.where(whole, total * share, 0.0)
    tile = tl.program_id(1) * tl.num_programs(2) + tl.program_id(2)
    tl.store(OUT + (first + plane) * tiles + tile, tl.sum(unless_strayed(total, furthest, reach)))


@triton.jit(do_not_specialize=["X", "Y", "UP", "first", "group", "H", "W", "rows"])
def _backward(
    X, Y, UP, SLOPES, COARSER, OUT, first, group, H, W, rows, share, grey, B: tl.constexpr
):
    """Write the gradient by `X`. Each `group` of planes has a value in `UP`, from `first` on.

    `COARSER` is the gradient of the next scale, or None. `grey` is twice the middle of the range.
    """
    area, plane = H.to(tl.int64) * W, tl.program_id(0)
    top, col = tl.program_id(1) * rows, tl.program_id(2) * B + tl.arange(0, B)
    up, z = tl.load(UP + first + plane // group) * share, tl.zeros((B,), tl.float32)
    q0 = (z, z, z, z, z, z, z, z, z, z, z)
    q1, q2, highest = q0, q0, tl.maximum(top - 10, 0)
    line = highest.to(tl.int64) * W
    for row in range(highest, tl.minimum(top + rows, H)):
        maps, a, b, c = SLOPES + (3 * plane * area + line) + col, z, z, z
        if row < H - 10:
            for i in tl.static_range(11):
                whole = (col >= i) & (col < W - 10 + i)
                a += G[i] * tl.load(maps - i, whole, 0.0)
                b += G[i] * tl.load(maps + area - i, whole, 0.0)
                c += G[i] * tl.load(maps + 2 * area - i, whole, 0.0)
        q0, q1, q2 = _push(q0, a), _push(q1, b), _push(q2, c)
        if row >= top:
            at = plane * area + line + col
            x, y = tl.load(X + at, col < W).to(tl.float32), tl.load(Y + at, col < W).to(tl.float32)
            slope = up * (q0[0] + q1[0] * (x + y - grey) + q2[0] * (x - y))
            if COARSER is not None:
                # A last row or column without a partner is averaged with itself.
                part = tl.where((row | 1) < H, 0.5, 1.0) * tl.where((col | 1) < W, 0.5, 1.0)
                start = (plane.to(tl.int64) * ((H + 1) // 2) + row // 2) * ((W + 1) // 2)
                slope += part * tl.load(COARSER + start + col // 2, col < W)
            tl.store(OUT + at, slope, col < W)
        line += W


@triton.jit
def _box(X, upper, lower, left, right, inside):
    a = tl.load(X + upper + left, inside).to(tl.float32)
    b = tl.load(X + upper + right, inside).to(tl.float32)
    c = tl.load(X + lower + left, inside).to(tl.float32)
    return 0.25 * (a + b + c + tl.load(X + lower + right, inside).to(tl.float32))


@triton.jit(do_not_specialize=["X", "Y", "H", "W"])
def _halve(X, Y, SMALL_X, SMALL_Y, H, W, B: tl.constexpr):
    """Average 2×2 boxes of both images."""
    plane, width = tl.program_id(0).to(tl.int64), (W + 1) // 2
    area, p = (H + 1) // 2 * width, tl.program_id(1) * B + tl.arange(0, B)
    top, left = p // width * 2, p % width * 2
    upper, lower = (plane * H + top) * W, (plane * H + tl.minimum(top + 1, H - 1)) * W
    right, inside = tl.minimum(left + 1, W - 1), p < area
    tl.store(SMALL_X + plane * area + p, _box(X, upper, lower, left, right, inside), inside)
    tl.store(SMALL_Y + plane * area + p, _box(Y, upper, lower, left, right, inside), inside)


def _strips(images: Tensor, margin: int) -> tuple[tuple[int, int, int], int]:
    """The grid of programs, and the rows of each. Ten more are read, so tall strips waste least."""
    count, _, height, width = images.shape
    rows, across = 64, -(-width // COLUMNS)
    while rows > 8 and 3 * count * across * -(-height // rows) < ENOUGH_PROGRAMS:
        rows //= 2
    return (3 * count, -(-(height - margin) // rows), across), rows


class _Terms(NamedTuple):
    """1 minus the mean terms, as scales×groups. A group is one channel, or an image's three."""

    scale: Scale
    scales: int
    group: int

    def forward(self, x: Tensor, y: Tensor, kept: list[Tensor] | None = None) -> Tensor:
        """`kept` collects both images and the slopes, at each scale."""
        (low, span, reach), planes = self.scale, 3 * x.shape[0]
        pairs = [(x, y)]
        for _ in range(self.scales - 1):
            pairs.append(_halved(*pairs[-1]))
        strips = [_strips(x, margin=10) for x, _ in pairs]
        tiles = max(grid[1] * grid[2] for grid, _ in strips)
        shape = self.scales, planes // self.group, self.group * tiles
        sums = (torch.zeros if self.scales > 1 else torch.empty)(
            shape, dtype=torch.float32, device=x.device
        )
        for level, ((x, y), (grid, rows)) in enumerate(zip(pairs, strips, strict=True)):
            height, width = x.shape[2:]
            slopes = None
            if kept is not None:
                slopes = sums.new_empty(planes, 3, height, width)
                kept += x, y, slopes
            _forward[grid](
                x, y, sums, slopes, level * planes, tiles, height, width, rows, self._share(x),
                low, span, reach, 2 * C1 * span**2, 2 * C2 * span**2,
                float(level == self.scales - 1), COLUMNS, num_warps=COLUMNS // 32,
                enable_fp_fusion=True,
            )  # fmt: skip
        return sums.sum(dim=2)

    def backward(self, kept: Sequence[Tensor], up: Tensor) -> Tensor | None:
        """Return the gradient by the first image of `forward`."""
        coarser, up = None, up.contiguous()
        for level in reversed(range(self.scales)):
            x, y, slopes = kept[3 * level : 3 * level + 3]
            (height, width), (grid, rows) = x.shape[2:], _strips(x, margin=0)
            out = slopes.new_empty(x.shape)
            _backward[grid](
                x, y, up, slopes, coarser, out, level * up.shape[1], self.group, height, width,
                rows, self._share(x), 2 * self.scale.low + self.scale.span,
                COLUMNS, num_warps=COLUMNS // 32, enable_fp_fusion=True,
            )  # fmt: skip
            coarser = out
        return coarser

    def in_torch(self, batches: Images) -> list[Tensor]:
        x, y = ((batch - self.scale.low) / self.scale.span for batch in batches)
        terms = []
        for level in range(self.scales):
            light, structure = ssim_terms(x, y)
            terms.append(structure * light if level == self.scales - 1 else structure)
            x, y = (functional.avg_pool2d(image, 2, ceil_mode=True) for image in (x, y))
        groups = 3 * len(x) // self.group
        return [1 - torch.stack([term.reshape(groups, -1).mean(dim=1) for term in terms])]

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        if torch.is_grad_enabled() and (x.requires_grad or y.requires_grad):
            return _Differentiable.apply(self, x, y)
        return self.forward(x, y)

    def _share(self, images: Tensor) -> float:
        return 1 / (self.group * (images.shape[2] - 10) * (images.shape[3] - 10))


def _halved(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    count, _, height, width = x.shape
    shape = count, 3, (height + 1) // 2, (width + 1) // 2
    small = x.new_empty(shape, dtype=torch.float32), x.new_empty(shape, dtype=torch.float32)
    grid = 3 * count, -(-shape[2] * shape[3] // 512)
    _halve[grid](x, y, *small, height, width, 512, enable_fp_fusion=True)
    return small


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, terms: _Terms, x: Tensor, y: Tensor) -> Tensor:
        ctx.terms = terms
        kept: list[Tensor] = []
        # The terms are symmetric, so the gradient by y is the gradient by x of the swapped pair.
        for pair, needed in zip(((x, y), (y, x)), ctx.needs_input_grad[1:], strict=True):
            if needed:
                result = terms.forward(*pair, kept)
        ctx.save_for_backward(x, y, *kept)
        return result

    @staticmethod
    def backward(ctx: Any, up: Tensor) -> tuple[Tensor | None, ...]:
        (x, y, *kept), terms, needed = ctx.saved_tensors, ctx.terms, ctx.needs_input_grad[1:]
        if torch.is_grad_enabled() or not are_concrete(up):
            return None, *through_definition(terms.in_torch, (x, y), needed, (up,))
        sides = kept[: 3 * terms.scales], kept[-3 * terms.scales :]
        return None, *(
            terms.backward(side, up) if n else None for side, n in zip(sides, needed, strict=True)
        )


def ssim(metric: Metric, batches: Images) -> Tensor:
    """Return the K×N distances."""
    (ref, *others), scale = planar(metric, batches)
    with torch.cuda.device_of(ref):
        distances = [_Terms(scale, 1, 3)(ref, other) for other in others]
    return vouched(metric, batches, scale, torch.cat(distances) if others[1:] else distances[0])


def ms_ssim(metric: Metric, batches: Images) -> Tensor:
    """Return the K×N distances."""
    (ref, *others), scale = planar(metric, batches)
    terms = _Terms(scale, multiscale.scale_count(min(ref.shape[2:])), 1)
    with torch.cuda.device_of(ref):
        factors = 1 - torch.stack([terms(ref, other) for other in others])
    indices = multiscale.joined(factors.transpose(1, 2).unflatten(1, (-1, 3)))
    return vouched(metric, batches, scale, 1 - indices)
