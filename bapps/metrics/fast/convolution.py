"""Convolutions with their ReLU: arranging the weights, and dividing the work among threads."""

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import xxhash
from torch import nn

from _bapps_common.lanes import LANES, ROWS, Floats, whole_vectors
from bapps.metrics.cores import JOBS_PER_THREAD, share, share_range, spans, thread_count
from bapps.metrics.fast import convolution_loops as loops
from bapps.metrics.fast.memory import empty, zeros
from bapps.metrics.fast.tilings import TILINGS, tile_side

Shape = tuple[int, int, int]
"""The height, width and stored channels of one image's map."""

# With fewer input channels, Winograd's transforms cost more than they save.
FEWEST_TILED_CHANNELS = 16
# Tiles transformed at a time. Few stay in the cache, but each block reads all the weights again,
# so a block grows by one tile for every so many input channels.
FEWEST_TILES, CHANNELS_PER_TILE = 24, 4
NO_BIAS = np.empty(0, np.float32)


class _Arranged(NamedTuple):
    """A layer's weights as the loops read them, by whether they go backward and by tile side."""

    digest: int
    kernels: dict[tuple[bool, int], Floats]


# Kept outside the modules, so that copies and checkpoints do not carry them.
_arranged: weakref.WeakKeyDictionary[nn.Module, _Arranged] = weakref.WeakKeyDictionary()


class Branch:
    """An `nn.Conv2d`, with the weights that it has now, whose outputs start at channel `first`."""

    def __init__(self, layer: nn.Conv2d, given: Shape, first: int, goes_back: bool) -> None:
        assert layer.bias is not None
        weights = np.ascontiguousarray(layer.weight.numpy(force=True))
        self.outputs, self.inputs, size, _ = weights.shape
        self.first, self.window = first, (size, layer.stride[0], int(layer.padding[0]))
        can_tile = layer.stride[0] == 1 and self.inputs >= FEWEST_TILED_CHANNELS
        self.side = tile_side(size, *given[:2]) if can_tile else 0
        self.bias = np.zeros(whole_vectors(self.outputs), np.float32)
        self.bias[: self.outputs] = layer.bias.numpy(force=True)

        # A hash of the values, because torch does not count changes that are made through `.data`.
        digest, arranged = xxhash.xxh3_64_intdigest(weights.data), _arranged.get(layer)
        if arranged is None or arranged.digest != digest:
            arranged = _arranged[layer] = _Arranged(digest, {})
        self.kernels = arranged.kernels
        for backward in range(1 + goes_back):
            if (key := (bool(backward), self.side)) not in self.kernels:
                self.kernels[key] = _arrange(self._matrix(weights, given[2], key[0]), self.side)

    def forward(self, maps: Floats, out: Floats) -> None:
        kernels = self.kernels[False, self.side]
        _convolve(maps, 0, kernels, self.bias, out, self.first, self.window, self.side)

    def backward(self, gradient: Floats, out: Floats) -> None:
        """Add the gradient of the input to `out`."""
        kernels = self.kernels[True, self.side]
        if self.side or self.window[0] == 1:
            _convolve(gradient, self.first, kernels, NO_BIAS, out, 0, self.window, self.side)
            return
        windows = zeros(*gradient.shape[:3], len(kernels) * LANES)
        _convolve(gradient, self.first, kernels, NO_BIAS, windows, 0, (1, 1, 0), 0)
        share_range(loops.add_windows, out.shape[0] * out.shape[1], windows, out, self.window)

    def _matrix(self, weights: Floats, stored: int, backward: bool) -> Floats:
        """The weights as outputs×depth, with each kernel's rows and columns after that if tiled."""
        if self.side:
            return weights[..., ::-1, ::-1].swapaxes(0, 1) if backward else weights
        # A direct convolution reads a window's rows whole, with the channels that only fill up.
        spare = stored - self.inputs if self.window[0] > 1 else 0
        by_window = np.pad(weights.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, spare)])
        matrix = by_window.reshape(self.outputs, -1)
        return matrix.T if backward else matrix


class Convolutions:
    """Convolutions of one input, whose outputs are joined and pass a ReLU."""

    def __init__(self, layers: Sequence[nn.Conv2d], given: Shape, goes_back: bool) -> None:
        self.branches, channels = [], 0
        for layer in layers:
            self.branches.append(Branch(layer, given, channels, goes_back))
            channels += self.branches[-1].outputs
        size, stride, padding = self.branches[0].window
        height, width = ((side + 2 * padding - size) // stride + 1 for side in given[:2])
        self.shape: Shape = height, width, whole_vectors(channels)

    def forward(self, maps: Floats, out: Floats) -> None:
        for branch in self.branches:
            branch.forward(maps, out)

    def backward(self, maps: Floats, result: Floats, gradient: Floats, out: Floats | None) -> None:
        """Take `gradient` back through the ReLU, in place, and add that of `maps` to `out`."""
        share_range(loops.relu_gradient, len(result) * self.shape[0], result, gradient)
        if out is not None:
            for branch in self.branches:
                branch.backward(gradient, out)


def _arrange(weights: Floats, side: int) -> Floats:
    """Turn outputs×depth(×size×size) weights into panels×products×depth×LANES kernels."""
    outputs, depth = weights.shape[:2]
    matrix = TILINGS[side].from_square_kernel() if side else np.ones((1, 1), np.float32)
    kernels = empty(whole_vectors(outputs) // LANES, len(matrix), depth, LANES)

    def arrange_panel(panel: int) -> None:
        own = weights[panel * LANES : (panel + 1) * LANES]
        outputs_last = np.zeros((*own.shape[1:], LANES), np.float32)
        outputs_last[..., : len(own)] = np.moveaxis(own, 0, -1)
        loops.transform_kernels(outputs_last.reshape(depth, -1, LANES), matrix, kernels[panel])

    share(arrange_panel, range(len(kernels)))
    return kernels


def _convolve(
    maps: Floats,
    first_input: int,
    kernels: Floats,
    bias: Floats,
    out: Floats,
    first_output: int,
    window: loops.Window,
    side: int,
) -> None:
    count, height, width, _ = out.shape
    panels, _, depth, _ = kernels.shape
    size, stride, padding = window
    if padding and not side:
        maps = np.pad(maps, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    arrays = maps, first_input, kernels, bias, out, first_output
    most = max(FEWEST_TILES, depth // CHANNELS_PER_TILE)

    def by_tiles(tiles: loops.Span, panels: loops.Span) -> None:
        blocks = -((tiles[0] - tiles[1]) // most)
        block = ROWS * -((tiles[0] - tiles[1]) // (blocks * ROWS))
        loops.convolve_tiles(*arrays, padding, side, block, tiles, panels)

    def by_lines(lines: loops.Span, panels: loops.Span) -> None:
        loops.convolve_lines(*arrays, size, stride, lines, panels)

    if side:
        tile = side - 2 * padding
        _share(by_tiles, count * -(-height // tile) * -(-width // tile), most, panels)
    else:
        _share(by_lines, count * height, 1, panels)


def _share(
    work: Callable[[loops.Span, loops.Span], None], places: int, block: int, panels: int
) -> None:
    """Divide the tiles or lines, and the panels too if that leaves a thread without work."""
    threads = thread_count()
    if threads == 1:
        work((0, places), (0, panels))
        return
    blocks = -(-places // block)
    parts = min(blocks - blocks % threads, JOBS_PER_THREAD * threads) or blocks
    panel_spans = spans(panels, -(-threads // parts))
    jobs = [(span, some) for span in spans(places, parts) for some in panel_spans]
    share(lambda job: work(*job), jobs)
