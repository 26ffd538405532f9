"""Split a `FusedLoop` into a formula, which selects the kernel, and a frame of its arguments."""

from foldwise.compute.cpu.copies import compile_copy
from foldwise.compute.cpu.kernel import KernelCall, compile_kernel
from foldwise.compute.memory import encode_word
from foldwise.compute.tracing.tape import FusedLoop
from foldwise.compute.tracing.views import View


def compile_fused_loop(loop: FusedLoop) -> KernelCall:
    """`loop_emitter` defines the formula and the frame."""
    if call := compile_copy(loop):
        return call
    # At least one outer loop, so that more shapes share a kernel.
    shape = (1,) * (2 - len(loop.shape)) + loop.shape
    view_indices = {view: index for index, view in enumerate(loop.views)}
    frame, operands = list[int | View](shape), []
    for view in view_indices:
        strides = view.broadcast_to(shape).strides
        frame += [view, *(stride * view.dtype.itemsize for stride in strides)]
        inner_stride = view.strides[-1] if view.shape else 1
        layout = {0: "broadcast", 1: "dense"}.get(inner_stride, "strided")
        operands.append((view.dtype.char, layout))
    ops = []
    for op in loop.ops:
        ops.append((op.function, op.dtype.char, op.inputs, op.view and view_indices[op.view]))
        if op.function == "constant":
            frame.append(encode_word(op.value))
        elif op.function == "take":
            frame.append(int(op.value) * op.dtype.itemsize)
    stores = [(s.op_index, view_indices[s.view], s.reduction, s.take_index) for s in loop.stores]
    formula = len(shape), operands, ops, stores
    return KernelCall("loop", compile_kernel(f'    run_loop(frame, "{formula}")').address, frame)
