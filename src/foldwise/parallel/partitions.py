"""Map and reduce over the row partitions of a table, independently of where they are stored.

This module stores partitions in memory, `disk` in a spill file, and `cluster` on Dask workers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self, TypeVar

Partition = TypeVar("Partition")
Result = TypeVar("Result")
# A deferred `map`: its function and, for each extra argument, one value per partition.
Stage = tuple[Callable[..., Any], tuple[Sequence[Any], ...]]


def merge_results(a: Any, b: Any) -> Any:
    """Return a + b, recursing into tuples and dicts. Lists concatenate; None is the identity."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, tuple):
        return tuple(map(merge_results, a, b))
    if isinstance(a, dict):
        return a | b | {key: merge_results(a[key], b[key]) for key in a.keys() & b.keys()}
    return a + b


def _return_item(item: Any) -> Any:
    return item


@dataclass(frozen=True)
class StoredPartition[Partition]:
    """A partition with its deferred stages, on the machine that stores it."""

    item: Any
    bound_stages: Sequence[tuple[Any, ...]] = ()
    load_item: Callable[[Any], Any] = _return_item

    def read_selection(self, select: Callable[[Any], Any] = _return_item) -> Partition:
        """Apply `select` before the stages, so that they process only the selected rows."""
        return apply_stages(select(self.load_item(self.item)), *self.bound_stages)


class PartitionedCollection[Partition](ABC):
    """A sequence of partitions with map and reduce operations.

    An operation calls `function(partition, *values)`, with one value from each sequence in
    `arguments`. The function must not mutate the partition. It may run on any thread or machine,
    and more than once.
    """

    worker_count = 1  # of the processes that store the partitions
    worker_thread_count = 1  # of each

    def __init__(self, items: Sequence[Any]) -> None:
        self._items, self._stages = items, list[Stage]()
        self._load_item: Callable[[Any], Any] = _return_item

    def __len__(self) -> int:
        return len(self._items)

    def map(
        self, function: Callable[..., Result], *arguments: Sequence[Any]
    ) -> "PartitionedCollection[Result]":
        """Return a lazy view that applies `function` each time a partition is read."""
        view: Any = copy(self)
        view._stages = [*self._stages, (function, arguments)]
        return view

    def select_partitions(self, indices: Sequence[int]) -> Self:
        subset = copy(self)
        subset._items = [self._items[index] for index in indices]
        subset._stages = [
            (function, tuple([values[index] for index in indices] for values in arguments))
            for function, arguments in self._stages
        ]
        return subset

    def map_reduce(self, function: Callable[..., Result], *arguments: Sequence[Any]) -> Result:
        """Reduce with `merge_results`, in an order that depends only on the partition count."""
        return reduce(merge_results, self.iter_results(function, *arguments))

    @abstractmethod
    def iter_results(
        self, function: Callable[..., Result], *arguments: Sequence[Any]
    ) -> Iterator[Result]:
        """Yield the results in partition order, with a bounded number in memory."""

    @abstractmethod
    def persist(self) -> Self:
        """Evaluate the deferred `map` stages once, and return the stored results."""

    def group_partitions(
        self, group_count: int
    ) -> "PartitionedCollection[list[StoredPartition[Partition]]]":
        """Return one list per worker g < `group_count`: of the partitions g, g + group_count, …"""
        stored = [self._get_stored(index) for index in range(len(self))]
        return InMemoryPartitions([stored[group::group_count] for group in range(group_count)])

    def exchange_pieces(
        self, extract_piece: Callable[[Partition, int], Result], worker_count: int
    ) -> "PartitionedCollection[list[Result]]":
        """Return one list per worker w: of extract_piece(partition, w) for every partition."""
        return InMemoryPartitions(
            [list(self.iter_results(extract_piece, [w] * len(self))) for w in range(worker_count)]
        )

    def _get_stored(self, index: int) -> StoredPartition[Partition]:
        return StoredPartition(self._items[index], self._bind_stages(index), self._load_item)

    def _read_partition(self, index: int) -> Partition:
        return self._get_stored(index).read_selection()

    def _bind_stages(self, index: int) -> list[tuple[Any, ...]]:
        """Return (function, *values) of each stage, for the partition at `index`."""
        return [
            (function, *(values[index] for values in arguments))
            for function, arguments in self._stages
        ]


def apply_stages(partition: Any, *bound_stages: tuple[Any, ...]) -> Any:
    for function, *values in bound_stages:
        partition = function(partition, *values)
    return partition


class InMemoryPartitions(PartitionedCollection[Partition]):
    def map(
        self, function: Callable[..., Result], *arguments: Sequence[Any]
    ) -> "InMemoryPartitions[Result]":
        return InMemoryPartitions(list(self.iter_results(function, *arguments)))

    def iter_results(
        self, function: Callable[..., Result], *arguments: Sequence[Any]
    ) -> Iterator[Result]:
        return map(function, self._items, *arguments)

    def persist(self) -> Self:
        return self


class Executor(ABC):
    """Stores and processes the partitions of an out-of-core table."""

    thread_count: int  # the number of partitions that are processed concurrently
    memory_per_thread: int  # bytes per thread
    # The progress callback of each pass: (completed partitions, total partitions).
    report_progress: Callable[[int, int], None] = staticmethod(
        lambda completed_count, total_count: None
    )

    @abstractmethod
    def create_partitions(self, items: Sequence[Partition]) -> PartitionedCollection[Partition]:
        """Create one partition per item. Items must be small, such as byte ranges of a file."""
