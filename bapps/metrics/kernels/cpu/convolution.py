"""Convolutions with their ReLU: arranging the weights, dividing the work, and the loops.

Kernels are panels×products×depth×LANES, where a panel is LANES output channels.
A loop reads the channels of `maps` from `first_input` on, and writes those of `out` from
`first_output` on. Given a bias, it stores the ReLU of its result plus the bias. Given an empty
one, it adds its result to `out`, as a gradient needs.
"""

import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xxhash
from torch import nn

from _bapps_common.compiled import compiled
from _bapps_common.lanes import (
    CACHE_LINE,
    LANES,
    ROWS,
    Floats,
    Pointer,
    at,
    if_less,
    load,
    moved,
    spread,
    store,
    whole_vectors,
)
from bapps.metrics.kernels.cpu.matrices import (
    TILINGS,
    Matrix,
    few_rows,
    from_input,
    product,
    tile_side,
    to_output,
)
from bapps.metrics.kernels.cpu.memory import clearing, empty
from bapps.metrics.kernels.cpu.sharing import (
    JOBS_PER_THREAD,
    Arrays,
    Numbers,
    Step,
    jobs_for,
    share,
    span,
    thread_count,
)

Window = tuple[int, int, int]
"""A kernel's size, stride and padding."""
Shape = tuple[int, int, int]
"""The height, width and stored channels of one image's map."""

# With fewer input channels, Winograd's transforms cost more than they save.
FEWEST_TILED_CHANNELS = 16
# Tiles transformed at a time. Few stay in the cache, but each block reads all the weights again,
# so a block grows by one tile for every so many input channels.
FEWEST_TILES, CHANNELS_PER_TILE = 24, 4
NO_BIAS = np.empty((1, 1, 1, 0), np.float32)


class _Arranged(NamedTuple):
    """A layer's weights as the loops read them, by whether they go backward and by tile side."""

    digest: int
    kernels: dict[tuple[bool, int], Floats]


# Kept outside the modules, so that copies and checkpoints do not carry them.
_arranged: weakref.WeakKeyDictionary[nn.Module, _Arranged] = weakref.WeakKeyDictionary()


class Branch:
    """An `nn.Conv2d` whose outputs start at channel `first`.

    Frozen weights are taken to be those that were arranged last time, until `check` has looked.
    """

    def __init__(self, layer: nn.Conv2d, given: Shape, first: int, goes_back: bool) -> None:
        assert layer.bias is not None
        self.layer, self.is_stale = layer, False
        self.weights = weights = layer.weight.numpy(force=True)
        self.outputs, self.inputs, size, _ = weights.shape
        self.first, self.window = first, (size, layer.stride[0], int(layer.padding[0]))
        can_tile = layer.stride[0] == 1 and self.inputs >= FEWEST_TILED_CHANNELS
        self.side = tile_side(size, *given[:2]) if can_tile else 0
        self.bias = np.zeros((1, 1, 1, whole_vectors(self.outputs)), np.float32)
        self.bias[..., : self.outputs] = layer.bias.numpy(force=True)

        keys = [(backward, self.side) for backward in (False, True)[: 1 + goes_back]]
        arranged = _arranged.get(layer)
        is_complete = arranged is not None and all(key in arranged.kernels for key in keys)
        self.is_checked = layer.weight.requires_grad or not is_complete
        if self.is_checked:
            digest = self._digest()
            if arranged is None or arranged.digest != digest:
                arranged = _arranged[layer] = _Arranged(digest, {})
        assert arranged is not None
        self.digest, self.kernels = arranged
        for key in keys:
            if key not in self.kernels:
                self.kernels[key] = _arrange(self._matrix(weights, given[2], key[0]), self.side)

    def check(self) -> None:
        """If the weights have changed since they were arranged, note that, and forget those."""
        self.is_checked, self.is_stale = True, self._digest() != self.digest
        if self.is_stale:
            _arranged.pop(self.layer, None)

    def _digest(self) -> int:
        """Hash the values, since torch does not count changes that are made through `.data`."""
        return xxhash.xxh3_64_intdigest(np.ascontiguousarray(self.weights).data)

    def forward(self, maps: Floats, out: Floats) -> Iterator[Step]:
        kernels = self.kernels[False, self.side]
        return _convolve(maps, 0, kernels, self.bias, out, self.first, self.window, self.side)

    def backward(self, gradient: Floats, out: Floats) -> Iterator[Step]:
        """Add the gradient of the input to `out`."""
        given = gradient, self.first, self.kernels[True, self.side], NO_BIAS
        if self.side or self.window[0] == 1:
            yield from _convolve(*given, out, 0, self.window, self.side)
            return
        windows = empty(*gradient.shape[:3], len(given[2]) * LANES)
        yield clearing(windows)
        yield from _convolve(*given, windows, 0, (1, 1, 0), 0)
        yield Step(add_windows, jobs_for(len(out) * out.shape[1]), (windows, out), self.window)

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

    def forward(self, maps: Floats, out: Floats) -> Iterator[Step]:
        for branch in self.branches:
            yield from branch.forward(maps, out)

    def backward(
        self, maps: Floats, result: Floats, gradient: Floats, out: Floats | None
    ) -> Iterator[Step]:
        """Take `gradient` back through the ReLU, in place, and add that of `maps` to `out`."""
        yield Step(relu_gradient, jobs_for(len(result) * self.shape[0]), (result, gradient))
        if out is not None:
            for branch in self.branches:
                yield from branch.backward(gradient, out)


