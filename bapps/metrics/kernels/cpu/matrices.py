"""The matrix product that every convolution comes down to, and Winograd's transforms around it.

A matrix is a pair: the pointer to its first float, and the step from one row to the next.

Winograd's method convolves a tile with fewer multiplications (Lavin and Gray, 2016).
Along one axis, an output tile is `to_output @ ((from_kernel @ kernel) * (from_input @ tile))`, and
in two dimensions each matrix is applied along both axes. Over many channels, every multiplication
in the middle becomes a matrix product, beside which the three transforms cost little. A 4×4 tile
takes 36 products in place of 144 with a 3×3 kernel, and 64 in place of 400 with a 5×5 one.

A tiling is known by the side of its input tiles.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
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


_NOTHING = 1e-9  # what inverting a matrix leaves of a 0


class Tiling(NamedTuple):
    from_input: np.ndarray
    from_kernel: np.ndarray
    to_output: np.ndarray

    def from_square_kernel(self) -> np.ndarray:
        """`from_kernel` along both axes, for a flattened kernel."""
        return np.kron(self.from_kernel, self.from_kernel).astype(np.float32)


def _winograd(kernel: int, *points: float) -> Tiling:
    """The matrices that evaluate polynomials at these points, and at infinity."""
    side = len(points) + 1

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1:]])

    from_input = np.linalg.inv(evaluation(side)).T
    return Tiling(from_input, evaluation(kernel), evaluation(side - kernel + 1).T)


TILINGS = {
    5: _winograd(3, 0, 0.625, -0.625, 1.5),
    # These round several times less in float32 than the textbook 0, ±1, ±2.
    6: _winograd(3, 0, 0.625, -0.625, 1.5, -1.5),
    8: _winograd(5, 0, 0.5, -0.5, 1, -1, 2, -2),
}


def tile_side(kernel: int, height: int, width: int) -> int:
    """The side of the input tiles that suit a map, or 0 if there is no tiling for the kernel."""
    if kernel == 3:
        return 5 if max(height, width) <= 3 else 6  # AlexNet's last maps of a patch are 3×3
    return 8 if kernel == 5 else 0


def _transform(matrices: dict[int, np.ndarray]) -> Any:
    @lanes.operation(types.void, types.intp, matrix_type, matrix_type, types.intp, types.intp)
    def transform(builder: Any, side: Any, out: Any, given: Any, start: Any, stop: Any) -> None:
        """Multiply by a tiling's matrix. Given vectors outside `start:stop` count as zeros."""
        out, given = cgutils.unpack_tuple(builder, out), cgutils.unpack_tuple(builder, given)
        zero = lanes.VECTOR(None)
        zeros = cgutils.global_constant(builder, builder.module.get_unique_name("zeros"), zero)
        zeros = builder.bitcast(zeros, given[0].type)

        def vector(row: int) -> Any:
            index = lanes.INDEX(row)
            inside = builder.and_(
                builder.icmp_signed(">=", index, start), builder.icmp_signed("<", index, stop)
            )
            pointer = builder.select(inside, lanes.emit_row(builder, given, row), zeros)
            return lanes.emit_load(builder, pointer)

        def emit(matrix: np.ndarray) -> None:
            vectors = [vector(row) for row in range(matrix.shape[1])]
            for row, factors in enumerate(matrix):
                result = lanes.VECTOR(-0.0)  # adding this changes nothing, so LLVM drops it
                for index in np.flatnonzero(abs(factors) > _NOTHING):
                    factor = lanes.FLOAT(float(factors[index]))
                    result = lanes.emit_multiply_add(builder, factor, vectors[index], result)
                lanes.emit_store(builder, lanes.emit_row(builder, out, row), result)

        cases = {key: functools.partial(emit, matrix) for key, matrix in matrices.items()}
        lanes.emit_cases(builder, side, dict(cases))

    return transform


from_input = _transform({side: tiling.from_input for side, tiling in TILINGS.items()})
to_output = _transform({side: tiling.to_output for side, tiling in TILINGS.items()})
from_output = _transform({side: tiling.to_output.T for side, tiling in TILINGS.items()})
