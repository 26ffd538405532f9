"""Allocate and upload tensors: in GPU memory or, if that is insufficient, in pinned host memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from numpy.typing import DTypeLike

from foldwise.compute.tracing.views import Array
from foldwise.parallel.alignment import CACHE_LINE_BYTES
from foldwise.parallel.threads import ThreadPool

_MAX_UPLOAD_THREADS = 8  # enough to saturate the PCIe bus
_MEMORY_QUERY_THRESHOLD = 1 << 26  # bytes; smaller requests skip the driver query


def get_free_bytes(device: torch.device) -> int:
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes


@dataclass(frozen=True)
class Allocator:
    device: torch.device
    max_allocation_bytes: int | None  # None is two thirds of the free memory
    upload_chunk_bytes: int

    def limit_request(self, byte_count: int) -> int:
        """Return how many of `byte_count` bytes may be allocated on the device."""
        if self.max_allocation_bytes is not None:
            return min(byte_count, self.max_allocation_bytes)
        if byte_count < _MEMORY_QUERY_THRESHOLD:
            return byte_count
        return min(byte_count, get_free_bytes(self.device) * 2 // 3)

    def allocate_zeros(self, shape: Sequence[int], dtype: DTypeLike) -> torch.Tensor:
        """Each replica (axis 0) starts on a cache line, which allows vectorised loads."""
        replica_size = prod(shape[1:])
        padded_size = replica_size + -replica_size % (CACHE_LINE_BYTES // np.dtype(dtype).itemsize)
        flat = self._allocate_flat(shape[0] * padded_size, dtype).zero_()
        return flat.view(shape[0], padded_size)[:, :replica_size].view(*shape)

    def upload_array(self, array: Array, workers: ThreadPool) -> torch.Tensor:
        """Preserves the memory order. Several threads stage chunks, as one cannot fill the bus."""
        order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
        flat = array.transpose(order).reshape(-1)
        tensor = self._allocate_flat(flat.size, flat.dtype)
        chunk_size = self.upload_chunk_bytes // flat.itemsize
        starts = range(0, flat.size, chunk_size)

        def upload_chunks(thread_starts: range) -> None:
            size = min(chunk_size, flat.size)
            staging = torch.empty(size, dtype=tensor.dtype, pin_memory=tensor.is_cuda)
            for start in thread_starts:
                chunk = flat[start : start + chunk_size]
                staging.numpy()[: len(chunk)] = chunk
                destination, is_last = tensor[start : start + size], start == thread_starts[-1]
                destination.copy_(staging[: len(chunk)], non_blocking=is_last)

        thread_count = min(len(starts), _MAX_UPLOAD_THREADS)
        workers.map(upload_chunks, [starts[index::thread_count] for index in range(thread_count)])
        shape = [array.shape[axis] for axis in order]
        return tensor.view(shape).permute(*np.argsort(order).tolist())

    def _allocate_flat(self, size: int, dtype: DTypeLike) -> torch.Tensor:
        byte_count = size * np.dtype(dtype).itemsize
        torch_dtype = getattr(torch, np.dtype(dtype).name)
        if self.limit_request(byte_count) < byte_count:
            # Kernels can read pinned host memory directly, over the bus.
            return torch.empty(size, dtype=torch_dtype, pin_memory=self.device.type == "cuda")
        return torch.empty(size, dtype=torch_dtype, device=self.device)
