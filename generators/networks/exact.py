"""Networks on integers: the same bytes for any batch, thread count or CPU.

Weights and activations are whole numbers. No input is larger than `PEAK`, and `Layer` refuses
weights whose magnitudes, times that, could reach 2^24. So no sum overflows an int32, in whatever
order it is taken, and float32 holds it exactly while it is divided by a power of two and rounded.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distortions import exact
from generators.canvas import Span, cut, margin_of, widened
from generators.chroma import chroma_of, colored

PEAK = 1023
"""The largest activation."""
EXACT_BELOW = 2**24


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution, whose channels are then spread over `spread` × `spread` pixels."""

    weight: NDArray[np.int16]
    """Kernel rows × kernel columns × inputs × outputs."""
    bias: NDArray[np.int32]
    shift: NDArray[np.int8]
    """Each output channel is divided by two to this power, and rounded."""
    stride: int
    spread: int
    skip: int | None
    """The features that are added to the result: 0 for the pixels, n for those of layer n."""

    def __post_init__(self) -> None:
        """The compiled loop checks nothing, and these arrays may come from anyone's file."""
        size, width, _, outputs = self.weight.shape
        if not (
            (self.weight.dtype, self.bias.dtype, self.shift.dtype) == (np.int16, np.int32, np.int8)
            and self.bias.shape == self.shift.shape == (outputs,)
            and 1 <= self.stride <= size == width
            and self.spread >= 1
            and outputs % self.spread**2 == 0
        ):
            raise ValueError("a layer's arrays do not fit each other")
        largest = np.abs(self.weight.astype(np.int64)).sum(axis=(0, 1, 2)) * PEAK
        if (largest + np.abs(self.bias.astype(np.int64))).max() >= EXACT_BELOW:
            raise ValueError("these weights are too large to be summed exactly")

    @classmethod
    def quantize(
        cls, weight: NDArray, bias: NDArray, stride: int, spread: int, skip: int | None
    ) -> "Layer":
        """Round real weights, each channel at the finest power of two that keeps sums exact."""
        largest = np.abs(weight).sum(axis=(0, 1, 2)) * PEAK + np.abs(bias)
        rounding_room = (weight[..., 0].size * PEAK + 1) / 2
        shift = np.floor(np.log2((EXACT_BELOW - 1 - rounding_room) / np.maximum(largest, 1)))
        return cls(
            np.rint(weight * 2**shift).astype(np.int16, order="C"),
            np.rint(bias * 2**shift).astype(np.int32),
            shift.astype(np.int8),
            stride,
            spread,
            skip,
        )

    def reads(self, span: Span) -> Span:
        """The inputs that a span of outputs depends on."""
        size = len(self.weight)
        overhang = (size - self.stride) // 2
        first, last = span[0] // self.spread, (span[1] - 1) // self.spread
        return first * self.stride - overhang, last * self.stride - overhang + size

    @property
    def channels(self) -> int:
        """Of each pixel that it gives."""
        return len(self.bias) // self.spread**2

    def packed(self, width: int) -> tuple[NDArray[np.int16], NDArray[np.float32]]:
        """The weights, and the biases and factors, in the order in which the loop uses them.

        Each of the `spread` rows that a cell gives is filled up to vectors of `width` channels, and
        each row of the kernel to whole pairs, with zeros.
        """

        def in_vectors(values: NDArray) -> NDArray:
            rows = values.reshape(*values.shape[:-1], self.spread, -1)
            rows = np.pad(rows, [(0, 0)] * values.ndim + [(0, -rows.shape[-1] % width)])
            return rows.reshape(*values.shape[:-1], self.spread, -1, width)[..., ::-1, :]

        size, outputs = len(self.weight), len(self.bias)
        runs = self.weight.reshape(size, -1, outputs)
        pairs = np.pad(runs, [(0, 0), (0, runs.shape[1] % 2), (0, 0)]).reshape(-1, 2, outputs)
        # A lower shift would only saturate the sums, and a higher one only round them to 0.
        factors = np.ldexp(1.0, -self.shift.clip(-12, 30))
        scales = in_vectors(np.array([self.bias, factors], np.float32))
        return (
            in_vectors(pairs).transpose(2, 3, 0, 4, 1).ravel(),
            scales.transpose(1, 2, 0, 3).reshape(-1, 2 * width),
        )


