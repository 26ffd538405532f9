"""Two ways to arrange the stages of a tape as kernels. Neither needs a GPU.

`PersistentPlan`, for small steps, runs every stage of every step in one kernel, with one thread
block per replica. `GraphPlan`, for large steps, spreads each stage over the whole GPU.
"""

from collections.abc import Sequence
from math import prod
from typing import ClassVar, Literal, NamedTuple

from foldwise.compute.cuda.codegen import format_loop, generate_tile_code, indent_lines
from foldwise.compute.cuda.frame import VECTOR_BYTES, Frame
from foldwise.compute.cuda.fusion import fuse_stages
from foldwise.compute.cuda.kernels import define_function
from foldwise.compute.cuda.stage import Stage, group_independent_stages, list_barriers
from foldwise.compute.cuda.tiling import (
    GRAPH_TILES,
    PERSISTENT_TILES,
    Tile,
    count_blocks,
    count_tiles,
    select_tile,
)
from foldwise.compute.memory import MemoryPlan
from foldwise.compute.scan import Scan
from foldwise.compute.tracing.views import View

ProgramKind = Literal["persistent", "graph"]

# Estimated microseconds. They affect speed, and results only by rounding.
_LAUNCH_TIME, _PERSISTENT_BLOCK_TIME = 1.5, 0.5
# A longer tape, such as one with embeddings, varies with the table, and takes seconds to compile.
_MAX_PERSISTENT_STAGES = 16
_MIN_PERSISTENT_STEPS = 8  # with fewer, the host's work between scans takes longer than launches


class Kernel(NamedTuple):
    """Its first parameter is a pointer to the plan's words, and the others are int32."""

    name: str  # for `get_function`
    warp_count: int

    @property
    def options(self) -> dict[str, int]:
        """For Triton's compiler. Its overflow checks are dead code, which takes time to compile."""
        return {"num_warps": self.warp_count, "enable_fp_fusion": True, "sanitize_overflow": False}


class Plan:
    """Kernels load every address from `words`, so they serve all arrays of these layouts.

    Word 0 is a step index. The argument frame of each stage follows.
    """

    kind: ClassVar[ProgramKind]
    kernels: list[Kernel]

    def __init__(self, is_aligned: Sequence[bool]) -> None:
        """`is_aligned` states, for each argument, whether it is 16-byte aligned at every step."""
        self.memory, self._is_argument_aligned = MemoryPlan(len(is_aligned)), is_aligned
        self.words = [0]
        self.relocations: list[tuple[int, int]] = []  # (word index, base index)

    def _append_frame(self, frame: Frame) -> int:
        """Return the index of its first word."""
        start = len(self.words)
        self.words += frame.words
        for index, view in frame.views.items():
            base, self.words[start + index] = self.memory.locate_view(view)
            self.relocations.append((start + index, base))
        return start

    def _is_aligned(self, view: View) -> bool:
        base, offset = self.memory.locate_view(view)
        is_argument = base < self.memory.argument_count
        return offset % VECTOR_BYTES == 0 and (not is_argument or self._is_argument_aligned[base])


class PersistentPlan(Plan):
    kind = "persistent"

    def __init__(self, stages: list[Stage], is_aligned: Sequence[bool]) -> None:
        super().__init__(is_aligned)
        calls = []
        for stage, has_barrier in zip(stages, list_barriers(stages), strict=True):
            frame, tile = Frame(), select_tile(stage, PERSISTENT_TILES)
            tile_count = frame.add_integer(count_tiles(stage, tile))
            body = generate_tile_code(stage, tile, frame, self._is_aligned)
            lines = [*frame.statements, *["tl.debug_barrier()"] * has_barrier]
            lines += format_loop("tile", tile_count, body)
            name = define_function("frame, replica, step", lines)
            calls.append(f"{name}(words + {self._append_frame(frame)}, replica, step)")
        # `while`, as Triton may pipeline the loads of a `for`, and steps depend on each other.
        lines = ["replica = tl.program_id(0)", "step = 0 * step_count", "while step < step_count:"]
        name = define_function("words, step_count", lines + indent_lines([*calls, "step += 1"]))
        self.kernels = [Kernel(name, PERSISTENT_TILES.product.warp_count)]


class Launch(NamedTuple):
    """Runs a kernel on `frame_count` adjacent frames, one per index on the grid's second axis."""

    kernel: Kernel
    frame_offset: int
    frame_count: int
    tile_count: int  # per replica, of the largest stage


class GraphPlan(Plan):
    """Independent stages with the same kernel, such as those of each embedding, share a launch."""

    kind = "graph"

    def __init__(
        self, stages: list[Stage], is_aligned: Sequence[bool], min_tile_count: int
    ) -> None:
        """`min_tile_count` tiles per replica fill the GPU."""
        super().__init__(is_aligned)
        tiles = {stage: select_tile(stage, GRAPH_TILES, min_tile_count) for stage in stages}
        frames = {stage: Frame() for stage in stages}
        kernels = {s: self._define_kernel(s, tiles[s], frames[s]) for s in stages}
        self.launches: list[Launch] = []
        for group in group_independent_stages(kernels):
            offsets = [self._append_frame(frames[stage]) for stage in group]
            tile_count = max(count_tiles(stage, tiles[stage]) for stage in group)
            self.launches.append(Launch(kernels[group[0]], offsets[0], len(group), tile_count))
        self.kernels = list(dict.fromkeys(kernels.values()))

    def _define_kernel(self, stage: Stage, tile: Tile, frame: Frame) -> Kernel:
        tile_count = count_tiles(stage, tile)
        indices = frame.format_divmod("tl.program_id(0)", tile_count, "replica", "tile")
        frame.statements += indices
        body = generate_tile_code(stage, tile, frame, self._is_aligned)
        lines = [
            f"frame = words + frame_offset + tl.program_id(1) * {len(frame.words)}",
            "step = tl.load(words) + step_offset",
            *frame.statements,
            "if replica < replica_count:",
            *indent_lines(body),
        ]
        name = define_function("words, frame_offset, step_offset, replica_count", lines)
        return Kernel(name, tile.warp_count)


def create_plan(
    scan: Scan, is_aligned: Sequence[bool], sm_count: int, kind: ProgramKind | None = None
) -> Plan:
    """`sm_count` counts multiprocessors. The default `kind` has the lower estimated time."""
    stages = fuse_stages(scan.trace_tape())
    if (kind or _select_kind(stages, scan, sm_count)) == "persistent":
        return PersistentPlan(stages, is_aligned)
    return GraphPlan(stages, is_aligned, sm_count // scan.replica_count)


def _select_kind(stages: list[Stage], scan: Scan, sm_count: int) -> ProgramKind:
    if len(stages) > _MAX_PERSISTENT_STAGES or scan.step_count < _MIN_PERSISTENT_STEPS:
        return "graph"
    block_count = -(-scan.replica_count // sm_count) * sum(map(_count_iterations, stages))
    is_faster = block_count * _PERSISTENT_BLOCK_TIME < len(stages) * _LAUNCH_TIME
    return "persistent" if is_faster else "graph"


def _count_iterations(stage: Stage) -> int:
    """Return the number of blocks that a persistent kernel computes one after another."""
    tile = select_tile(stage, PERSISTENT_TILES)
    block_count = prod(count_blocks(stage, tile))
    if stage.matmul:
        left = stage.matmul.left
        block_count *= -(-left.shape[2] * left.dtype.itemsize // tile.depth_bytes)
    return block_count
