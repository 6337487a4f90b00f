"""Arrays whose memory is used again once they are gone.

The system clears fresh memory page by page, which takes as long as a small convolution writing it.
"""

import math
import weakref

import numpy as np

from _bapps_common.compiled import compiled
from _bapps_common.lanes import CACHE_LINE, Floats, at
from bapps.metrics.kernels.cpu.sharing import Arrays, Numbers, Step, jobs_for, span

# Enough for VGG on a pair of 512 px images.
MOST_SPARE_BYTES = 2**29
_WORTH_COUNTING = 2**20
_ALIGNMENT = 4 * CACHE_LINE

# Unused blocks by their size in bytes, a power of two.
_spare: dict[int, list[memoryview]] = {}


def empty(*shape: int) -> Floats:
    """Allocate an array that starts on a cache line."""
    count = math.prod(shape)
    block = _block(1 << (4 * count - 1).bit_length())
    # Every view of `flat` refers to it, so it is the last of them to go.
    flat = np.frombuffer(block, np.float32, count)
    weakref.finalize(flat, _keep, block)
    return flat.reshape(shape)


def clearing(maps: Floats) -> Step:
    return Step(clear, jobs_for(len(maps) * maps.shape[1]), (maps,))


@compiled
def clear(arrays: Arrays, numbers: Numbers, job: int, jobs: int) -> None:
    values = at(arrays[0], (0,))
    for index in range(*span(arrays[0].size, job, jobs)):
        values[index] = 0


def _block(size: int) -> memoryview:
    for larger in (size, 2 * size, 4 * size):
        try:
            return _spare[larger].pop()
        except LookupError:  # asking first would race with other threads
            continue
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].data


def _spare_bytes() -> int:
    return sum(size * len(blocks) for size, blocks in _spare.copy().items())


def _keep(block: memoryview) -> None:
    _spare.setdefault(len(block), []).append(block)
    if len(block) >= _WORTH_COUNTING and _spare_bytes() > MOST_SPARE_BYTES:
        _spare.clear()
