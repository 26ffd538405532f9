"""Convert a tape to few stages. Each fusion saves a launch, a store and a load."""

from dataclasses import replace

from foldwise.compute.cuda.stage import Region, Stage
from foldwise.compute.tracing.tape import OPERATORS, FusedLoop, Matmul, Op, Store, Tape
from foldwise.compute.tracing.views import Shape, View

MAX_REDUCED_ROWS = 32  # of a product whose epilogue reduces them, as one tile must hold them all
_MAX_INLINED_OPS = 8
_CHEAP_FUNCTIONS = {"load", "take", "constant", *OPERATORS}


def fuse_stages(tape: Tape) -> list[Stage]:
    stages: list[Stage] = []
    for instruction in tape:
        if isinstance(instruction, Matmul):
            out = instruction.out
            loop = FusedLoop(out.shape, [Op("product", out.dtype)], [Store(0, out)])
            stages.append(Stage(loop, instruction))
        else:
            _append_loop(stages, _inline_vectors(stages, Stage(instruction)))
    stages = _remove_dead_stores(stages)
    return [stage if stage.matmul else Stage(stage.loop.coalesce_axes()) for stage in stages]


def _inline_vectors(stages: list[Stage], consumer: Stage) -> Stage:
    """Recompute the cheap vectors that `consumer` loads, such as a batch's indices and weights."""
    inlined: dict[int, FusedLoop] = {}
    for position, producer in enumerate(stages):
        if not _is_cheap_vector(producer):
            continue
        for index, op in enumerate(consumer.loop.ops):
            loop = op.function == "load" and op.view and _broadcast_vector(producer.loop, op.view)
            if loop and not any(
                stage.overwrites(producer.reads) for stage in (*stages[position:], consumer)
            ):
                inlined[index] = loop
    result, indices = FusedLoop(consumer.loop.shape), list[int]()
    for index, op in enumerate(consumer.loop.ops):
        if loop := inlined.get(index):
            inner_indices: list[int] = []
            for inner_op in loop.ops:
                inner_indices.append(_append_op(result, inner_op, inner_indices))
            indices.append(inner_indices[loop.stores[0].op_index])
        else:
            indices.append(_append_op(result, op, indices))
    result.stores = [replace(s, op_index=indices[s.op_index]) for s in consumer.loop.stores]
    return Stage(result)


def _is_cheap_vector(stage: Stage) -> bool:
    loop = stage.loop
    return (
        len(_squeeze_shape(loop.shape)) == len(loop.stores) == 1
        and not loop.stores[0].reduction
        and len(loop.ops) <= _MAX_INLINED_OPS
        and all(op.function in _CHEAP_FUNCTIONS for op in loop.ops)
    )


def _broadcast_vector(loop: FusedLoop, result: View) -> FusedLoop | None:
    """Return the equivalent of `loop` that stores `result`, if `result` broadcasts its output."""
    shape = tuple(
        n if stride else 1 for n, stride in zip(result.shape, result.strides, strict=True)
    )
    reshaped = _reshape_loop(loop, shape, result.shape)
    return reshaped if reshaped and reshaped.output_views == [result] else None


def _append_loop(stages: list[Stage], consumer: Stage) -> None:
    """Merge `consumer` with a stage whose result it reads, or else append it."""
    for index, producer in reversed(list(enumerate(stages))):
        if not producer.overwrites(consumer.reads):
            continue
        if (merged := _merge_stages(producer, consumer)) is None:
            continue
        between = stages[index + 1 :]
        if not any(map(consumer.conflicts_with, between)):
            stages[index] = merged
            return
        if not any(map(producer.conflicts_with, between)):
            stages[index:] = [*between, merged]
            return
    stages.append(consumer)


def _merge_stages(producer: Stage, consumer: Stage) -> Stage | None:
    """Return a stage that passes the producer's results in registers, or None if it cannot."""
    if (loop := _align_consumer(producer, consumer)) is None:
        return None
    earlier = producer.loop
    merged = FusedLoop(earlier.shape, earlier.ops.copy(), earlier.stores.copy())
    results = {store.view: store.op_index for store in earlier.stores if not store.reduction}
    indices: list[int] = []
    for op in loop.ops:
        if op.function == "load" and op.view in results:
            indices.append(results[op.view])
        elif op.view and Region.from_op(op).overlaps(producer.writes):
            return None
        else:
            indices.append(_append_op(merged, op, indices))
    if consumer.overwrites(producer.reads):  # another tile may not have read it yet
        return None
    for store in loop.stores:
        index = indices[store.op_index]
        if store.reduction and producer.matmul:
            op = Op(f"{store.reduction}_rows", store.view.dtype, (store.op_index,))
            merged.stores.append(Store(_append_op(merged, op, indices), store.view))
        else:
            merged.stores.append(replace(store, op_index=index))
    return Stage(merged, producer.matmul)


def _align_consumer(producer: Stage, consumer: Stage) -> FusedLoop | None:
    """Return the consumer's loop in the producer's shape, if it can use the producer's tiles."""
    shape = producer.loop.shape
    if loop := _reshape_loop(consumer.loop, shape, shape):
        if not consumer.reduced_axes:
            return loop
        axes = Stage(loop).reduced_axes
        if producer.matmul:
            return loop if axes == (1,) and shape[1] <= MAX_REDUCED_ROWS else None
        return loop if producer.reduced_axes in ((), axes) else None
    if not producer.matmul or consumer.reduced_axes or consumer.overwrites(consumer.reads):
        return None
    return _reshape_loop(consumer.loop, (shape[0], 1, shape[2]), shape)  # of a reduction's result


def _reshape_loop(loop: FusedLoop, shape: Shape, broadcast_shape: Shape) -> FusedLoop | None:
    """Return None unless the loop's shape and `shape` differ only in axes of length 1."""
    if _squeeze_shape(loop.shape) != _squeeze_shape(shape):
        return None
    views = (view.reshape(shape) for view in loop.views)
    return loop.replace_views([view.broadcast_to(broadcast_shape) for view in views if view])


def _squeeze_shape(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def _append_op(loop: FusedLoop, op: Op, indices: list[int]) -> int:
    """Append `op`, whose inputs `indices` maps to ops of `loop`, and return its index."""
    loop.ops.append(replace(op, inputs=tuple(indices[index] for index in op.inputs)))
    return len(loop.ops) - 1


def _remove_dead_stores(stages: list[Stage]) -> list[Stage]:
    """Remove the stores to scratch space that no later stage reads, and stages without stores."""
    live, later_reads = list[Stage](), list[Region]()
    for stage in reversed(stages):
        stores = [
            store
            for store, region in zip(stage.loop.stores, stage.writes, strict=True)
            if not region.buffer.is_scratch or region.overlaps(later_reads)
        ]
        if stores:
            live.append(replace(stage, loop=replace(stage.loop, stores=stores)))
            later_reads += stage.reads
    return live[::-1]
