"""The matrix product that every convolution comes down to.

A matrix is a pair: the pointer to its first float, and the step from one row to the next.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from _bapps_common import lanes
from _bapps_common.compiled import compiled
from _bapps_common.lanes import CACHE_LINE, LANES, ROWS, Pointer, emit_row, moved

Matrix = tuple[Pointer, int]
matrix_type = types.Tuple((lanes.pointer_type, types.intp))
_runs_type = types.UniTuple(types.intp, 3)


@lanes.operation(
    types.void, matrix_type, matrix_type, *[lanes.pointer_type] * 2, _runs_type, types.intp
)
def few_rows(builder: Any, out: Any, a: Any, b: Any, ahead: Any, runs: Any, rows: Any) -> None:
    """Set up to ROWS rows of `out` to those of `a` times `b`, whose rows are adjacent vectors.

    A row of `a` lies in `runs`: their number, their length, and the step between them. Meanwhile a
    cache line for each row of `b` is fetched, from `ahead` on.
    """
    out, a = cgutils.unpack_tuple(builder, out), cgutils.unpack_tuple(builder, a)
    run_count, length, run_step = cgutils.unpack_tuple(builder, runs)

    def emit(row_count: int) -> None:
        sums = [cgutils.alloca_once_value(builder, lanes.VECTOR(None)) for _ in range(row_count)]
        with cgutils.for_range(builder, run_count) as run, cgutils.for_range(builder, length) as k:
            depth = builder.add(builder.mul(run.index, length), k.index)
            column = builder.add(builder.mul(run.index, run_step), k.index)
            coming = emit_row(builder, (ahead, lanes.INDEX(CACHE_LINE)), depth)
            to_read, to_level_2, data = map(lanes.INT32, (0, 2, 1))
            lanes.emit_call(
                builder, "prefetch.p0", ir.VoidType(), coming, to_read, to_level_2, data
            )
            vector = lanes.emit_load(builder, emit_row(builder, (b, lanes.INDEX(LANES)), depth))
            for row, held in enumerate(sums):
                factor = builder.load(builder.gep(emit_row(builder, a, row), [column]))
                updated = lanes.emit_multiply_add(builder, factor, vector, builder.load(held))
                builder.store(updated, held)
        for row, held in enumerate(sums):
            lanes.emit_store(builder, emit_row(builder, out, row), builder.load(held))

    # Each number of rows gets its own loop, with its sums in registers.
    lanes.emit_cases(builder, rows, {n: functools.partial(emit, n) for n in range(1, ROWS + 1)})


@compiled
def product(out: Matrix, a: Matrix, b: Pointer, rows: int, depth: int) -> None:
    """Set rows×LANES `out` to rows×depth `a` times depth×LANES `b`.

    Weights are stored in the order of their use, so as many floats after `b` are fetched meanwhile.
    """
    for row in range(0, rows, ROWS):
        lines = min(row // ROWS, LANES // CACHE_LINE - 1) * depth
        ahead = moved(b, depth * LANES + lines * CACHE_LINE)
        target, source = moved(out[0], row * out[1]), moved(a[0], row * a[1])
        few_rows((target, out[1]), (source, a[1]), b, ahead, (1, depth, 0), min(ROWS, rows - row))
