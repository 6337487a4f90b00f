"""The compiled loops of a convolution.

Maps are N×H×W×C. Kernels are panels×products×depth×LANES, where a panel is LANES output channels.
A loop reads the channels of `maps` from `first_input` on, and writes those of `out` from
`first_output` on. Given a bias, it stores the ReLU of its result plus the bias. Given an empty
one, it adds its result to `out`, as a gradient needs.
"""

import numpy as np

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
)
from bapps.metrics.fast.product import Matrix, few_rows, product
from bapps.metrics.fast.tilings import from_input, to_output

Span = tuple[int, int]
Window = tuple[int, int, int]
"""A kernel's size, stride and padding."""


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
def convolve_tiles(
    maps: Floats,
    first_input: int,
    kernels: Floats,
    bias: Floats,
    out: Floats,
    first_output: int,
    padding: int,
    side: int,
    block: int,
    tiles: Span,
    panels: Span,
) -> None:
    """Convolve by Winograd's method, `block` tiles at a time, keeping the size of the maps."""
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

            offsets = at(bias, (panel * LANES,))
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
                    finish((target, out.shape[3]), finished, wide, offsets, len(bias) == 0)
    room[0] = 0  # numba frees an array after its last mention, whatever points into it


@compiled
def convolve_lines(
    maps: Floats,
    first_input: int,
    kernels: Floats,
    bias: Floats,
    out: Floats,
    first_output: int,
    size: int,
    stride: int,
    lines: Span,
    panels: Span,
) -> None:
    """Convolve directly, and without padding, for a span of `out`'s lines."""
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
            weights, offsets = at(kernels, (panel,)), at(bias, (panel * LANES,))
            for x in range(0, pixels, ROWS):
                count = min(ROWS, pixels - x)
                source = at(maps, (image, y * stride, x * stride, first_input))
                few_rows(
                    (values, LANES), (source, stride * channels), weights, weights, runs, count
                )
                target = at(out, (image, y, x, first_output + panel * LANES))
                finish((target, out_channels), values, count, offsets, len(bias) == 0)
    room[0] = 0  # as above


@compiled
def add_windows(windows: Floats, out: Floats, window: Window, start: int, stop: int) -> None:
    """Add each pixel's window, laid out as one row, to where it lies in a span of `out`'s lines."""
    _, height, width, channels = out.shape
    _, down, across, _ = windows.shape
    size, stride, padding = window
    for line in range(start, stop):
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
def relu_gradient(maps: Floats, gradient: Floats, start: int, stop: int) -> None:
    """Clear the gradient where a ReLU's output is 0, in a span of the maps' lines."""
    line, zero = maps.shape[2] * maps.shape[3], spread(0.0)
    for index in range(start * line, stop * line, LANES):
        target = at(gradient, (0, 0, 0, index))
        store(target, if_less(zero, load(at(maps, (0, 0, 0, index))), load(target), zero))
