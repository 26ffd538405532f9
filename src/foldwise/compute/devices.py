"""Select and open the back end of a device. Back ends are imported lazily, as they load a JIT."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from foldwise.compute.backend import Backend, make_cuda_error
from foldwise.errors import FoldwiseError
from foldwise.parallel.threads import ThreadPool


@contextmanager
def open_backend(
    n_jobs: int | None = None, device: str = "cpu", *, eager: bool = False, **options: Any
) -> Iterator[Backend]:
    """Open a back end and its thread pool. Results do not depend on `n_jobs`.

    With `eager`, steps are not traced: they run on NumPy arrays, on the CPU. `options` are passed
    to the constructor of `CpuBackend` or `CudaBackend`.
    """
    backend_type = find_backend(device)
    if eager:
        from foldwise.compute.cpu.eager import EagerBackend

        backend_type = EagerBackend
    with ThreadPool(n_jobs) as workers:
        yield backend_type(workers, **options)


def find_backend(device: str) -> type[Backend]:
    """Return the back-end class of `device`. Raise FoldwiseError if it is unavailable."""
    if device == "cpu":
        from foldwise.compute.cpu.backend import CpuBackend

        return CpuBackend
    if device != "cuda":
        raise FoldwiseError(f'device must be "cpu" or "cuda", not {device!r}.')
    try:
        from foldwise.compute.cuda.backend import CudaBackend
    except ImportError as error:
        raise make_cuda_error(f"{error.name or error} cannot be imported") from None
    CudaBackend.find_device()
    return CudaBackend
