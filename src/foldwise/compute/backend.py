"""The interface of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

from numpy.typing import DTypeLike

from foldwise.compute.scan import Scan
from foldwise.compute.tracing.trace import Step
from foldwise.compute.tracing.views import Array, Layout
from foldwise.errors import FoldwiseError
from foldwise.parallel.threads import ThreadPool


class Backend(ABC):
    # The multiply-adds after which a caller that reports progress should split a scan.
    MAX_SCAN_COST: ClassVar[int] = 10**12

    def __init__(self, workers: ThreadPool) -> None:
        self.thread_pool = workers

    def scan(
        self,
        step: Step,
        *,
        state: Sequence[Array] = (),
        feeds: Sequence[Array],
        fixed: Sequence[Array] = (),
        outputs: Sequence[Array] = (),
    ) -> None:
        """Run this loop in place, with the replicas in parallel:

            for r in range(replica_count):
                for t in range(step_count):
                    *state[r], *outputs[r, t] = step(*state[r], *feeds[r, t], *fixed[r])

        Every array is on the back end and has the replicas on axis 0. A feed or fixed array of
        length 1 is broadcast to all replicas. `step` is traced once per layout of its arguments,
        so any other value that it reads must be constant.
        """
        self.prepare(step, state=state, feeds=feeds, fixed=fixed, outputs=outputs)()

    def prepare(
        self,
        step: Step,
        *,
        state: Sequence[Array] = (),
        feeds: Sequence[Array],
        fixed: Sequence[Array] = (),
        outputs: Sequence[Array] = (),
    ) -> Callable[[], None]:
        """Compile a `scan`, and return a callable that runs it on the arrays' current contents."""
        groups = (state, feeds, fixed, outputs)
        layouts = (tuple([self._get_layout(array) for array in group]) for group in groups)
        scan = Scan.from_layouts(step, *layouts)
        if not scan.step_count:
            return lambda: None
        return self._bind_scan(scan, [array for group in groups for array in group])

    @abstractmethod
    def partition_rows(self, row_count: int, row_width: int, sum_size: int) -> tuple[int, int, int]:
        """Return (replica count, step count, rows per step) for a sum over rows.

        A step holds `row_width` elements per row, and accumulates `sum_size` elements. The product
        of the three results may be less than `row_count`. They never depend on `n_jobs`.
        """

    @abstractmethod
    def upload_array(self, array: Array) -> Array:
        """Transfer `array` to the back end. The result may share its memory."""

    @abstractmethod
    def download_array(self, array: Array) -> Array:
        """Copy a back-end array to NumPy."""

    @abstractmethod
    def allocate_zeros(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        """Allocate a zero-filled array on the back end."""

    @abstractmethod
    def argsort(self, keys: Array) -> Array:
        """Return the indices that sort int32 `keys` along the last axis, which has no ties."""

    @abstractmethod
    def _get_layout(self, array: Array) -> Layout: ...

    @abstractmethod
    def _bind_scan(self, scan: Scan, arrays: Sequence[Array]) -> Callable[[], None]: ...


def compute_max_replicas(row_count: int, row_width: int, sum_size: int) -> int:
    """Each replica has its own accumulators, which must not exceed 1/8 of its input."""
    return row_count * row_width // (8 * sum_size)


def make_cuda_error(cause: str) -> FoldwiseError:
    return FoldwiseError(
        f'The device "cuda" cannot be used: {cause}. It needs an NVIDIA GPU and the extra '
        'foldwise[cuda], with a CUDA build of PyTorch. Otherwise use the device "cpu".'
    )
