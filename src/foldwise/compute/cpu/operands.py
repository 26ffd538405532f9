"""Loads and stores of consecutive elements of a loop's operands, for any stride and dtype."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from foldwise.compute.cpu.values import Value, get_scalar_type, where
from foldwise.compute.cpu.vectors import VectorBuilder


@dataclass(frozen=True)
class Operand:
    dtype: np.dtype[Any]
    layout: str  # along the innermost axis: "broadcast", "dense" or "strided"
    address: Any
    strides: list[Any]


@dataclass(frozen=True)
class Lanes:
    """The `count` indices from `start` on the innermost axis. If set, only `valid_count` exist."""

    builder: Any
    count: int
    start: Any
    valid_count: Any = None

    def create_builder(self, dtype: np.dtype[Any]) -> VectorBuilder:
        """Booleans are stored as bytes."""
        element_type = ir.IntType(8) if dtype.kind == "b" else get_scalar_type(dtype)
        return VectorBuilder(self.builder, element_type, self.count)

    def load_value(self, operand: Operand, offsets: list[Any] | None = None) -> Value:
        """`offsets` are added to the address of each lane."""
        simd = self.create_builder(operand.dtype)
        if operand.layout == "broadcast" and not offsets:
            vector = simd.load_broadcast(operand.address)
        elif self._is_vector_access(operand) and not offsets:
            vector = simd.load_vector(self._get_address(simd, operand), self._get_mask(simd))
        else:
            addresses = self._get_lane_addresses(simd, operand)
            if offsets:
                addresses = list(map(self.builder.add, addresses, offsets))
            vector = simd.gather_lanes(addresses)
        return Value(self.builder, vector, _get_storage_dtype(operand)).astype(operand.dtype)

    def store_value(self, value: Value, operand: Operand) -> None:
        simd, vector = self.create_builder(operand.dtype), value.astype(_get_storage_dtype(operand))
        if self._is_vector_access(operand):
            simd.store_vector(vector.vector, self._get_address(simd, operand), self._get_mask(simd))
        else:
            simd.scatter_lanes(vector.vector, self._get_lane_addresses(simd, operand))

    def select_valid(self, value: Value, fill_value: Any) -> Value:
        mask = self._get_mask(self.create_builder(value.dtype))
        return value if mask is None else where(value.wrap_vector(mask, bool), value, fill_value)

    def _is_vector_access(self, operand: Operand) -> bool:
        """AVX2 has no masked access to narrow elements."""
        is_maskable = self.valid_count is None or operand.dtype.itemsize >= 4
        return operand.layout == "dense" and is_maskable

    def _get_mask(self, simd: VectorBuilder) -> Any:
        return None if self.valid_count is None else simd.make_mask(self.valid_count)

    def _get_address(self, simd: VectorBuilder, operand: Operand) -> Any:
        return simd.add_offset(operand.address, self.start, operand.strides[-1])

    def _get_lane_addresses(self, simd: VectorBuilder, operand: Operand) -> list[Any]:
        valid_count = self.start.type(self.count) if self.valid_count is None else self.valid_count
        address = self._get_address(simd, operand)
        return simd.compute_row_addresses(address, operand.strides[-1], self.count, valid_count)


def _get_storage_dtype(operand: Operand) -> np.dtype[Any]:
    return np.dtype(np.uint8) if operand.dtype.kind == "b" else operand.dtype
