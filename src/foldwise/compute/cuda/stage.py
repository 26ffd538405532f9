"""A stage is the work of one kernel: a loop over tiles, which may start with a matrix product."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import inf
from typing import NamedTuple

from foldwise.compute.tracing.tape import FusedLoop, Matmul, Op
from foldwise.compute.tracing.views import Buffer, View


class Region(NamedTuple):
    """The elements of a buffer from index `first` to index `last`."""

    buffer: Buffer
    first: float = -inf
    last: float = inf

    @classmethod
    def from_view(cls, view: View) -> "Region":
        spans = [(n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True)]
        first = view.offset + sum(span for span in spans if span < 0)
        return cls(view.buffer, first, first + sum(map(abs, spans)))

    @classmethod
    def from_op(cls, op: Op) -> "Region":
        assert op.view
        return cls(op.view.buffer) if op.function == "take" else cls.from_view(op.view)

    def overlaps(self, regions: Iterable["Region"]) -> bool:
        buffer, first, last = self
        return any(r.buffer is buffer and r.first <= last and first <= r.last for r in regions)


@dataclass(frozen=True, eq=False)
class Stage:
    """With a `matmul`, `loop` is its epilogue, and has three more kinds of op.

    "product" is the result of `matmul`. "add_rows" and "maximum_rows" reduce axis 1 within a tile.
    """

    loop: FusedLoop
    matmul: Matmul | None = None

    @cached_property
    def reads(self) -> list[Region]:
        operands = self.matmul.input_views if self.matmul else []
        loads = (Region.from_op(op) for op in self.loop.ops if op.view)
        return [*map(Region.from_view, operands), *loads]

    @cached_property
    def writes(self) -> list[Region]:
        return [Region.from_view(view) for view in self.loop.output_views]

    @property
    def reduced_axes(self) -> tuple[int, ...]:
        """The axes that the loop's stores reduce, which are the same for all that reduce."""
        for store in self.loop.stores:
            if store.reduction:
                axes = enumerate(zip(store.view.shape, store.view.strides, strict=True))
                return tuple(axis for axis, (n, stride) in axes if n > 1 and not stride)
        return ()

    def overwrites(self, regions: list[Region]) -> bool:
        return any(region.overlaps(regions) for region in self.writes)

    def conflicts_with(self, other: "Stage") -> bool:
        """Return whether the order of the two stages matters. A step stores each element once."""
        return self.overwrites(other.reads) or other.overwrites(self.reads)


def list_barriers(stages: list[Stage]) -> list[bool]:
    """Return whether each stage must wait until all earlier ones are complete."""
    barriers, running = [], list[Stage]()
    for stage in stages:
        barriers.append(not running or any(map(stage.conflicts_with, running)))
        running = [stage] if barriers[-1] else [*running, stage]
    return barriers


def group_independent_stages(keys: Mapping[Stage, Hashable]) -> list[list[Stage]]:
    """Return groups in a valid order. Those of a group have one key, and may run concurrently."""
    groups: list[list[Stage]] = []
    for stage, key in keys.items():
        for index, group in reversed(list(enumerate(groups))):
            if keys[group[0]] != key or any(map(stage.conflicts_with, group)):
                continue
            later = list(chain.from_iterable(groups[index + 1 :]))
            if not any(map(stage.conflicts_with, later)):
                group.append(stage)
                break
            if not any(a.conflicts_with(b) for a in group for b in later):
                groups.append([*groups.pop(index), stage])
                break
        else:
            groups.append([stage])
    return groups
