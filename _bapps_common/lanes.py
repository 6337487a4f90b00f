"""Vectors for numba's loops.

numba vectorises plain loops, but cannot keep a block of sums in registers, and without that a
matrix product reaches a fraction of the CPU's peak. These few operations are written for LLVM,
which turns them into whatever vector instructions the CPU has. Importing this file imports numba,
which takes a third of a second, so do it late.

All that is used of numba is its documented `numba.extending`, apart from two names. `cgutils` has
the helpers for writing LLVM that numba's own examples of that interface use. `cpu_target` tells
which CPU numba compiles for, which `NUMBA_CPU_FEATURES` can make another than the host.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Pointer = Any
"""An address in an array, as `at` gives it. `pointer[n]` is the nth item from there."""

_, _, _features = cpu_target.target_context.codegen().magic_tuple()
FEATURES = frozenset(name[1:] for name in _features.split(",") if name.startswith("+"))
"""LLVM's names of the instructions that may be used, such as `avx2`."""
# ROWS vectors of LANES sums, and the operands beside them, fit the CPU's vector registers.
ROWS, LANES = (8, 32) if "avx512f" in FEATURES else (6, 16)
CACHE_LINE = 16  # floats


def whole_vectors(channels: int) -> int:
    """Round a number of channels up to a multiple of `LANES`."""
    return channels + -channels % LANES


# What follows writes LLVM instructions. Its `builder` collects them, and its operands are LLVM's.

FLOAT, INDEX, INT32 = ir.FloatType(), ir.IntType(64), ir.IntType(32)
VECTOR = ir.VectorType(FLOAT, LANES)


def emit_call(builder: Any, name: str, result: Any, *operands: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, operands, **flags)


def emit_load(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, VECTOR.as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, VECTOR.as_pointer()), align=4)


def emit_spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(VECTOR(None), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, LANES)(None))


def emit_multiply_add(builder: Any, factor: Any, vector: Any, addend: Any) -> Any:
    operands = emit_spread(builder, factor), vector, addend
    return emit_call(builder, f"fmuladd.v{LANES}f32", VECTOR, *operands)


def emit_row(builder: Any, matrix: Sequence[Any], row: Any) -> Any:
    """The pointer to a row of a matrix, which is its first float and the step between rows."""
    pointer, step = matrix
    return builder.gep(pointer, [builder.mul(INDEX(row) if isinstance(row, int) else row, step)])


def emit_cases(builder: Any, selector: Any, cases: dict[int, Callable[[], None]]) -> None:
    """Write every case, and a jump to the one that `selector` names."""
    done = builder.append_basic_block()
    switch = builder.switch(selector, done)
    for value, emit in cases.items():
        builder.position_at_end(builder.append_basic_block())
        switch.add_case(INDEX(value), builder.block)
        emit()
        builder.branch(done)
    builder.position_at_end(done)


def operation(result: Any, *operands: Any) -> Callable[[Callable[..., Any]], Any]:
    """Let compiled loops call a function that writes instructions. The types are numba's."""

    def define(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return emit(builder, *values) or context.get_dummy_value()

        return intrinsic(functools.wraps(emit)(lambda *_: (result(*operands), lower)))

    return define


class _VectorType(types.Type):
    """`LANES` floats. `+`, `-`, `*` and `/` work between two of them."""


vector_type, pointer_type = _VectorType("Vector"), types.CPointer(types.float32)
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: a if a == b == vector_type else None)
    lower_builtin(symbol, vector_type, vector_type)(
        lambda _, builder, __, operands: getattr(builder, instruction)(*operands)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

load = operation(vector_type, pointer_type)(emit_load)
store = operation(types.void, pointer_type, vector_type)(emit_store)
spread = operation(vector_type, types.float32)(emit_spread)


@operation(vector_type, *[vector_type] * 4)
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if a < b else otherwise`."""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@operation(vector_type, vector_type)
def root(builder: Any, vector: Any) -> Any:
    return emit_call(builder, f"sqrt.v{LANES}f32", VECTOR, vector)


@operation(types.float32, vector_type)
def total(builder: Any, vector: Any) -> Any:
    name = f"vector.reduce.fadd.v{LANES}f32"
    return emit_call(builder, name, FLOAT, FLOAT(0), vector, fastmath=("reassoc",))


def _at(_: Any, array: Any, index: Any) -> Any:
    """The pointer to `array[index]`, where axes that the tuple leaves out are at 0."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        given = zip(cgutils.unpack_tuple(builder, values[1]), index, strict=True)
        indices = [context.cast(builder, value, kind, types.intp) for value, kind in given]
        indices += [INDEX(0)] * (array.ndim - len(indices))
        held = context.make_array(array)(context, builder, values[0])
        return cgutils.get_item_pointer(context, builder, array, held, indices)

    return types.CPointer(array.dtype)(array, index), lower


def _moved(_: Any, pointer: Any, items: Any) -> Any:
    """The pointer so many items further on."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, types.intp), lower


at: Any = intrinsic(_at)
moved: Any = intrinsic(_moved)