def _arrange(weights: Floats, side: int) -> Floats:
    """Turn outputs×depth(×size×size) weights into panels×products×depth×LANES kernels."""
    outputs, depth = weights.shape[:2]
    matrix = TILINGS[side].from_square_kernel() if side else np.ones((1, 1), np.float32)
    kernels = empty(whole_vectors(outputs) // LANES, len(matrix), depth, LANES)

    def arrange_panel(panel: int) -> None:
        own = weights[panel * LANES : (panel + 1) * LANES]
        outputs_last = np.zeros((*own.shape[1:], LANES), np.float32)
        outputs_last[..., : len(own)] = np.moveaxis(own, 0, -1)
        transform_kernels(outputs_last.reshape(depth, -1, LANES), matrix, kernels[panel])

    share(arrange_panel, range(len(kernels)))
    return kernels


def _convolve(
    maps: Floats,
    first_input: int,
    kernels: Floats,
    bias: Floats,
    out: Floats,
    first_output: int,
    window: Window,
    side: int,
) -> Iterator[Step]:
    count, height, width, _ = out.shape
    panels, _, depth, _ = kernels.shape
    size, stride, padding = window
    if side:
        tile, most = side - 2 * padding, max(FEWEST_TILES, depth // CHANNELS_PER_TILE)
        places = count * -(-height // tile) * -(-width // tile)
        loop, blocks, settings = convolve_tiles, -(-places // most), [padding, side, most]
    else:
        loop, places, settings = convolve_lines, count * height, [size, stride]
        blocks = places
    if padding and not side:
        padded = empty(count, *(length + 2 * padding for length in maps.shape[1:3]), maps.shape[3])
        yield Step(pad, jobs_for(count * padded.shape[1]), (maps, padded))
        maps = padded
    # Jobs divide the tiles or lines, and the panels too if that leaves a thread without work.
    threads = thread_count()
    parts = min(blocks - blocks % threads, JOBS_PER_THREAD * threads) or blocks
    panel_parts = min(panels, -(-threads // parts))
    numbers = first_input, first_output, places, panel_parts, *settings
    yield Step(loop, parts * panel_parts, (maps, kernels, bias, out), numbers)


@compiled
def aligned(room: Floats) -> Pointer:
    """The first cache line that starts within `room`."""
    return at(room, (-np.int64(room.ctypes.data) // room.itemsize % CACHE_LINE,))


@compiled
def finish(out: Matrix, values: Pointer, count: int, bias: Pointer, adds: bool) -> None:
    """Add `count` vectors to the rows of `out`, or store their ReLU after adding the bias."""
    zero = spread(0.0)
    for pixel in range(count):
        target, value = moved(out[0], pixel * out[1]), load(moved(values, pixel * LANES))
        if adds:
            store(target, load(target) + value)
        else:
            value = value + load(bias)
            store(target, if_less(value, zero, zero, value))  # a NaN stays one


@compiled
def locate(maps: Floats, tile: int, size: int) -> tuple[int, int, int]:
    """The image of a numbered output tile, and its top left pixel."""
    down, across = -(-maps.shape[1] // size), -(-maps.shape[2] // size)
    image, place = divmod(tile, down * across)
    return image, place // across * size, place % across * size


@compiled
def transform_input(
    maps: Floats, tile: int, channel: int, padding: int, side: int, halfway: Pointer, out: Matrix
) -> None:
    """Transform one vector of channels of a tile. `halfway` is room for side×side vectors."""
    _, height, width, channels = maps.shape
    image, y, x = locate(maps, tile, side - 2 * padding)
    top, left, line = y - padding, x - padding, side * LANES
    for column in range(max(-left, 0), min(side, width - left)):
        source = at(maps, (image, top, left + column, channel)), width * channels
        from_input(side, (moved(halfway, column * LANES), line), source, -top, height - top)
    for row in range(side):
        target = moved(out[0], row * side * out[1]), out[1]
        from_input(side, target, (moved(halfway, row * line), LANES), -left, width - left)


@compiled
def convolve_tiles(arrays: Arrays, numbers: Numbers, job: int, jobs: int) -> None:
    """Convolve by Winograd's method, a block of tiles at a time, keeping the size of the maps."""
    maps, kernels, bias, out = arrays
    first_input, first_output, places, panel_parts, padding, side, most = numbers
    tiles = span(places, job // panel_parts, jobs // panel_parts)
    panels = span(len(kernels), job % panel_parts, panel_parts)
    blocks = -((tiles[0] - tiles[1]) // most)
    block = ROWS * -((tiles[0] - tiles[1]) // (blocks * ROWS))
    _, height, width, _ = maps.shape
    _, products, depth, _ = kernels.shape
    size, stored, line = side - 2 * padding, depth + -depth % LANES, side * LANES
    # The transformed tiles lie by product, then by tile. A spare cache line after each product
    # keeps them from all falling on the same few places in the cache.
    input_step, output_step = block * stored + CACHE_LINE, block * LANES + CACHE_LINE
    room = np.empty(products * (input_step + output_step + 2 * LANES), np.float32)
    inputs = aligned(room)
    outputs = moved(inputs, products * input_step)
    halfway = moved(outputs, products * output_step)
    finished = moved(halfway, side * line)

    for first in range(tiles[0], tiles[1], block):
        count = min(block, tiles[1] - first)
        for tile in range(count):
            for channel in range(0, stored, LANES):
                spectrum = moved(inputs, tile * stored + channel), input_step
                own = first_input + channel
                transform_input(maps, first + tile, own, padding, side, halfway, spectrum)

        for panel in range(panels[0], panels[1]):
            for index in range(products):
                target = moved(outputs, index * output_step)
                source = moved(inputs, index * input_step)
                product(
                    (target, LANES), (source, stored), at(kernels, (panel, index)), count, depth
                )

            offsets = at(bias, (0, 0, 0, panel * LANES))
            for tile in range(count):
                image, y, x = locate(maps, first + tile, size)
                for column in range(side):
                    source = moved(outputs, column * output_step + tile * LANES)
                    target = moved(halfway, column * LANES)
                    to_output(side, (target, line), (source, side * output_step), 0, side)
                for row in range(min(size, height - y)):
                    to_output(side, (finished, LANES), (moved(halfway, row * line), LANES), 0, side)
                    target = at(out, (image, y + row, x, first_output + panel * LANES))
                    wide = min(size, width - x)
                    finish((target, out.shape[3]), finished, wide, offsets, bias.size == 0)
    room[0] = 0  # numba frees an array after its last mention, whatever points into it


@compiled
def convolve_lines(arrays: Arrays, numbers: Numbers, job: int, jobs: int) -> None:
    """Convolve directly, and without padding, a line of `out` at a time."""
    maps, kernels, bias, out = arrays
    first_input, first_output, places, panel_parts, size, stride = numbers
    lines = span(places, job // panel_parts, jobs // panel_parts)
    panels = span(len(kernels), job % panel_parts, panel_parts)
    _, _, width, channels = maps.shape
    _, down, across, out_channels = out.shape
    runs = size, kernels.shape[2] // size, width * channels  # a run is one row of the window
    # Under a 1×1 kernel all lines form one, so several can share a pass over the weights.
    together = -(-4 * ROWS * ROWS // across) if size == 1 else 1
    room = np.empty(ROWS * LANES + CACHE_LINE, np.float32)
    values = aligned(room)
    for line in range(lines[0], lines[1], together):
        image, y = divmod(line, down)
        pixels = min(together, lines[1] - line) * across
        for panel in range(panels[0], panels[1]):
            weights, offsets = at(kernels, (panel,)), at(bias, (0, 0, 0, panel * LANES))
            for x in range(0, pixels, ROWS):
                count = min(ROWS, pixels - x)
                source = at(maps, (image, y * stride, x * stride, first_input))
                few_rows(
                    (values, LANES), (source, stride * channels), weights, weights, runs, count
                )
                target = at(out, (image, y, x, first_output + panel * LANES))
                finish((target, out_channels), values, count, offsets, bias.size == 0)
    room[0] = 0  # keeps it alive, as in `convolve_tiles`


@compiled
def pad(arrays: Arrays, numbers: Numbers, job: int, jobs: int) -> None:
    """Copy maps into the middle of larger ones, with a border of zeros."""
    maps, out = arrays[:2]
    _, height, width, channels = maps.shape
    padding = (out.shape[1] - height) // 2
    for line in range(*span(len(out) * out.shape[1], job, jobs)):
        image, y = divmod(line, out.shape[1])
        target = at(out, (image, y))
        for index in range(out.shape[2] * channels):
            target[index] = 0
        if padding <= y < padding + height:
            source, target = at(maps, (image, y - padding)), moved(target, padding * channels)
            for index in range(width * channels):
                target[index] = source[index]


@compiled
def add_windows(arrays: Arrays, numbers: Numbers, job: int, jobs: int) -> None:
    """Add each pixel's window, laid out as one row, to where it lies in `out`."""
    windows, out = arrays[:2]
    _, height, width, channels = out.shape
    _, down, across, _ = windows.shape
    size, stride, padding = numbers
    for line in range(*span(len(out) * height, job, jobs)):
        image, y = divmod(line, height)
        for row in range((y + padding) % stride, size, stride):
            place = (y + padding - row) // stride
            if not 0 <= place < down:
                continue
            for column in range(across):
                left = column * stride - padding
                source = at(windows, (image, place, column, row * size * channels))
                target = at(out, (image, y, left))
                for index in range(max(-left, 0) * channels, min(size, width - left) * channels):
                    target[index] += source[index]


@compiled
def transform_kernels(weights: Floats, matrix: Floats, out: Floats) -> None:
    """Turn a panel's depth×taps×LANES weights into its products×depth×LANES kernels."""
    (products, taps), depth = matrix.shape, len(weights)
    for row in range(0, products, 4):  # a few rows at a time, since they lie far apart
        for channel in range(depth):
            target, factors = (at(out, (row, channel)), depth * LANES), (at(matrix, (row,)), taps)
            product(target, factors, at(weights, (channel,)), min(4, products - row), taps)


@compiled
def relu_gradient(arrays: Arrays, numbers: Numbers, job: int, jobs: int) -> None:
    """Clear the gradient where a ReLU's output is 0."""
    maps, gradient = arrays[:2]
    (start, stop), zero = span(maps.size // LANES, job, jobs), spread(0.0)
    for index in range(start * LANES, stop * LANES, LANES):
        target = at(gradient, (0, 0, 0, index))
        store(target, if_less(zero, load(at(maps, (0, 0, 0, index))), load(target), zero))
