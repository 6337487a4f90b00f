"""The gradients of a convolution's weights and bias, for training a backbone.

Winograd's method is linear in the transformed kernels. So their gradient is the transformed input
tiles times the transformed gradient of the output tiles, summed over all tiles.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

from _bapps_common.compiled import compiled
from _bapps_common.lanes import CACHE_LINE, LANES, ROWS, Floats, at, moved, whole_vectors
from bapps.metrics.kernels.cpu.convolution import (
    Branch,
    aligned,
    finish,
    locate,
    transform_input,
    transform_kernels,
)
from bapps.metrics.kernels.cpu.matrices import TILINGS, few_rows, from_output
from bapps.metrics.kernels.cpu.memory import empty
from bapps.metrics.kernels.cpu.sharing import share_range, thread_count

# Tiles summed at a time: one product's gradients then fit the CPU's fastest cache.
BLOCK_TILES = 160


def weight_gradients(branch: Branch, maps: Floats, gradient: Floats) -> tuple[Tensor, Tensor]:
    """Return both gradients, given the input and the gradient of the output before its ReLU."""
    size, stride, padding = branch.window
    shape = branch.outputs, branch.inputs, size, size
    own = gradient[..., branch.first : branch.first + branch.outputs]
    of_bias = torch.from_numpy(own.sum(axis=(1, 2)).sum(axis=0))
    panels, threads = whole_vectors(branch.outputs) // LANES, thread_count()
    if not branch.side or panels < threads:  # the loops divide only panels among threads
        inputs = torch.from_numpy(maps[..., : branch.inputs]).permute(0, 3, 1, 2)
        of_outputs = torch.from_numpy(own).permute(0, 3, 1, 2)
        return conv2d_weight(inputs, shape, of_outputs, stride, padding), of_bias

    to_kernel = TILINGS[branch.side].from_square_kernel().T.copy()
    transformed = empty(panels, branch.inputs, branch.side**2, LANES)
    result = empty(panels, LANES, branch.inputs, size**2)

    def some_panels(start: int, stop: int) -> None:
        _sum_tiles(maps, gradient, branch.first, padding, branch.side, transformed, (start, stop))
        outputs_last = empty(size**2, branch.inputs, LANES)
        for panel in range(start, stop):
            transform_kernels(transformed[panel], to_kernel, outputs_last)
            result[panel] = outputs_last.T

    share_range(some_panels, panels, jobs=threads)
    return torch.from_numpy(result.reshape(-1, *shape[1:])[: branch.outputs]), of_bias


@compiled
def _sum_tiles(
    maps: Floats,
    gradient: Floats,
    first_output: int,
    padding: int,
    side: int,
    out: Floats,
    panels: tuple[int, int],
) -> None:
    """Fill a span of `out`, which is panels×inputs×products×LANES."""
    images, height, width, channels = gradient.shape
    _, depth, products, _ = out.shape
    size, line = side - 2 * padding, side * LANES
    tiles = images * -(-height // size) * -(-width // size)
    stored = maps.shape[3] + CACHE_LINE  # see `convolve_tiles` for the spare cache lines
    input_step, output_step = BLOCK_TILES * stored + CACHE_LINE, BLOCK_TILES * LANES + CACHE_LINE
    room = np.empty(products * (input_step + output_step + 2 * LANES), np.float32)
    inputs = aligned(room)
    outputs = moved(inputs, products * input_step)
    halfway = moved(outputs, products * output_step)

    for first in range(0, tiles, BLOCK_TILES):
        count = min(BLOCK_TILES, tiles - first)
        for tile in range(count):
            for channel in range(0, maps.shape[3], LANES):
                spectrum = moved(inputs, tile * stored + channel), input_step
                transform_input(maps, first + tile, channel, padding, side, halfway, spectrum)

        for panel in range(panels[0], panels[1]):
            for tile in range(count):
                image, y, x = locate(maps, first + tile, size)
                for column in range(min(size, width - x)):
                    source = at(gradient, (image, y, x + column, first_output + panel * LANES))
                    target = moved(halfway, column * LANES)
                    from_output(side, (target, line), (source, width * channels), 0, height - y)
                for row in range(side):
                    source = moved(halfway, row * line)
                    target = moved(outputs, row * side * output_step + tile * LANES)
                    from_output(side, (target, output_step), (source, LANES), 0, width - x)

            for index in range(products):
                of_tiles = moved(outputs, index * output_step)
                for channel in range(0, depth, ROWS):
                    rows = min(ROWS, depth - channel)
                    # Transposed: each row is a channel, and each tile a run of one float.
                    given = moved(inputs, index * input_step + channel), 1
                    sums = at(out, (panel, channel, index)), products * LANES
                    # The first block sets the sums. Later ones are added to them.
                    result = (halfway, LANES) if first else sums
                    few_rows(result, given, of_tiles, of_tiles, (count, 1, stored), rows)
                    if first:
                        finish(sums, halfway, rows, halfway, True)
    room[0] = 0  # numba frees an array after its last mention, whatever points into it
