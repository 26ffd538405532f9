"""Schedule a tape for a team of threads, as phases that are separated by barriers.

A phase has one shard per thread, and a shard is a sequence of instructions. Independent chains of
instructions form one phase, in which no data moves between cores. Any other instruction is split
into parts with disjoint outputs.
"""

from itertools import pairwise, takewhile

from foldwise.compute.tracing.tape import FusedLoop, Instruction, Matmul, Tape
from foldwise.compute.tracing.views import Buffer

Phase = list[Tape]  # by shard

# Costs are in multiply-adds.
_STEP_COST_PER_THREAD = 600_000
_MIN_CHAIN_COST = 150_000
_MIN_SHARD_COST = 20_000  # a smaller shard takes less time than moving its inputs to another core
_ALIGNMENT = 16  # elements in a cache line


def schedule_tape(tape: Tape, max_team_size: int, *, forces_team: bool) -> list[Phase]:
    """With `forces_team`, split each instruction among `max_team_size` threads at any cost."""
    tape = [item.coalesce_axes() if isinstance(item, FusedLoop) else item for item in tape]
    chains = _find_chains(tape) if max_team_size > 1 else []
    if 1 < len(chains) <= max_team_size and min(map(sum_costs, chains)) >= _MIN_CHAIN_COST:
        team_size, phases, tape = len(chains), [chains], tape[sum(map(len, chains)) :]
    else:
        useful_size = max_team_size if forces_team else sum_costs(tape) // _STEP_COST_PER_THREAD
        team_size, phases = min(max_team_size, useful_size), []
    if team_size <= 1:
        return [[[instruction]] for instruction in tape]
    for instruction in tape:
        shard_count = min(team_size, instruction.cost // (1 if forces_team else _MIN_SHARD_COST))
        parts = _split_instruction(instruction, shard_count)
        if phases and len(parts) == 1 and not phases[-1][1]:  # one thread needs no barrier
            phases[-1][0] += parts
        else:
            phases.append([parts[rank : rank + 1] for rank in range(team_size)])
    return phases


def sum_costs(tape: Tape) -> int:
    return sum(instruction.cost for instruction in tape)


def _find_chains(tape: Tape) -> list[Tape]:
    """Group the instructions before the first write to an argument by shared scratch buffers.

    Return no groups if one costs over twice as much as another.
    """
    prefix = list(takewhile(lambda item: all(v.buffer.is_scratch for v in item.output_views), tape))
    groups: list[tuple[set[Buffer], list[int]]] = []
    for index, instruction in enumerate(prefix):
        views = instruction.input_views + instruction.output_views
        buffers, indices = {view.buffer for view in views if view.buffer.is_scratch}, [index]
        for group in [group for group in groups if group[0] & buffers]:
            groups.remove(group)
            buffers, indices = buffers | group[0], indices + group[1]
        groups.append((buffers, indices))
    chains = [[prefix[index] for index in sorted(indices)] for _, indices in groups]
    costs = list(map(sum_costs, chains))
    return chains if chains and max(costs) <= 2 * min(costs) else []


def _split_instruction(instruction: Instruction, shard_count: int) -> Tape:
    """Return up to `shard_count` parts along an axis that is not reduced, usually the outermost."""
    if isinstance(instruction, FusedLoop):
        for axis, length in enumerate(instruction.shape):
            if all(view.strides[axis] for view in instruction.output_views):
                return [instruction.slice_axis(axis, b) for b in _split_range(length, shard_count)]
        return [instruction]
    left, right, out = instruction.left, instruction.right, instruction.out
    # Every row shard reads all of `right`, and transposes it if it is column-major.
    (batch_count, m, n), is_column_major = out.shape, right.strides[2] != 1
    splits_columns = n >= 4 * _ALIGNMENT * shard_count and (is_column_major or m < _ALIGNMENT)
    axis = 0 if batch_count > 1 else 2 if splits_columns else 1
    return [
        Matmul(
            left if axis == 2 else left.slice_axis(axis, bounds),
            right if axis == 1 else right.slice_axis(axis, bounds),
            out.slice_axis(axis, bounds),
        )
        for bounds in _split_range(out.shape[axis], shard_count)
    ]


def _split_range(length: int, shard_count: int) -> list[slice]:
    shard_count = max(1, min(shard_count, length))
    alignment = _ALIGNMENT if length >= 4 * _ALIGNMENT * shard_count else 1
    starts = [round(length * i / shard_count / alignment) * alignment for i in range(shard_count)]
    return [slice(*bounds) for bounds in pairwise([*starts, length])]
