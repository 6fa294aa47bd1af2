"""Vector operations for Numba kernels, which its compiler does not find by itself.

They are written in LLVM's portable vector types, so each processor gets its own widest instructions.
None of them checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types

LANES = 64
"""Pixels that one 64-bit mask covers."""
ROW = 8
"""Floats that `add_row` adds."""

# A vector may start at any float, so it is aligned only as a float is.
_ALIGNMENT = 4
# Kernels call an intrinsic without its first parameter, which a type checker cannot know.
intrinsic: Any = extending.intrinsic


def _vector_at(context: Any, builder: Any, array_type: Any, place: Any, length: int) -> Any:
    """A pointer to `length` values of an array. The place is the array and the index of the first value."""
    array, start = place
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(array_type.dtype), length)
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


def _repeated(builder: Any, value: Any) -> Any:
    """A vector with the same value in every lane."""
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


@intrinsic
def above(_: Any, values: Any, start: Any, threshold: Any) -> Any:
    """A mask whose bit i is set where values[start + i] > threshold."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.load(_vector_at(context, builder, values, arguments[:2], LANES), align=_ALIGNMENT)
        is_above = builder.fcmp_ordered(">", lanes, _repeated(builder, arguments[2]))
        return builder.bitcast(is_above, ir.IntType(LANES))

    return types.uint64(values, types.uint64, values.dtype), emit


@intrinsic
def fill_where(_: Any, values: Any, start: Any, mask: Any, value: Any) -> Any:
    """Set values[start + i] to `value` where bit i of the mask is set."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _vector_at(context, builder, values, arguments[:2], LANES)
        chosen = builder.bitcast(arguments[2], ir.VectorType(ir.IntType(1), LANES))
        lanes = builder.select(chosen, _repeated(builder, arguments[3]), builder.load(target, align=_ALIGNMENT))
        builder.store(lanes, target, align=_ALIGNMENT)

    return types.void(values, types.uint64, types.uint64, values.dtype), emit


@intrinsic
def add_row(_: Any, totals: Any, into: Any, rows: Any, start: Any) -> Any:
    """totals[into : into + ROW] += rows[start : start + ROW]"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _vector_at(context, builder, totals, arguments[:2], ROW)
        row = builder.load(_vector_at(context, builder, rows, arguments[2:], ROW), align=_ALIGNMENT)
        builder.store(builder.fadd(builder.load(target, align=_ALIGNMENT), row), target, align=_ALIGNMENT)

    return types.void(totals, types.uint64, rows, types.uint64), emit
