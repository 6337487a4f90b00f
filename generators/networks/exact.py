"""Networks on integers: the same bytes for any batch, thread count or CPU.

Weights and activations are whole numbers, and no sum of their products can reach 2^24. float32
holds every such sum exactly, so a BLAS library may add in any order, with or without fused
instructions, and the result stays the same while the speed is that of float32.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import NDArray

from distortions import exact
from generators.canvas import Span, cut, margin_of, widened
from generators.chroma import chroma_of, colored

PEAK = 1023
"""The largest activation."""
EXACT_BELOW = 2**24
_RUN_OUTPUTS, _LONGEST_RUN = 24, 4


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

    @cached_property
    def _matrices(self) -> dict[int, NDArray]:
        """By `run`: the matrix that gives so many neighbouring outputs from one wider window.

        BLAS is slow on few outputs, so narrow layers gain from runs in spite of the added zeros.
        Dividing by a power of two changes only exponents, so that is done here, once.
        """
        weight, outputs = np.ldexp(self.weight.astype(np.float32), -self.shift), len(self.bias)
        matrices = {}
        for run in range(1, min(max(_RUN_OUTPUTS // outputs, 1), _LONGEST_RUN) + 1):
            gaps = [(at * self.stride, (run - 1 - at) * self.stride) for at in range(run)]
            shifted = [np.pad(weight, ((0, 0), gap, (0, 0), (0, 0))) for gap in gaps]
            matrices[run] = np.concatenate(shifted, axis=3).reshape(-1, run * outputs)
        return matrices

    def __call__(self, features: NDArray) -> NDArray:
        """Convolve contiguous N×H×W×C features, without padding."""
        count, height, width, _ = features.shape
        size, stride, spread = len(self.weight), self.stride, self.spread
        rows, columns = (height - size) // stride + 1, (width - size) // stride + 1
        run = max(run for run in self._matrices if columns % run == 0)
        matrix, bias = self._matrices[run], np.ldexp(self.bias.astype(np.float32), -self.shift)
        image_step, row_step, column_step, item = features.strides
        windows = np.ndarray(
            (count, rows, columns // run, size, len(matrix) // size),
            np.float32,
            features,
            strides=(image_step, row_step * stride, column_step * stride * run, row_step, item),
        )
        sums = (windows.reshape(-1, len(matrix)) @ matrix).reshape(count * rows, -1)
        sums += bias[None].repeat(columns, axis=0).ravel()  # a whole row adds faster than a pixel
        np.rint(sums, out=sums)
        cells = sums.reshape(count, rows, columns, spread, -1).swapaxes(2, 3)
        return cells.reshape(count, rows * spread, columns * spread, -1)


class ExactNetwork:
    """Layers in a row. It pads nothing, and computes only what the asked-for pixels depend on."""

    def __init__(self, layers: Sequence[Layer], keeps_luma: bool = False) -> None:
        self.layers, self.keeps_luma = tuple(layers), keeps_luma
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
        boxes = list(zip(self.spans(rows), self.spans(columns), strict=True))
        features = [np.subtract(pixels, 128, dtype=np.float32, order="C")]
        for layer, box in zip(self.layers, boxes[1:], strict=True):
            computed = widened(box[0], 0, layer.spread), widened(box[1], 0, layer.spread)
            sums = cut(layer(features[-1]), computed, *box)
            if layer.skip is not None:
                sums = sums + cut(features[layer.skip], boxes[layer.skip], *box)
            if layer is not self.layers[-1]:
                features.append(sums.clip(np.float32(0), np.float32(PEAK), order="C"))
        outputs = (sums + 128).clip(0, 255).astype(np.uint8)
        if self.keeps_luma:
            for output, given in zip(outputs, cut(pixels, boxes[0], rows, columns), strict=True):
                output[...] = colored(exact.luma(given), chroma_of(output))
        return outputs
