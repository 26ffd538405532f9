"""Choosing between memory, disk and a cluster for a table, and the size of its partitions."""

import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from foldwise.data.memory import get_default_memory_limit, parse_memory_size
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.readers.base import estimate_total_shape
from foldwise.data.readers.frames import FrameReader, is_dask_frame, spill_dask_frame
from foldwise.data.readers.opening import ReadOptions, open_readers
from foldwise.data.readers.pipeline import read_in_memory, read_partitions
from foldwise.data.readers.sample import RowSampler
from foldwise.data.sampling import sample_rows
from foldwise.data.table import Table
from foldwise.parallel.finalizers import register_finalizer
from foldwise.parallel.imports import import_reader
from foldwise.parallel.partitions import Executor

_BYTES_PER_CELL = 48  # the table, its training rows, their features and the fit's copies
_OVERHEAD_CELLS_PER_ROW = 10  # targets, folds, scores and losses
_READ_MEMORY_FACTOR = 2  # a partition holds text as well as numbers while it is read
_MIN_CELLS_PER_THREAD = 1 << 20
_MAX_PARTITION_CELLS, _MAX_CLUSTER_PARTITION_CELLS = 1 << 23, 1 << 25
_CLUSTER_PARTITIONS_PER_THREAD = 2

Progress = Callable[[str, float], None]  # receives a step's name and its completed fraction


@dataclass(frozen=True)
class ExecutionConfig:
    """The resources for reading a table and for passes over it."""

    memory: int  # the limit, in bytes
    cluster: Any  # an address, "local", a Dask client, or None
    spill_directory: Path
    progress: Progress | None
    min_partition_rows: int = 64
    sampler: RowSampler = sample_rows  # selects the rows that type a streamed table

    @classmethod
    def from_options(
        cls,
        memory: str | int | None,
        cluster: Any,
        output_path: Path | None,
        progress: Progress | None = None,
    ) -> Self:
        """Spill beside `output_path`, since the temporary directory may itself be in memory."""
        path = Path(tempfile.gettempdir()) if output_path is None else output_path.absolute()
        spill_directory = next(parent for parent in (path, *path.parents) if parent.is_dir())
        memory_limit = get_default_memory_limit() if memory is None else parse_memory_size(memory)
        return cls(memory_limit, cluster, spill_directory, progress)

    def read(
        self, source: Any, options: ReadOptions, *, force_streaming: bool = False
    ) -> PartitionedTable:
        """Read `source`. It is streamed above `memory`, on a cluster, or with `force_streaming`."""
        parse_options = options.to_parse_options()
        if isinstance(source, PartitionedTable | Table):
            return PartitionedTable.from_table(source) if isinstance(source, Table) else source
        if is_dask_frame(source):
            return self._read_dask_frame(source, options)
        scratch = _ScratchDirectory()
        readers = open_readers(source, options, scratch.path)
        row_count, column_count = estimate_total_shape(readers)
        row_cells = column_count + _OVERHEAD_CELLS_PER_ROW
        is_too_large = row_count * row_cells * _BYTES_PER_CELL > self.memory
        if not (row_count and (force_streaming or is_too_large or self.cluster is not None)):
            return read_in_memory(readers, parse_options)

        progress = _PassProgress(self.progress, row_count)
        executor = self._create_executor(self.cluster, progress)
        partition_rows = self._compute_partition_rows(executor, row_count, row_cells)
        readers = [partition for reader in readers for partition in reader.split(partition_rows)]
        table = read_partitions(executor.create_partitions(readers), parse_options, self.sampler)
        progress.row_count = table.row_count
        return replace(table, keep_alive=scratch)

    def _read_dask_frame(self, frame: Any, options: ReadOptions) -> PartitionedTable:
        """Keep the frame's partitions, on the workers that hold them."""
        cluster, parse_options = self.cluster or _get_default_client(), options.to_parse_options()
        progress = _PassProgress(self.progress)
        executor = self._create_executor(cluster, progress)
        if cluster is None:
            with tempfile.TemporaryDirectory(prefix=".foldwise-", dir=self.spill_directory) as path:
                readers = spill_dask_frame(frame, parse_options, Path(path))
                partitions = executor.create_partitions(readers)
                table = read_partitions(partitions, parse_options, self.sampler)
        else:
            frames = executor.create_partitions(frame.to_delayed())
            partitions = frames.map(partial(FrameReader.from_source, options=parse_options))
            table = read_partitions(partitions, parse_options, self.sampler)
        progress.row_count = table.row_count
        return table

    def _compute_partition_rows(self, executor: Executor, row_count: int, row_cells: int) -> int:
        row_bytes = _READ_MEMORY_FACTOR * _BYTES_PER_CELL * row_cells
        limits = [min(executor.memory_per_thread, self.memory) // row_bytes]
        if self.cluster is None:
            limits.append(_MAX_PARTITION_CELLS // row_cells)
        else:  # larger partitions, since each task has a scheduling cost
            limits.append(_MAX_CLUSTER_PARTITION_CELLS // row_cells)
            limits.append(-(-row_count // (_CLUSTER_PARTITIONS_PER_THREAD * executor.thread_count)))
        return max(min(limits), self.min_partition_rows)

    def _create_executor(self, cluster: Any, progress: "_PassProgress") -> Executor:
        from foldwise.compute.imports import import_task_modules
        from foldwise.parallel.cluster import DaskExecutor
        from foldwise.parallel.disk import DiskExecutor
        from foldwise.parallel.threads import get_core_count

        import_reader()
        import_module("foldwise.data.readers.arrow")  # frames.py defers it
        thread_bytes = _READ_MEMORY_FACTOR * _BYTES_PER_CELL * _MIN_CELLS_PER_THREAD
        thread_count = max(1, min(get_core_count(), self.memory // thread_bytes))
        executor = (
            DiskExecutor(self.spill_directory, thread_count, self.memory)
            if cluster is None
            else DaskExecutor(cluster, import_task_modules)
        )
        executor.report_progress = progress
        return executor


@dataclass
class _PassProgress:
    """Converts an executor's completed partitions into a pass number and a row count."""

    callback: Progress | None
    row_count: int = 0  # an estimate until the table is read, and 0 if unknown
    pass_count: int = 0

    def __call__(self, completed_count: int, partition_count: int) -> None:
        fraction = completed_count / partition_count
        step = f"pass: {self.pass_count + 1}"
        if self.row_count:
            step += f", {round(self.row_count * fraction):,} of {self.row_count:,} rows"
        if self.callback:
            self.callback(step, fraction)
        self.pass_count += completed_count == partition_count


class _ScratchDirectory:
    """A directory that lives as long as this object, since a cluster may reread its files."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="foldwise-"))
        register_finalizer(self, shutil.rmtree, self.path, ignore_errors=True)


def _get_default_client() -> Any:
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None
