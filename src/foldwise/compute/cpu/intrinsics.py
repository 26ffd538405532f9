"""Numba intrinsics for operations that Python lacks: raw pointers, prefetches and atomics."""

import platform
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

# Numba's annotation counts the typing context as an argument, which callers do not pass.
intrinsic: Any = extending.intrinsic


@intrinsic
def make_pointer(typing_context: Any, address: Any, scalar_type: Any) -> Any:
    """Cast an integer address to a pointer to the NumPy type `scalar_type`."""
    pointer_type = types.CPointer(scalar_type.dtype)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer_type))

    return pointer_type(types.int64, scalar_type), codegen


@intrinsic
def call_function(typing_context: Any, address: Any, pointers: Any) -> Any:
    """Call the C function at `address` with a tuple of addresses as its pointer arguments."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        opaque = cgutils.voidptr_t
        values = [builder.inttoptr(v, opaque) for v in cgutils.unpack_tuple(builder, args[1])]
        function_type = ir.FunctionType(ir.VoidType(), [opaque] * len(values))
        builder.call(builder.inttoptr(args[0], function_type.as_pointer()), values)

    return types.void(types.int64, types.UniTuple(types.int64, len(pointers))), codegen


@intrinsic
def allocate_frame(typing_context: Any, words: Any) -> Any:
    """Copy a tuple of integers to the stack, and return its address as a frame for a kernel."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, args[0]), ir.IntType(64))

    return types.int64(types.UniTuple(types.int64, len(words))), codegen


# All exceptions masked, round to nearest, and denormals flushed to zero on input and output.
FLUSH_DENORMALS = 0x9FC0


@intrinsic
def swap_float_mode(typing_context: Any, mode: Any) -> Any:
    """Set x86's MXCSR register and return its old value. Elsewhere denormals are not slow."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if platform.machine().lower() not in ("x86_64", "amd64"):
            return args[0]
        old, new = (cgutils.alloca_once_value(builder, args[0]) for _ in range(2))
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        for name, slot in (("llvm.x86.sse.stmxcsr", old), ("llvm.x86.sse.ldmxcsr", new)):
            function = cgutils.get_or_insert_function(builder.module, function_type, name)
            builder.call(function, [builder.bitcast(slot, cgutils.voidptr_t)])
        return builder.load(old)

    return types.int32(types.int32), codegen


@intrinsic
def get_address(typing_context: Any, pointer: Any) -> Any:
    """Cast a pointer to an integer address."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], ir.IntType(64))

    return types.int64(pointer), codegen


@intrinsic
def prefetch_line(typing_context: Any, address: Any) -> Any:
    """Prefetch the cache line at `address`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # read, all levels, data
        function_type = ir.FunctionType(
            ir.VoidType(), [cgutils.voidptr_t, *(f.type for f in flags)]
        )
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch")
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t), *flags])

    return types.void(types.int64), codegen


@intrinsic
def copy_bytes(typing_context: Any, out: Any, source: Any, count: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        out, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, out, source, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), codegen


def _make_int64_pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(64).as_pointer())


@intrinsic
def atomic_load(typing_context: Any, address: Any) -> Any:
    """Load an int64 with acquire ordering."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_make_int64_pointer(builder, args[0]), "acquire", 8)

    return types.int64(types.int64), codegen


@intrinsic
def atomic_increment(typing_context: Any, address: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.atomic_rmw(
            "add", _make_int64_pointer(builder, args[0]), ir.IntType(64)(1), "acq_rel"
        )

    return types.void(types.int64), codegen


@intrinsic
def compare_and_swap(typing_context: Any, address: Any, old: Any, new: Any) -> Any:
    """Atomically replace the int64 `old` with `new`. Return whether that succeeded."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.cmpxchg(_make_int64_pointer(builder, args[0]), args[1], args[2], "seq_cst")
        return builder.extract_value(result, 1)

    return types.boolean(types.int64, types.int64, types.int64), codegen
