"""A backbone on a stack of images, forward and backward, as one step of autograd.

*Exact* runs keep float32's accuracy in every layer, and give values only. *Fast* runs keep it in
the first layer, because rounding the pixels would cause most of the error, and leave the rest to
cuDNN in float16. Their backward pass is linear, so bfloat16 is accurate enough, and its range
needs no loss scaling.

The weights are converted anew in every run, by one launch. So no copy of them can go stale.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bapps.metrics.base import Images
from bapps.metrics.kernels.blueprint import Blueprint, through_definition
from bapps.metrics.kernels.cuda import layers, taps
from bapps.metrics.modes import are_concrete

LAST = torch.channels_last
ALIGNMENT = 64


class Job(NamedTuple):
    """Filters that `layers.arrange` copies, from an address to a place in its rows."""

    address: int
    place: int
    filters: int
    channels: int
    padded_channels: int
    side: int
    padded_side: int
    is_split: bool
    strides: Sequence[int]


class Places(NamedTuple):
    """Where a stage's weights are in the rows."""

    filters: int
    bias: int


class Step(NamedTuple):
    """One stage: `conv`, `max` or `l2`. Convolutions that are joined become one."""

    kind: str
    inputs: int
    outputs: int
    side: int
    stride: int
    padding: int
    rounds_up: bool = False
    split: Places | None = None
    plain: Places | None = None

    def size_after(self, size: int) -> int:
        spare = size + 2 * self.padding - self.side
        return (spare + self.rounds_up * (self.stride - 1)) // self.stride + 1

    def filters(self, rows: Tensor, start: int) -> Tensor:
        """View the plain filters of the row at `start`. Tensor cores want channels in eights."""
        assert self.plain is not None
        channels, side = _round_up(self.inputs, 8), self.side
        strides = side * side * channels, 1, side * channels, channels
        shape = self.outputs, channels, side, side
        return rows.as_strided(shape, strides, start + self.plain.filters)


class Plan(NamedTuple):
    steps: list[Step]
    jobs: Tensor
    size: int
    """Of each of the two rows of weights."""
    widest: int


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _describe(stage: Any) -> tuple[Any, ...]:
    """All that a plan depends on, in a form that can be hashed."""
    if not isinstance(stage, tuple):
        kind = "max" if isinstance(stage, nn.MaxPool2d) else "l2"
        return kind, stage.kernel_size, stage.stride, stage.padding, stage.ceil_mode
    pairs = [(layer.weight, layer.bias) for layer in stage]
    branches = [(w.data_ptr(), w.shape, w.stride(), b.data_ptr(), b.stride(0)) for w, b in pairs]
    last = stage[-1]  # It has the largest window.
    return "conv", last.kernel_size[0], last.stride[0], last.padding[0], *branches


@functools.lru_cache(maxsize=64)
def _plan(stages: tuple[tuple[Any, ...], ...], is_exact: bool, device: torch.device) -> Plan:
    steps: list[Step] = []
    jobs: list[Job] = []
    size = 0

    def place(branches: Sequence[Any], side: int, channels: int, is_split: bool) -> Places:
        nonlocal size
        filters_at = size
        for address, (count, inputs, own, _), strides, _, _ in branches:
            jobs.append(Job(address, size, count, inputs, channels, own, side, is_split, strides))
            size += count * side * side * channels
        bias_at = size = _round_up(size, ALIGNMENT)
        for _, (count, *_), _, address, stride in branches:
            jobs.append(Job(address, size, 1, count, count, 1, 1, is_split, (0, stride, 0, 0)))
            size += count
        size = _round_up(size, ALIGNMENT)
        return Places(filters_at, bias_at)

    for kind, side, stride, padding, *rest in stages:
        inputs = steps[-1].outputs if steps else 3
        if kind != "conv":
            steps.append(Step(kind, inputs, inputs, side, stride, padding, *rest))
            continue
        outputs = sum(shape[0] for _, shape, *_ in rest)
        split = place(rest, side, inputs, True) if is_exact or not steps else None
        plain = None if is_exact else place(rest, side, _round_up(inputs, 8), False)
        steps.append(Step(kind, inputs, outputs, side, stride, padding, False, split, plain))
    table = torch.tensor(
        [[*job[:-1], *job.strides] for job in jobs], dtype=torch.int64, device=device
    )
    return Plan(steps, table, size, max(job.filters for job in jobs))


