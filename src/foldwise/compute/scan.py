"""The validated sizes and strides of one call of `Backend.scan`."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from foldwise.compute.tracing.tape import Tape, TapeOptions
from foldwise.compute.tracing.trace import Step, trace_step
from foldwise.compute.tracing.views import Layout


@dataclass(frozen=True)
class Scan:
    """Arguments are in the order state, feeds, fixed, outputs."""

    step: Step
    replica_count: int
    step_count: int
    layouts: tuple[Layout, ...]  # of one replica at one step
    replica_strides: tuple[int, ...]  # bytes
    step_strides: tuple[int, ...]  # bytes
    state_count: int
    output_count: int
    stepped_arguments: tuple[int, ...]  # indices of the arguments that have a step axis

    @classmethod
    def from_layouts(cls, step: Step, *groups: tuple[Layout, ...]) -> Self:
        """`groups` are the layouts of the state, feeds, fixed arrays and outputs."""
        return cls(step, *_compute_fields(*groups))

    @property
    def cache_key(self) -> Hashable:
        """Equal for scans of one `owner` that have the same tape."""
        method = getattr(self.step, "__func__", None)
        return method, self.layouts, self.state_count, self.output_count, self.stepped_arguments

    @property
    def owner(self) -> object:
        """The instance of a bound method, or else the step. It bounds a program's lifetime."""
        return getattr(self.step, "__self__", self.step)

    def trace_tape(self, options: TapeOptions | None = None) -> Tape:
        return trace_step(self.step, self.layouts, self.state_count, self.output_count, options)


@lru_cache(maxsize=256)
def _compute_fields(*groups: tuple[Layout, ...]) -> tuple[Any, ...]:
    """Return the fields of `Scan` after `step`. Cached, as this takes as long as a small scan."""
    state, feeds, fixed, outputs = groups
    layouts = [*state, *feeds, *fixed, *outputs]
    leading_ranks = [1] * len(state) + [2] * len(feeds) + [1] * len(fixed) + [2] * len(outputs)
    replica_count, step_count = max(layout.shape[0] for layout in layouts), feeds[0].shape[1]
    # Kernels do not check bounds, so a mismatch would be an out-of-bounds access.
    if (
        any(layout.shape[0] != replica_count for layout in (*state, *outputs))
        or any(layout.shape[0] not in (1, replica_count) for layout in layouts)
        or any(layout.shape[1] != step_count for layout in (*feeds, *outputs))
    ):
        shapes = [layout.shape for layout in layouts]
        raise ValueError(f"Scan arguments differ in their replica or step count: shapes {shapes}.")
    pairs = list(zip(layouts, leading_ranks, strict=True))
    return (
        replica_count,
        step_count,
        tuple(Layout(shape[n:], strides[n:], dtype) for (shape, strides, dtype), n in pairs),
        tuple(_get_byte_stride(layout, 0) for layout in layouts),
        tuple(_get_byte_stride(layout, 1) if rank == 2 else 0 for layout, rank in pairs),
        len(state),
        len(outputs),
        tuple(index for index, rank in enumerate(leading_ranks) if rank == 2),
    )


def _get_byte_stride(layout: Layout, axis: int) -> int:
    return layout.strides[axis] * layout.dtype.itemsize if layout.shape[axis] > 1 else 0
