"""Compile the kernels of a plan, and launch them."""

import gc
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import triton.compiler.code_generator  # noqa: F401  (or a worker thread would import it)

from foldwise.compute.cuda.kernels import get_function
from foldwise.compute.cuda.plan import GraphPlan, Kernel, Plan
from foldwise.compute.tracing.views import Array, Shape
from foldwise.parallel.threads import ThreadPool

_MAX_GRAPH_STEPS = 8  # more would save few launches, and each takes time to capture


class Program(ABC):
    def __init__(self, plan: Plan, device: torch.device, workers: ThreadPool) -> None:
        self.plan, self._device = plan, device
        self._template, self._relocations = np.array(plan.words), np.transpose(plan.relocations)
        self._words = torch.zeros(len(plan.words), dtype=torch.int64, device=device)
        self._constants = [torch.tensor(array, device=device) for array in plan.memory.constants]
        if device.type == "cuda":
            self._load_kernel(plan.kernels[0])  # initialises Triton before the threads use it
            workers.map(self._load_kernel, plan.kernels[1:])

    def run_steps(self, arguments: Array, replica_count: int, step_count: int) -> None:
        """Each row of `arguments` is (address, replica stride, step stride), in bytes."""
        scratch_bytes = self.plan.memory.scratch_bytes
        scratch = torch.empty(replica_count * scratch_bytes, dtype=torch.uint8, device=self._device)
        constants = [(constant.data_ptr(), 0, 0) for constant in self._constants]
        bases = np.concatenate([arguments, [(scratch.data_ptr(), scratch_bytes, 0), *constants]])
        words, (word_indices, base_indices) = self._template.copy(), self._relocations
        words[word_indices[:, None] + np.arange(3)] += bases[base_indices]
        self._words.copy_(torch.from_numpy(words), non_blocking=True)
        self._launch_steps(replica_count, step_count)

    @abstractmethod
    def _launch_steps(self, replica_count: int, step_count: int) -> None: ...

    def _load_kernel(self, kernel: Kernel) -> None:
        """An empty grid compiles and loads the kernel, which is illegal during a graph capture."""
        with torch.cuda.device(self._device):
            self._launch_kernel(kernel, (0,), *[0] * (len(get_function(kernel.name).arg_names) - 1))

    def _launch_kernel(self, kernel: Kernel, grid: Shape, *arguments: int) -> None:
        launch = get_function(kernel.name)[grid]
        launch(self._words, *arguments, **kernel.options)


class PersistentProgram(Program):
    def _launch_steps(self, replica_count: int, step_count: int) -> None:
        self._launch_kernel(self.plan.kernels[0], (replica_count,), step_count)


class GraphProgram(Program):
    """Replays the launches of a few steps as a CUDA graph."""

    plan: GraphPlan

    def __init__(self, plan: GraphPlan, device: torch.device, workers: ThreadPool) -> None:
        super().__init__(plan, device, workers)
        self._graphs: dict[tuple[int, int], Any] = {}  # by replica count and step count

    def _launch_steps(self, replica_count: int, step_count: int) -> None:
        for start in range(0, step_count, _MAX_GRAPH_STEPS):
            key = replica_count, min(_MAX_GRAPH_STEPS, step_count - start)
            if self._device.type != "cuda":
                self._launch_stages(*key)
                continue
            if key not in self._graphs:
                self._graphs[key] = self._capture_graph(*key)
            self._graphs[key].replay()

    def _launch_stages(self, replica_count: int, step_count: int) -> None:
        for step in range(step_count):
            for kernel, frame_offset, frame_count, tile_count in self.plan.launches:
                grid = replica_count * tile_count, frame_count
                self._launch_kernel(kernel, grid, frame_offset, step, replica_count)
        self._words[:1] += step_count

    def _capture_graph(self, replica_count: int, step_count: int) -> Any:
        # Not torch.cuda.graph, which empties the allocator's cache each time.
        graph = torch.cuda.CUDAGraph()
        with _pause_garbage_collection(), torch.cuda.stream(torch.cuda.Stream(self._device)):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._launch_stages(replica_count, step_count)
            finally:
                graph.capture_end()
        return graph


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """A collection may destroy an earlier fit's graph, which invalidates a running capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