class ExactNetwork:
    """Layers in a row. It pads nothing, and computes only what the asked-for pixels depend on."""

    def __init__(self, layers: Sequence[Layer], keeps_luma: bool = False) -> None:
        self.layers, self.keeps_luma = tuple(layers), keeps_luma
        inputs = [layer.weight.shape[2] for layer in layers]
        if [*inputs, 3] != [3, *(layer.channels for layer in layers)] or not all(
            layer.skip is None or (0 <= layer.skip <= at and inputs[layer.skip] == layer.channels)
            for at, layer in enumerate(layers)
        ):
            raise ValueError("the layers do not fit each other")
        self.period = prod(layer.stride for layer in layers)
        """The step of its coarsest grid, in pixels."""
        self.margin = margin_of(self.reads, self.period)

    def spans(self, span: Span) -> list[Span]:
        """The span of the pixels, and of each layer, that a span of the output depends on."""
        spans = [span]
        for layer in reversed(self.layers):
            spans.insert(0, layer.reads(spans[0]))
        return spans

    def reads(self, span: Span) -> Span:
        """The input pixels that a span of output pixels depends on."""
        return self.spans(span)[0]

    def __call__(self, pixels: NDArray[np.uint8], rows: Span, columns: Span) -> NDArray[np.uint8]:
        """Compute `rows` × `columns` from N×H×W×3 pixels that cover just what they read."""
        from generators.networks.convolution import run_layers

        held, layouts, layers, size = _plan(self, rows, columns)
        if pixels.shape[1:] != (*map(_length, held), 3) or pixels.dtype != np.uint8:
            raise ValueError(f"the pixels must be uint8, and cover the box {held}")
        outputs = np.empty((len(pixels), _length(rows), _length(columns), 3), np.uint8)
        lines = np.require(pixels, requirements=["C", "W"]).reshape(*pixels.shape[:2], -1)
        output_lines = outputs.reshape(*outputs.shape[:2], -1)
        run_layers(lines, output_lines, layouts, layers, *self._packed, size)
        if self.keeps_luma:
            for output, given in zip(outputs, cut(pixels, held, rows, columns), strict=True):
                output[...] = colored(exact.luma(given), chroma_of(output))
        return outputs

    @functools.cached_property
    def _packed(self) -> tuple[NDArray[np.int16], NDArray[np.float32]]:
        from generators.networks.convolution import CHANNELS

        weights, scales = zip(*(layer.packed(CHANNELS) for layer in self.layers), strict=True)
        return np.concatenate(weights), np.concatenate(scales)


def _length(span: Span) -> int:
    return span[1] - span[0]


class _FeatureMap(NamedTuple):
    """The place of the pixels, or of one layer's result, in the buffer that holds them all."""

    start: int
    box: tuple[Span, Span]
    channels: int
    row_step: int

    def layout(self, box: tuple[Span, Span], cell: int) -> list[int]:
        """Where a box starts, and the steps to the next row, row of cells, and cell."""
        (top, bottom), (left, right) = np.subtract(box, self.box).tolist()
        if min(top, left) < 0 or max(bottom, right) > 0:
            raise ValueError("a skip connection joins features of different sizes")
        start = self.start + top * self.row_step + left * self.channels
        return [start, self.row_step, cell * self.row_step, cell * self.channels]


@functools.lru_cache(maxsize=4096)
def _plan(
    network: ExactNetwork, rows: Span, columns: Span
) -> tuple[tuple[Span, Span], NDArray, NDArray, int]:
    """The box of pixels that is read, and the `layouts`, `layers` and `size` of `run_layers`."""
    from generators.networks.convolution import CHANNELS

    needed = list(zip(network.spans(rows), network.spans(columns), strict=True))
    shapes = [(1, 3), *((layer.spread, layer.channels) for layer in network.layers)]
    maps, size = [], 0
    for (down, across), (spread, channels) in zip(needed, shapes, strict=True):
        box = widened(down, 0, spread), widened(across, 0, spread)
        # Each row ends in room for a vector that reads or writes past its last pixel.
        maps.append(_FeatureMap(size, box, channels, _length(box[1]) * channels + CHANNELS))
        size += _length(box[0]) * maps[-1].row_step

    layouts, layers = [], []
    for at, layer in enumerate(network.layers):
        source, target, side, spread = maps[at], maps[at + 1], len(layer.weight), layer.spread
        skipped = target if layer.skip is None else maps[layer.skip]
        written = [each.layout(target.box, spread) for each in (target, skipped)]
        layouts.append([source.layout(needed[at], layer.stride), *written])
        cells = [_length(span) // spread for span in target.box]
        pairs, vectors = ceil(side * source.channels / 2), ceil(spread * target.channels / CHANNELS)
        limits = (-128, 127) if target is maps[-1] else (0, PEAK)
        layers.append([*cells, side, pairs, spread, vectors, layer.skip is not None, *limits])
    layouts.append([maps[-1].layout((rows, columns), 1)] * 3)
    return needed[0], np.array(layouts, np.intp), np.array(layers, np.intp), size
