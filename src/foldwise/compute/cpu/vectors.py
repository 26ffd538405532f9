"""LLVM IR for SIMD vectors that are as wide as the registers of Numba's target CPU."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from foldwise.compute.cpu.values import call_intrinsic

_INT32 = ir.IntType(32)
_CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")

HAS_MASKED_LOADS = "+avx2" in _CPU_FEATURES
VECTOR_BYTES, REGISTER_COUNT = (64, 32) if "+avx512f" in _CPU_FEATURES else (32, 16)


@contextmanager
def emit_range(builder: Any, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
    """Emit a loop, and yield its index. Unrolling it would only lengthen the compilation."""
    with cgutils.for_range_slice(builder, start, stop, start.type(step)) as (index, _):
        yield index
        last_block = builder.block
    module = builder.module
    # LLVM identifies a loop by a node that refers to itself.
    loop_id = ir.MDValue(module, [], str(len(module.metadata)))
    loop_id.operands = loop_id, module.add_metadata(["llvm.loop.unroll.disable"])
    last_block.terminator.set_metadata("llvm.loop", loop_id)


class VectorBuilder:
    """Emits instructions on vectors of `lane_count` elements, by default one register."""

    def __init__(self, builder: Any, element_type: Any, lane_count: int | None = None) -> None:
        self.builder, self._element_type = builder, element_type
        self.itemsize = int(element_type.intrinsic_name[1:]) // 8
        self.lane_count = lane_count or VECTOR_BYTES // self.itemsize
        self._vector_type = ir.VectorType(element_type, self.lane_count)

    def with_lane_count(self, lane_count: int) -> "VectorBuilder":
        return VectorBuilder(self.builder, self._element_type, lane_count)

    def add_offset(self, base: Any, count: Any, stride: Any) -> Any:
        """Return base + count·stride."""
        count, stride = (base.type(n) if isinstance(n, int) else n for n in (count, stride))
        return self.builder.add(base, self.builder.mul(count, stride))

    def is_at_most(self, count: Any, limit: int) -> Any:
        return self.builder.icmp_signed("<=", count, count.type(limit))

    def compute_row_addresses(
        self, base: Any, stride: Any, row_count: int, valid_count: Any
    ) -> list[Any]:
        """Return `row_count` addresses. Rows from `valid_count` on alias the last valid row."""
        addresses = [base]
        for row in range(1, row_count):
            step = self.builder.select(self.is_at_most(valid_count, row), stride.type(0), stride)
            addresses.append(self.builder.add(addresses[-1], step))
        return addresses

    def shuffle_vectors(self, a: Any, b: Any, indices: Iterable[int]) -> Any:
        mask = list(indices)
        return self.builder.shuffle_vector(a, b, ir.VectorType(_INT32, len(mask))(mask))

    def concatenate_vectors(self, vectors: list[Any]) -> Any:
        """The number of `vectors` is a power of two."""
        if not (half := len(vectors) // 2):
            return vectors[0]
        a, b = map(self.concatenate_vectors, (vectors[:half], vectors[half:]))
        return self.shuffle_vectors(a, b, range(2 * a.type.count))

    def broadcast_scalar(self, value: Any) -> Any:
        undefined = ir.VectorType(value.type, self.lane_count)(ir.Undefined)
        first = self.builder.insert_element(undefined, value, _INT32(0))
        return self.shuffle_vectors(first, undefined, [0] * self.lane_count)

    def make_mask(self, count: Any) -> Any:
        """Return a mask that is true in the first `count` lanes."""
        counts = self.broadcast_scalar(self.builder.trunc(count, _INT32))
        return self.builder.icmp_signed("<", counts.type(list(range(self.lane_count))), counts)

    def load_broadcast(self, address: Any) -> Any:
        pointer = self._make_pointer(address, self._element_type)
        return self.broadcast_scalar(self.builder.load(pointer))

    def load_vector(self, address: Any, mask: Any = None) -> Any:
        """Lanes outside `mask` are zero, and their memory is not accessed."""
        vector_type = self._vector_type
        pointer = self._make_pointer(address, vector_type)
        if mask is None:
            return self.builder.load(pointer, align=1)
        arguments = pointer, _INT32(1), mask, vector_type(None)
        return call_intrinsic(self.builder, "masked.load", vector_type, *arguments)

    def store_vector(self, vector: Any, address: Any, mask: Any = None) -> None:
        pointer = self._make_pointer(address, self._vector_type)
        if mask is None:
            self.builder.store(vector, pointer, align=1)
        else:
            call_intrinsic(
                self.builder, "masked.store", ir.VoidType(), vector, pointer, _INT32(1), mask
            )

    def gather_lanes(self, addresses: list[Any]) -> Any:
        vector = self._vector_type(ir.Undefined)
        for lane, address in enumerate(addresses):
            element = self.builder.load(self._make_pointer(address, self._element_type))
            vector = self.builder.insert_element(vector, element, _INT32(lane))
        return vector

    def scatter_lanes(self, vector: Any, addresses: list[Any]) -> None:
        """Among lanes of one address, the first is stored."""
        for lane, address in reversed(list(enumerate(addresses))):
            element = self.builder.extract_element(vector, _INT32(lane))
            self.builder.store(element, self._make_pointer(address, self._element_type))

    def allocate_accumulator(self) -> Any:
        return cgutils.alloca_once_value(self.builder, self._vector_type(None))

    def add_product(self, accumulator: Any, a: Any, b: Any) -> None:
        """accumulator += a·b."""
        addend = self.builder.load(accumulator)
        total = call_intrinsic(self.builder, "fmuladd", self._vector_type, a, b, addend)
        self.builder.store(total, accumulator)

    def _make_pointer(self, address: Any, pointee_type: Any) -> Any:
        return self.builder.inttoptr(address, pointee_type.as_pointer())