@functools.lru_cache(maxsize=64)
def _scaling(
    mean: tuple[float, ...], std: tuple[float, ...], low: float, high: float, device: torch.device
) -> Tensor:
    """The 2×3×1×1 factors and offsets that normalise pixel values."""
    factors = [1 / (spread * (high - low)) for spread in std]
    offsets = [-low * f - centre / s for f, centre, s in zip(factors, mean, std, strict=True)]
    return torch.tensor([factors, offsets], dtype=torch.float32, device=device).view(2, 3, 1, 1)


def _maps(like: Tensor, dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=LAST)


def _channels_last(maps: Any) -> Any:
    return None if maps is None else maps.contiguous(memory_format=LAST)


def _blocks(channels: int, elements: int = 4096) -> tuple[int, int, int]:
    """A kernel's C, BC and BP: it takes all channels of BP pixels."""
    padded = 1 << (channels - 1).bit_length()
    return channels, padded, elements // padded


class Flag:
    """Set on the GPU if a pixel is NaN or out of reach, or if a feature overflows.

    To wait for the end of a loss's forward pass would leave the GPU idle until the backward pass
    is launched. So where pixels within reach cannot be expected to overflow, a loss waits only for
    them to be read. An overflow then shows as NaN, in the value and in the gradient.
    """

    def __init__(self, like: Tensor, pixels_decide: bool) -> None:
        self.value = like.new_zeros((), dtype=torch.int32)
        self._pixels_decide, self._sent = pixels_decide, self.value
        self._arrival: torch.cuda.Event | None = None
        # While a CUDA graph is recorded, nothing is computed that could be read.
        self._is_captured = like.is_cuda and torch.cuda.is_current_stream_capturing()

    def send_early(self) -> None:
        if self._pixels_decide and not self._is_captured:
            self._sent = self.value.to("cpu", non_blocking=True, copy=True)
            if self.value.is_cuda:
                self._arrival = torch.cuda.Event()
                self._arrival.record()

    def is_set(self) -> bool:
        if self._arrival is not None:
            self._arrival.synchronize()
        return not self._is_captured and bool(self._sent)


class Run(NamedTuple):
    """A network, what to keep of its taps (see `taps`), and how to read each batch."""

    blueprint: Blueprint
    kind: str
    weights: Tensor | None
    """The contiguous channel weights, for the kinds that have them."""
    is_exact: bool
    readings: Sequence[tuple[float, float, float]]
    """Each batch's black and white, and how far from their middle a pixel may be, in widths."""
    flag: Flag
    in_torch: Callable[[Images], Sequence[Tensor]]
    """Gives the same result by torch's own operations, for derivatives that the kernels lack."""
    is_local: bool = False

    def summary(self, batches: Images) -> Tensor:
        """Return the K×N×rows×width summary, or K×N×width if it has one row."""
        count = max(batch.shape[0] for batch in batches)
        with torch.cuda.device_of(batches[0]):
            if torch.is_grad_enabled() and not self.is_exact:
                parameters = self.blueprint.parameters()
                trains = any(tensor.requires_grad for tensor in parameters)
                if trains or any(batch.requires_grad for batch in batches):
                    whole = [_expanded(batch, count) for batch in batches]
                    return _Differentiable.apply(self, *whole, *(parameters if trains else ()))
            ref, *others = batches  # A single reference passes through the network once.
            whole = [_expanded(ref, ref.shape[0]), *(_expanded(other, count) for other in others)]
            return _Pass(self, whole).forward(whole)

    def tap_sizes(self, batches: Images) -> list[tuple[int, int]]:
        """The height and width of the maps at each tap."""
        sizes = _Pass(self, batches).sizes
        return [sizes[depth] for depth in self.blueprint.taps]


def _expanded(batch: Tensor, count: int) -> Tensor:
    return batch if batch.shape[:2] == (count, 3) else batch.expand(count, 3, -1, -1)


