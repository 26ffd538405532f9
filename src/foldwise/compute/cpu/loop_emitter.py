"""Emit the LLVM IR of a `FusedLoop`. `y = maximum(z + bias, 0)` becomes, in outline:

for row in range(row_count):
    for i in whole groups of vectors:
        y[row, i] = maximum(z[row, i] + bias[row], 0)
    for i in the remaining vectors:
        the same, with a mask

A formula is (rank, operands, ops, stores), with the fields of `tape`'s classes and indices in place
of views. Its frame holds the shape, each operand's address and strides in bytes, and then the
`value` of each op that has one.
"""

from ast import literal_eval
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from foldwise.compute.cpu.elementary import IMPLEMENTATIONS
from foldwise.compute.cpu.intrinsics import intrinsic
from foldwise.compute.cpu.operands import Lanes, Operand
from foldwise.compute.cpu.values import Value, get_scalar_type
from foldwise.compute.cpu.vectors import VECTOR_BYTES, VectorBuilder, emit_range

_GROUP_SIZE = 2  # vectors per iteration, whose independent instructions hide each other's latency


@intrinsic(prefer_literal=True)
def run_loop(typing_context: Any, frame: Any, formula: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _LoopEmitter(builder, args[0], *literal_eval(formula.literal_value)).emit_loops()

    return types.void(frame, formula), codegen


class _Op(NamedTuple):
    function: str
    dtype: str
    inputs: tuple[int, ...]
    operand: int  # of a `load` or a `take`


class _Store(NamedTuple):
    op_index: int
    operand: int
    reduction: str
    take_index: int | None


def _get_identity(reduction: str, dtype: np.dtype[Any]) -> float:
    if reduction == "add" or dtype.kind == "b":
        return 0
    return -np.inf if dtype.kind == "f" else np.iinfo(dtype).min


class _LoopEmitter:
    def __init__(
        self, builder: Any, frame: Any, rank: int, operands: Any, ops: Any, stores: Any
    ) -> None:
        self.builder = builder
        self.ops, self.stores = list(map(_Op._make, ops)), list(map(_Store._make, stores))
        words = (builder.load(cgutils.gep(builder, frame, index)) for index in count())
        self.shape, self.operands = [next(words) for _ in range(rank)], []
        for char, layout in operands:
            dtype, address, strides = np.dtype(char), next(words), [next(words) for _ in self.shape]
            if layout != "strided":
                strides[-1] = address.type(dtype.itemsize * (layout == "dense"))
            self.operands.append(Operand(dtype, layout, address, strides))
        self.op_words = [
            next(words) if op.function in ("constant", "take") else None for op in self.ops
        ]
        sizes = [np.dtype(op.dtype).itemsize for op in self.ops if op.dtype in "fd"]
        has_scatter = any(store.take_index is not None for store in self.stores)
        self.lane_count = 1 if has_scatter else VECTOR_BYTES // max(sizes, default=4)
        # A loop that accesses single lanes is bound by those accesses.
        has_lane_access = any(op.function == "take" for op in self.ops)
        has_lane_access |= any(operand.layout == "strided" for operand in self.operands)
        self.group_size = 1 if has_lane_access else _GROUP_SIZE

    def emit_loops(self) -> None:
        builder, zero = self.builder, self.shape[0].type(0)
        with ExitStack() as loops:
            self.indices = [
                loops.enter_context(emit_range(builder, zero, n)) for n in self.shape[:-1]
            ]
            self.rows = list(map(self._select_row, self.operands))
            self._emit_row()

    def _select_row(self, operand: Operand) -> Operand:
        offsets = map(self.builder.mul, self.indices, operand.strides)
        return replace(operand, address=reduce(self.builder.add, offsets, operand.address))

    def _emit_row(self) -> None:
        builder, length, zero = self.builder, self.shape[-1], self.shape[-1].type(0)
        group_lanes = self.lane_count * self.group_size
        groups_end = builder.and_(length, length.type(-group_lanes))
        self.totals: dict[int, Value] = {}  # by store; each `vector` is a stack slot
        self._emit_inner_loop(zero, groups_end, group_lanes, is_masked=False)
        self._emit_inner_loop(groups_end, length, self.lane_count, is_masked=True)
        for index, slot in self.totals.items():
            _, operand, reduction, _ = self.stores[index]
            total = _fold_lanes(slot.wrap_vector(builder.load(slot.vector)), reduction, 1)
            self._accumulate_in_memory(Lanes(builder, 1, zero), total, operand, reduction)

    def _emit_inner_loop(self, start: Any, stop: Any, lane_count: int, *, is_masked: bool) -> None:
        builder, lanes = self.builder, Lanes(self.builder, lane_count, start)
        # LLVM cannot hoist these loads itself, as a store might alias them.
        invariants = {
            index: lanes.load_value(self.rows[operand])
            for index, (function, _, _, operand) in enumerate(self.ops)
            if function == "load" and self.rows[operand].layout == "broadcast"
        }
        for index, (_, operand, reduction, _) in enumerate(self.stores):
            if reduction and self.rows[operand].layout == "broadcast":
                self._allocate_total(index, self.rows[operand].dtype, reduction, lane_count)
        with emit_range(builder, start, stop, lane_count) as i:
            lanes = Lanes(builder, lane_count, i, builder.sub(stop, i) if is_masked else None)
            values = list[Value]()
            for index in range(len(self.ops)):
                values.append(invariants.get(index) or self._emit_op(lanes, index, values))
            for index in range(len(self.stores)):
                self._emit_store(lanes, index, values)

    def _allocate_total(self, index: int, dtype: Any, reduction: str, lane_count: int) -> None:
        """Start from the identity, or from the total of the previous inner loop."""
        builder = self.builder
        if slot := self.totals.get(index):
            total = _fold_lanes(slot.wrap_vector(builder.load(slot.vector)), reduction, lane_count)
            vector = total.vector
        else:
            vector_type = ir.VectorType(get_scalar_type(dtype), lane_count)
            vector = vector_type(_get_identity(reduction, dtype))
        self.totals[index] = Value(builder, cgutils.alloca_once_value(builder, vector), dtype)

    def _emit_op(self, lanes: Lanes, index: int, values: list[Value]) -> Value:
        builder, (function, char, inputs, operand) = self.builder, self.ops[index]
        if function == "load":
            return lanes.load_value(self.rows[operand])
        if function == "constant":
            simd, word = lanes.create_builder(np.dtype(np.int64)), self.op_words[index]
            bits = Value(builder, simd.broadcast_scalar(word), np.dtype(np.int64))
            return bits.view(np.float64).astype(char)
        if function == "cast":
            return values[inputs[0]].astype(char)
        if function != "take":
            return IMPLEMENTATIONS[function](*(values[i] for i in inputs))
        row, offsets = self.rows[operand], self._compute_take_offsets(lanes, index, values)
        if self.rows[self.ops[inputs[0]].operand].layout == "broadcast":  # one index for all lanes
            return lanes.load_value(replace(row, address=builder.add(row.address, offsets[0])))
        return lanes.load_value(row, offsets)

    def _compute_take_offsets(self, lanes: Lanes, index: int, values: list[Value]) -> list[Any]:
        """Return the offset in bytes that op `index` selects in each lane."""
        builder, indices = self.builder, values[self.ops[index].inputs[0]].astype(np.int64).vector
        return [
            builder.mul(builder.extract_element(indices, cgutils.int32_t(i)), self.op_words[index])
            for i in range(lanes.count)
        ]

    def _emit_store(self, lanes: Lanes, index: int, values: list[Value]) -> None:
        op_index, operand, reduction, take_index = self.stores[index]
        value, row = values[op_index], self.rows[operand]
        if take_index is not None:
            (offset,) = self._compute_take_offsets(lanes, take_index, values)
            row = replace(row, address=self.builder.add(row.address, offset))
        if slot := self.totals.get(index):
            value = lanes.select_valid(value, _get_identity(reduction, value.dtype))
            total = value.wrap_vector(self.builder.load(slot.vector))
            self.builder.store(IMPLEMENTATIONS[reduction](value, total).vector, slot.vector)
        elif reduction:
            self._accumulate_in_memory(lanes, value, operand, reduction)
        else:
            lanes.store_value(value.astype(row.dtype), row)

    def _accumulate_in_memory(
        self, lanes: Lanes, value: Value, operand: int, reduction: str
    ) -> None:
        """The first row that reaches an element ignores its old contents."""
        builder, row, is_first = self.builder, self.rows[operand], cgutils.true_bit
        for index, stride in zip(self.indices, row.strides, strict=False):
            is_new = builder.or_(
                cgutils.is_null(builder, index), cgutils.is_not_null(builder, stride)
            )
            is_first = builder.and_(is_first, is_new)

        def add_to(total: Value) -> Value:
            total = IMPLEMENTATIONS[reduction](value, total)
            return value.wrap_vector(builder.select(is_first, value.vector, total.vector))

        if lanes.valid_count is None or len(self.shape) > 2:
            lanes.store_value(add_to(lanes.load_value(row)), row)
            return
        # A load stalls after a masked store, so these totals stay on the stack until the last row.
        slots = cgutils.alloca_once(builder, value.vector.type, self.group_size)
        vector_index = builder.udiv(lanes.start, lanes.start.type(lanes.count))
        slot = builder.gep(slots, [builder.urem(vector_index, vector_index.type(self.group_size))])
        total = add_to(value.wrap_vector(builder.load(slot)))
        builder.store(total.vector, slot)
        next_row = builder.add(self.indices[0], self.shape[0].type(1))
        with builder.if_then(builder.icmp_signed("==", next_row, self.shape[0])):
            lanes.store_value(total, row)


def _fold_lanes(value: Value, reduction: str, lane_count: int) -> Value:
    """Combine the halves of `value` until it has `lane_count` lanes."""
    while (half := value.vector.type.count // 2) >= lane_count:
        simd = VectorBuilder(value.builder, value.vector.type.element, half)
        halves = (
            value.wrap_vector(simd.shuffle_vectors(value.vector, value.vector, range(i, i + half)))
            for i in (0, half)
        )
        value = IMPLEMENTATIONS[reduction](*halves)
    return value
