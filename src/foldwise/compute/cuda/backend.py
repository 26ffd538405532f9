"""Scans on an NVIDIA GPU, where all replicas run concurrently."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from foldwise.compute.backend import Backend, compute_max_replicas, make_cuda_error
from foldwise.compute.cuda.arrays import Allocator
from foldwise.compute.cuda.frame import VECTOR_BYTES
from foldwise.compute.cuda.plan import GraphPlan, ProgramKind, create_plan
from foldwise.compute.cuda.program import GraphProgram, PersistentProgram, Program
from foldwise.compute.scan import Scan
from foldwise.compute.tracing.views import Array, Layout
from foldwise.parallel.threads import ThreadPool

_BLOCK_ROWS = 256  # a multiple of every tile's side
_REPLICAS_PER_SM = 4


class CudaBackend(Backend):
    """The options override choices that otherwise follow from the step and the GPU.

    `program_kind` selects `PersistentPlan` or `GraphPlan`. `max_allocation_bytes` limits each
    device allocation. `upload_chunk_bytes` is the size of a staging buffer.
    """

    def __init__(
        self,
        workers: ThreadPool,
        *,
        program_kind: ProgramKind | None = None,
        max_allocation_bytes: int | None = None,
        upload_chunk_bytes: int = 1 << 23,
    ) -> None:
        super().__init__(workers)
        self._device, self.sm_count = self.find_device()
        self._allocator = Allocator(self._device, max_allocation_bytes, upload_chunk_bytes)
        self._program_kind = program_kind
        self.programs: dict[object, Program] = {}

    @staticmethod
    def find_device() -> tuple[torch.device, int]:
        """Return PyTorch's current GPU and its number of streaming multiprocessors (SMs)."""
        if not torch.cuda.is_available():
            raise make_cuda_error("PyTorch finds no GPU")
        device = torch.device("cuda", torch.cuda.current_device())
        return device, torch.cuda.get_device_properties(device).multi_processor_count

    def partition_rows(self, row_count: int, row_width: int, sum_size: int) -> tuple[int, int, int]:
        block_rows = max(1, min(row_count, _BLOCK_ROWS))
        max_replicas = min(
            _REPLICAS_PER_SM * self.sm_count, compute_max_replicas(row_count, row_width, sum_size)
        )
        replica_count = max(1, min(max_replicas, row_count // block_rows))
        return replica_count, row_count // (replica_count * block_rows), block_rows

    def upload_array(self, array: Array) -> Any:
        return self._allocator.upload_array(array, self.thread_pool)

    def download_array(self, array: Any) -> Array:
        return array.to("cpu", copy=True).numpy()

    def allocate_zeros(self, shape: Sequence[int], dtype: DTypeLike) -> Any:
        return self._allocator.allocate_zeros(shape, dtype)

    def argsort(self, keys: Any) -> Any:
        return keys.argsort()

    def _get_layout(self, array: Any) -> Layout:
        dtype = np.dtype(str(array.dtype).removeprefix("torch."))
        return Layout(tuple(array.shape), array.stride(), dtype)

    def _bind_scan(self, scan: Scan, tensors: Sequence[Any]) -> Callable[[], None]:
        addresses = [tensor.data_ptr() for tensor in tensors]
        arguments = np.array([addresses, scan.replica_strides, scan.step_strides]).T
        is_aligned = tuple((arguments % VECTOR_BYTES == 0).all(axis=1).tolist())
        key = scan.cache_key, is_aligned, scan.replica_count, scan.owner
        if key not in self.programs:
            self.programs[key] = self._compile_program(scan, is_aligned)
        return CudaScan(self.programs[key], scan, tensors, arguments, self._allocator)

    def _compile_program(self, scan: Scan, is_aligned: Sequence[bool]) -> Program:
        plan = create_plan(scan, is_aligned, self.sm_count, self._program_kind)
        if isinstance(plan, GraphPlan):
            return GraphProgram(plan, self._device, self.thread_pool)
        return PersistentProgram(plan, self._device, self.thread_pool)


class CudaScan:
    """A program bound to its tensors. Replicas run in groups whose scratch space fits the GPU."""

    def __init__(
        self,
        program: Program,
        scan: Scan,
        tensors: Sequence[Any],
        arguments: Array,
        allocator: Allocator,
    ) -> None:
        self.program, self._scan, self._allocator = program, scan, allocator
        self._tensors, self._arguments = tensors, arguments  # the tensors keep the addresses valid
        self.group_count = 0  # in the latest call

    def __call__(self) -> None:
        replica_count, device = self._scan.replica_count, self._allocator.device
        scratch_bytes = max(1, self.program.plan.memory.scratch_bytes)
        available_bytes = self._allocator.limit_request(replica_count * scratch_bytes)
        group_size, arguments = max(1, available_bytes // scratch_bytes), self._arguments.copy()
        starts = range(0, replica_count, group_size)
        for start in starts:
            size = min(group_size, replica_count - start)
            self.program.run_steps(arguments, size, self._scan.step_count)
            arguments[:, 0] += group_size * arguments[:, 1]
        self.group_count = len(starts)
        if device.type == "cuda" and not all(t.is_cuda for t in self._tensors if t.numel()):
            torch.cuda.synchronize(device)  # host access to pinned memory is not stream-ordered
