"""A SIMD vector of eight float64, for `compile_loop` functions whose inner loop is too short.

Arrays must be two-dimensional and C-contiguous. Bounds are not checked.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from foldwise.compute.cpu.intrinsics import intrinsic

LANE_COUNT = 8


class _LanesType(types.Type):
    pass


_NUMBA_TYPE, _LLVM_TYPE = _LanesType("lanes"), ir.VectorType(ir.DoubleType(), LANE_COUNT)
extending.register_model(_LanesType)(partial(extending.models.PrimitiveModel, be_type=_LLVM_TYPE))


@intrinsic
def make_zeros(typing_context: Any) -> Any:
    return _NUMBA_TYPE(), lambda *_: _LLVM_TYPE(None)


@intrinsic
def load_row(typing_context: Any, array: Any, row: Any) -> Any:
    """Load array[row], where `array` has `LANE_COUNT` columns."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_row_pointer(context, builder, array, *args), align=8)

    return _NUMBA_TYPE(array, types.intp), codegen


@intrinsic
def store_row(typing_context: Any, array: Any, row: Any, lanes: Any) -> Any:
    """Store `lanes` in array[row]."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _get_row_pointer(context, builder, array, *args[:2]), align=8)

    return types.void(array, types.intp, _NUMBA_TYPE), codegen


@intrinsic
def load_column(typing_context: Any, array: Any, column: Any) -> Any:
    """Load array[:LANES, column]. If there are fewer rows, the last is repeated."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _LLVM_TYPE(ir.Undefined)
        for lane, pointer in _get_column_pointers(context, builder, array, *args):
            lanes = builder.insert_element(lanes, builder.load(pointer), lane)
        return lanes

    return _NUMBA_TYPE(array, types.intp), codegen


@intrinsic
def store_column(typing_context: Any, array: Any, column: Any, lanes: Any) -> Any:
    """Store `lanes` in array[:LANES, column]."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # In reverse, so that the last valid row overwrites the lanes that alias it.
        for lane, pointer in _get_column_pointers(context, builder, array, *args[:2])[::-1]:
            builder.store(builder.extract_element(args[2], lane), pointer)

    return types.void(array, types.intp, _NUMBA_TYPE), codegen


@intrinsic
def add_scaled(typing_context: Any, total: Any, multiplier: Any, vector: Any) -> Any:
    """Return total + multiplier·vector, where `multiplier` is a scalar."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_LLVM_TYPE(ir.Undefined), args[1], cgutils.int32_t(0))
        splat = builder.shuffle_vector(
            first, first, ir.VectorType(cgutils.int32_t, LANE_COUNT)(None)
        )
        scaled = builder.fmul(splat, args[2], flags=["contract"])
        return builder.fadd(args[0], scaled, flags=["contract"])

    return _NUMBA_TYPE(_NUMBA_TYPE, types.float64, _NUMBA_TYPE), codegen


def _get_row_pointer(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _LLVM_TYPE.as_pointer()), [row])


def _get_column_pointers(
    context: Any, builder: Any, array_type: Any, array: Any, column: Any
) -> list[Any]:
    """Return (lane index, element pointer) for each lane."""
    array = context.make_array(array_type)(context, builder, array)
    row_count, column_count = cgutils.unpack_tuple(builder, array.shape)
    row_start, pointers = column.type(0), []
    for lane in range(LANE_COUNT):
        pointer = builder.gep(array.data, [builder.add(row_start, column)])
        pointers.append((cgutils.int32_t(lane), pointer))
        has_next = builder.icmp_signed(">", row_count, row_count.type(lane + 1))
        row_start = builder.select(has_next, builder.add(row_start, column_count), row_start)
    return pointers