class _Pass:
    """One run on batches of one shape. Depth 0 is the images, and n the output of n steps."""

    def __init__(self, run: Run, batches: Images) -> None:
        self.run, device = run, batches[0].device
        self.plan = _plan(tuple(map(_describe, run.blueprint.stages)), run.is_exact, device)
        self.references, self.count = batches[0].shape[0], batches[1].shape[0]
        self.pairs = self.count * (len(batches) - 1)
        normal = tuple(run.blueprint.mean), tuple(run.blueprint.std)
        self.scalings = [_scaling(*normal, low, high, device) for low, high, _ in run.readings]
        self.sizes = [(batches[0].shape[2], batches[0].shape[3])]
        self.taps: dict[int, tuple[int, int]] = {}  # by depth: the first column and channel
        self.width = channel = 0
        for depth, step in enumerate(self.plan.steps, start=1):
            height, width = self.sizes[-1]
            height, width = step.size_after(height), step.size_after(width)
            self.sizes.append((height, width))
            if depth in run.blueprint.taps:
                self.taps[depth] = self.width, channel
                channel += step.outputs
                columns = height * width if run.is_local else 1
                self.width += columns if run.kind == "lpips" else step.outputs

    def forward(
        self, batches: Images, kept: list[Tensor | None] | None = None, trains: bool = False
    ) -> Tensor:
        """`kept` collects the weights and then, for each step, two tensors for `backward`."""
        run, plan = self.run, self.plan
        x = self._stacked(batches)
        if kept is not None:
            run.flag.send_early()
        rows = x.new_empty(2 * plan.size, dtype=torch.half)
        grid = -(-plan.widest // 8), plan.jobs.shape[0]
        layers.arrange[grid](plan.jobs, rows, plan.size, 8, 512, num_warps=8, enable_fp_fusion=True)
        sums, parts = self._room_for_sums(x)
        if kept is not None:
            kept += rows, x if trains else None, None
        for depth, step in enumerate(plan.steps, start=1):
            winners = None
            if step.kind != "conv":
                x, winners = self._pool(step, x, depth, finds_winners=kept is not None)
            elif step.split is not None:
                x = self._convolve_exactly(step, step.split, x, rows, depth)
            else:
                x = _convolve_in_half(step, x, rows)
            if depth in self.taps:
                (height, width), (column, channel) = self.sizes[depth], self.taps[depth]
                taps.summarise[self.pairs * parts,](
                    x, run.weights, sums, run.flag.value, height * width, self.references, parts,
                    column, self.width, channel, int(run.is_local), *self._tap_blocks(step),
                    run.kind, run.is_exact, num_warps=8, enable_fp_fusion=False,
                )  # fmt: skip
            if kept is not None:
                kept += x if trains or winners is None else None, winners
        return sums.sum(dim=2)

    def backward(
        self, kept: list[Any], up: Tensor, first: int, stop: int, to_images: bool
    ) -> tuple[Tensor | None, list[Tensor]]:
        """Go back through images `first` to `stop` of the stack, and empty `kept` on the way.

        Returns their normalised pixels' gradient and, if `forward` trained, the parameters'.
        """
        steps, trains = self.plan.steps, kept[1] is not None
        rows, up = kept[0].view(torch.bfloat16), up.contiguous()
        slope, pooled = None, None
        of_parameters: list[Tensor] = []
        for depth, step in reversed(list(enumerate(steps, start=1))):
            # A hook that moved the saved maps may have changed their layout.
            winners, out = (_channels_last(kept.pop()) for _ in range(2))
            if step.kind != "conv":  # The step before it takes the slope through the pooling.
                pooled = step, out if winners is None else winners, *self.sizes[depth]
                continue
            if pooled or depth in self.taps:
                slope, pooled = self._gather(out, up, slope, pooled, depth, first, stop), None
            else:  # Only the signs matter, and float16's bits keep them as bfloat16.
                signs = out[first:stop].view(torch.bfloat16)
                slope = torch.ops.aten.threshold_backward.default(slope, signs, 0)
            filters = step.filters(rows, self.plan.size)
            if not trains:  # Only its shape matters.
                shape = stop - first, filters.shape[1], *self.sizes[depth - 1]
                x = _maps(up, torch.bfloat16, *shape)
            else:
                x = kept[-2] if depth > 1 else functional.pad(kept[-2], (0, 0, 0, 0, 0, 5))
                x = x.to(torch.bfloat16, memory_format=LAST)
            slope, of_filters, of_bias = torch.ops.aten.convolution_backward.default(
                slope, x, filters, [step.outputs], [step.stride] * 2, [step.padding] * 2, [1, 1],
                False, [0, 0], 1, [depth > 1 or to_images, trains, trains],
            )  # fmt: skip
            if trains:
                stage = self.run.blueprint.stages[depth - 1]
                of_parameters[:0] = _apart(stage, of_filters, of_bias)
            slope = _channels_last(slope)
        return slope, of_parameters

    def _stacked(self, batches: Images) -> Tensor:
        (height, width), first, block = self.sizes[0], 0, 512
        x = _maps(batches[0], torch.float32, self.references + self.pairs, 3, height, width)
        readings = zip(batches, self.scalings, self.run.readings, strict=True)
        for batch, scaling, (low, high, reach) in readings:
            pixels = batch.shape[0] * height * width
            layers.normalise[-(-pixels // block),](
                batch, scaling, x, self.run.flag.value, first, pixels, height, width,
                *batch.stride(), (low + high) / 2, reach * (high - low), block,
                enable_fp_fusion=True,
            )  # fmt: skip
            first += pixels
        return x

    def _room_for_sums(self, like: Tensor) -> tuple[Tensor, int]:
        """Return it with the number of parts: the programs that share out a pair's pixels."""
        (height, width), kind = self.sizes[min(self.taps)], self.run.kind
        if kind == "lpips":
            parts = min(-(-height * width // 256), 2048)
            shape = [1 if self.run.is_local else parts, self.width]
        else:  # Each part leaves sums for every channel, so they are fewer.
            parts = min(-(-height * width // 1024), 256)
            shape = [parts, taps.ROWS[kind], self.width]
        dtype = torch.float64 if kind == "powers" else torch.float32
        return like.new_empty(self.pairs // self.count, self.count, *shape, dtype=dtype), parts

    def _output(self, step: Step, x: Tensor, depth: int) -> tuple[Tensor, int]:
        """Room for a step's maps, and their number of pixels."""
        count, (height, width) = x.shape[0], self.sizes[depth]
        channels = step.outputs * (2 if self.run.is_exact else 1)
        return _maps(x, torch.half, count, channels, height, width), count * height * width

    def _convolve_exactly(
        self, step: Step, places: Places, x: Tensor, rows: Tensor, depth: int
    ) -> Tensor:
        out, pixels = self._output(step, x, depth)
        # The wider tile takes 96 kB of shared memory, and consumer cards have 99.
        tile, warps = (128, 8) if step.outputs % 128 == 0 else (64, 4)
        layers.convolve[-(-pixels // 128) * -(-step.outputs // tile),](
            x, rows, out, self.plan.size, *places, pixels, *self.sizes[depth - 1],
            *self.sizes[depth], step.inputs, step.outputs, step.side, step.stride, step.padding,
            self.run.is_exact, 128, tile, 32, num_warps=warps, num_stages=3 if depth > 1 else 2,
            enable_fp_fusion=True,
        )  # fmt: skip
        return out

    def _pool(
        self, step: Step, x: Tensor, depth: int, finds_winners: bool
    ) -> tuple[Tensor, Tensor | None]:
        (out, pixels), blocks = self._output(step, x, depth), _blocks(step.outputs)
        winners = None
        if finds_winners and step.kind == "max":
            winners = torch.empty_like(out, dtype=torch.int8)
        layers.pool[-(-pixels // blocks[2]),](
            x, out, winners, pixels, *self.sizes[depth - 1], *self.sizes[depth], *blocks,
            step.kind, step.side, step.stride, step.padding, self.run.is_exact, num_warps=8,
            enable_fp_fusion=True,
        )  # fmt: skip
        return out, winners

    def _tap_blocks(self, step: Step) -> tuple[int, int, int]:
        # Five sums in float64 need four times the registers.
        return _blocks(step.outputs, 1024 if self.run.kind == "powers" else 4096)

    def _gather(
        self, x: Tensor, up: Tensor, given: Tensor | None, pooled: Any, depth: int, *images: int
    ) -> Tensor:
        (first, stop), (height, width) = images, self.sizes[depth]
        out = _maps(x, torch.bfloat16, stop - first, *x.shape[1:])
        step, of_pool, *size = pooled or (None, None, 0, 0)
        window = (step.kind, step.side, step.stride, step.padding) if step else (None, 0, 0, 0)
        (column, channel), blocks = self.taps.get(depth, (0, 0)), _blocks(x.shape[1])
        taps.gather_slopes[(stop - first) * -(-height * width // blocks[2]),](
            x, up, self.run.weights, given, of_pool, out, height, width, *size, first, self.count,
            self.pairs, column, self.width, taps.ROWS[self.run.kind] * self.width, channel,
            int(self.run.is_local), *blocks, self.run.kind if depth in self.taps else None, *window,
            num_warps=8, enable_fp_fusion=False,
        )  # fmt: skip
        return out


def _convolve_in_half(step: Step, x: Tensor, rows: Tensor) -> Tensor:
    assert step.plain is not None
    filters, bias = step.filters(rows, 0), rows.as_strided((step.outputs,), (1,), step.plain.bias)
    window = (step.stride,) * 2, (step.padding,) * 2, (1, 1), 1
    # The fused call needs a GPU, and is not known to take maps that 32 bits cannot index.
    if x.is_cuda and x.numel() * max(1, step.outputs / step.inputs) < 2**31:
        out = torch.cudnn_convolution_relu(x, filters, bias, *window)
    else:
        out = torch.conv2d(x, filters, bias, *window).relu_()
    return _channels_last(out)


def _apart(stage: Any, of_filters: Tensor, of_bias: Tensor) -> list[Tensor]:
    """Cut the gradients of a joined, padded convolution into those of its layers."""
    gradients: list[Tensor] = []
    first = 0
    for layer in stage:
        count, channels, side, _ = layer.weight.shape
        own, margin = slice(first, first + count), (of_filters.shape[2] - side) // 2
        window = slice(margin, margin + side)
        of_weight = of_filters[own, :channels, window, window]
        gradients += torch.empty_like(layer.weight).copy_(of_weight), of_bias[own].float()
        first += count
    return gradients


class _Differentiable(torch.autograd.Function):
    """Takes a `Run`, its batches and, if any of them is trained, its blueprint's parameters."""

    @staticmethod
    def forward(ctx: Any, run: Run, *tensors: Tensor) -> Tensor:
        batches = tensors[: len(run.readings)]
        kept: list[Tensor | None] = []
        ctx.this_pass = _Pass(run, batches)
        result = ctx.this_pass.forward(batches, kept, trains=len(tensors) > len(batches))
        ctx.save_for_backward(*tensors, *kept)
        return result

    @staticmethod
    def backward(ctx: Any, up: Tensor) -> tuple[Tensor | None, ...]:
        this_pass, needed, kept = ctx.this_pass, ctx.needs_input_grad[1:], list(ctx.saved_tensors)
        batches, count = len(this_pass.scalings), this_pass.count
        if torch.is_grad_enabled() or not are_concrete(up):
            given = this_pass.run.in_torch, kept[: len(needed)], needed, (up,), batches
            return None, *through_definition(*given)
        del kept[: len(needed)]
        ctx.maybe_clear_saved_tensors()  # Unless the graph is retained, maps go once they are used.
        wanted = list(itertools.compress(range(batches), needed))
        first, last = (0, batches - 1) if needed[batches:] else (wanted[0], wanted[-1])
        slope, of_parameters = this_pass.backward(
            kept, up, first * count, (last + 1) * count, to_images=bool(wanted)
        )
        of_batches: list[Tensor | None] = [None] * batches
        for index in wanted:
            start = (index - first) * count
            of_batches[index] = slope[start : start + count, :3] * this_pass.scalings[index][0]
        return None, *of_batches, *of_parameters
