"""Winograd's way to convolve a tile with fewer multiplications (Lavin and Gray, 2016).

Along one axis, an output tile is `to_output @ ((from_kernel @ kernel) * (from_input @ tile))`, and
in two dimensions each matrix is applied along both axes. Over many channels, every multiplication
in the middle becomes a matrix product, beside which the three transforms cost little. A 4×4 tile
takes 36 products in place of 144 with a 3×3 kernel, and 64 in place of 400 with a 5×5 one.

A tiling is known by the side of its input tiles.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from _bapps_common import lanes
from bapps.metrics.fast.product import matrix_type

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
