"""The compiled loop that runs an exact network. Importing this imports numba, so do it late.

Features are int16, laid out as rows × columns × channels, so one row of a kernel meets one run of
them. The loop takes two neighbours of that run at a time, for a vector of output channels: x86
does that in one instruction (pmaddwd), and any other CPU gives the same whole numbers in a few.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from _bapps_common.compiled import compiled
from _bapps_common.lanes import FEATURES, INDEX, INT32, LANES, at, emit_call, moved, operation

CHANNELS = LANES // 2
"""The output channels in a vector, which is one register of sums."""
_PIXELS = 8  # Their sums, and the operands beside them, stay in registers.
# Scaled sums are clamped to this, to fit an int16. Past it they are clipped, even with a skip.
_SATURATED = 4096.0
# Floats of this size are whole, so adding it rounds to even, and leaves the result in the low bits.
_ROUNDER = float(3 << 22)

# Older versions of LLVM do not find this instruction by themselves, and are then 3 times slower.
_PMADDWD = None
if CHANNELS == 16 and "avx512bw" in FEATURES:
    _PMADDWD = "x86.avx512.pmaddw.d.512"
elif CHANNELS == 8 and "avx2" in FEATURES:
    _PMADDWD = "x86.avx2.pmadd.wd"

_INT16 = ir.IntType(16)
_SUMS, _FEATURES = ir.VectorType(INT32, CHANNELS), ir.VectorType(_INT16, CHANNELS)
_PAIRS, _FLOATS = ir.VectorType(_INT16, 2 * CHANNELS), ir.VectorType(ir.FloatType(), CHANNELS)


@compiled
def run_layers(
    pixels: np.ndarray,
    outputs: np.ndarray,
    layouts: np.ndarray,
    layers: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    size: int,
) -> None:
    """Fill N×rows×values `outputs` from such `pixels`, with features in a buffer of `size`.

    `layouts` says where in that buffer each layer reads, writes and finds what it adds. One more
    entry says where the output is. `layers` has each layer's sizes and limits, as unpacked below.
    `exact._plan` makes both, and keeps every address inside the buffer. `weights` and `scales` are
    in the order of their use.
    """
    features = np.empty(size, np.int16)
    most = 0
    for layer in range(len(layers)):
        most = max(most, layers[layer, 0] * layers[layer, 1])
    places = np.empty((most + _PIXELS, 3), np.intp)
    for image in range(len(pixels)):
        start, row_step = layouts[0, 0, 0], layouts[0, 0, 1]
        for row in range(pixels.shape[1]):
            line, levels = at(features, (start + row * row_step,)), at(pixels, (image, row))
            for x in range(pixels.shape[2]):
                line[x] = levels[x] - 128
        weight, vector = at(weights, (0,)), 0
        for layer in range(len(layers)):
            rows, columns, kernel_rows, pairs, spread, vectors, has_skip, low, high = layers[layer]
            layout, count = layouts[layer], rows * columns
            row = column = 0
            for pixel in range(count + _PIXELS):
                for part in range(3):
                    down, across = row * layout[part, 2], column * layout[part, 3]
                    places[pixel, part] = layout[part, 0] + down + across
                if pixel < count - 1:  # The last pixel is repeated, to fill the last block.
                    row, column = (row + 1, 0) if column + 1 == columns else (row, column + 1)
            source = at(features, (0,))
            for sub_row in range(spread):
                # A pixel's last vector spills into the next pixel, so it has to be written first.
                for channel in range((vectors - 1) * CHANNELS, -1, -CHANNELS):
                    target = moved(source, sub_row * layout[1, 1] + channel)
                    skipped = moved(source, sub_row * layout[2, 1] + channel)
                    for pixel in range(0, count, _PIXELS):
                        _block(
                            (source, target, skipped),
                            at(places, (pixel,)),
                            weight,
                            at(scales, (vector,)),
                            (kernel_rows, pairs, layout[0, 1], has_skip, low, high),
                        )
                    weight, vector = moved(weight, kernel_rows * pairs * 2 * CHANNELS), vector + 1
        start, row_step = layouts[-1, 0, 0], layouts[-1, 0, 1]
        for row in range(outputs.shape[1]):
            line, levels = at(features, (start + row * row_step,)), at(outputs, (image, row))
            for x in range(outputs.shape[2]):
                levels[x] = line[x] + 128


_to_int16 = types.CPointer(types.int16)


@operation(
    types.void,
    types.UniTuple(_to_int16, 3),
    types.CPointer(types.intp),
    _to_int16,
    types.CPointer(types.float32),
    types.UniTuple(types.intp, 6),
)
def _block(builder: Any, maps: Any, places: Any, weights: Any, scales: Any, layer: Any) -> None:
    """Compute one vector of channels for `_PIXELS` pixels: sum, scale, round, add a skip, and clip.

    `places` has three offsets for each pixel, one into each of the `maps`: the source, the target,
    and what is added. `scales` has a vector of biases, and then one of factors.
    """
    kernel_rows, pairs, row_step, has_skip, low, high = cgutils.unpack_tuple(builder, layer)

    def address(part: int, pixel: int) -> Any:
        place = builder.load(builder.gep(places, [INDEX(3 * pixel + part)]))
        return builder.gep(builder.extract_value(maps, part), [place])

    def load(kind: Any, pointer: Any, offset: Any) -> Any:
        moved_on = builder.gep(pointer, [offset])
        return builder.load(builder.bitcast(moved_on, kind.as_pointer()), align=2)

    windows = [address(0, pixel) for pixel in range(_PIXELS)]
    bias = builder.fptosi(load(_FLOATS, scales, INDEX(0)), _SUMS)
    sums = [cgutils.alloca_once_value(builder, bias) for _ in windows]
    with cgutils.for_range(builder, kernel_rows) as row, cgutils.for_range(builder, pairs) as pair:
        number = builder.add(builder.mul(row.index, pairs), pair.index)
        weight = load(_PAIRS, weights, builder.mul(number, INDEX(2 * CHANNELS)))
        offset = builder.add(builder.mul(row.index, row_step), builder.mul(pair.index, INDEX(2)))
        for window, held in zip(windows, sums, strict=True):
            inputs = builder.bitcast(_repeated(builder, load(INT32, window, offset)), _PAIRS)
            products = _pair_sums(builder, inputs, weight)
            builder.store(builder.add(builder.load(held), products), held)

    factors = load(_FLOATS, scales, INDEX(CHANNELS))
    mask = builder.neg(has_skip)  # All bits, or none.
    mask, low, high = (_repeated(builder, builder.trunc(x, _INT16)) for x in (mask, low, high))
    for pixel, held in enumerate(sums):
        scaled = builder.fmul(builder.sitofp(builder.load(held), _FLOATS), factors)
        for sign, limit in ("<", _FLOATS(_SATURATED)), (">", _FLOATS(-_SATURATED)):
            scaled = builder.select(builder.fcmp_ordered(sign, scaled, limit), scaled, limit)
        bits = builder.bitcast(builder.fadd(scaled, _FLOATS(_ROUNDER)), _SUMS)
        skipped = builder.and_(load(_FEATURES, address(2, pixel), INDEX(0)), mask)
        result = builder.add(builder.trunc(bits, _FEATURES), skipped)
        for name, limit in ("smax", low), ("smin", high):
            result = emit_call(builder, f"{name}.v{CHANNELS}i16", _FEATURES, result, limit)
        builder.store(result, builder.bitcast(address(1, pixel), _FEATURES.as_pointer()), align=2)


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, CHANNELS)(None), value, INT32(0))
    return builder.shuffle_vector(first, first, _SUMS(None))


def _pair_sums(builder: Any, first: Any, second: Any) -> Any:
    """Multiply two vectors of int16 in 32 bits, and add each two neighbouring products."""
    if _PMADDWD:
        return emit_call(builder, _PMADDWD, _SUMS, first, second)
    wide = ir.VectorType(INT32, 2 * CHANNELS)
    products = builder.mul(builder.sext(first, wide), builder.sext(second, wide))
    even, odd = (
        builder.shuffle_vector(products, products, _SUMS(list(range(start, 2 * CHANNELS, 2))))
        for start in (0, 1)
    )
    return builder.add(even, odd)
