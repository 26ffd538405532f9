"""Partitions on the workers of a Dask cluster.

Every partition is the result of a task, and none is scattered, so Dask can recompute a lost one.
A task runs on the worker that holds its partition, so rows move only if that worker is lost.
"""

import logging
import signal
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, Self

from foldwise.errors import FoldwiseError
from foldwise.parallel.finalizers import register_finalizer
from foldwise.parallel.partitions import (
    Executor,
    Partition,
    PartitionedCollection,
    Result,
    StoredPartition,
    apply_stages,
    merge_results,
)
from foldwise.parallel.threads import ThreadPool, get_core_count

_LOCAL_CLUSTER = "local"
_REDUCTION_FAN_IN = 16  # results that one task merges
_PREFETCH_DEPTH = 2  # results per thread that are submitted ahead of their consumer
# Dask underestimates the size of a partition, so an idle worker would steal its task and copy it.
# Tasks with this key prefix are never stolen.
_PINNED_PREFIX = "split-stage"


class DaskExecutor(Executor):
    """Runs partition tasks on a Dask cluster.

    Parameters
    ----------
    cluster : str or distributed.Client
        A scheduler address, "local" to start a cluster on 127.0.0.1, or an open client.
    initializer : callable
        Imports the modules that tasks need. It runs in this process, on each worker's event loop,
        and before each task, so it must be picklable and idempotent.
    local_worker_count : int, optional
        Worker processes of a "local" cluster. The default is one per core.
    connect_timeout : float, default=4
        Seconds to wait for the scheduler.
    worker_timeout : float, default=60
        Seconds without any worker after which an operation raises ConnectionError.
    poll_interval : float, default=10
        Seconds between checks for workers while a task is pending.
    """

    def __init__(
        self,
        cluster: Any,
        initializer: Callable[[], None],
        *,
        local_worker_count: int | None = None,
        connect_timeout: float = 4,
        worker_timeout: float = 60,
        poll_interval: float = 10,
    ) -> None:
        try:
            import distributed
        except ImportError:
            raise FoldwiseError(
                'A cluster needs Dask. Install it with pip install "foldwise[dask]".'
            ) from None
        self.client, self.initializer = cluster, initializer
        self._worker_timeout, self._poll_interval = worker_timeout, poll_interval
        if not isinstance(cluster, distributed.Client):
            self.client = (
                _start_local_cluster(local_worker_count or get_core_count())
                if cluster == _LOCAL_CLUSTER
                else _connect_client(cluster, connect_timeout)
            )
            register_finalizer(self, self.client.close)
        self._wait_for_worker()
        initializer()  # for workers that are threads of this process
        with _translate_errors():
            self.client.run(initializer)  # on each worker's event loop, not its task pool
        workers_by_address = self.client.scheduler_info(n_workers=-1)["workers"]
        workers = workers_by_address.values()
        self.thread_count = sum(worker["nthreads"] for worker in workers)
        # Worker i stores the partitions i, i + len(addresses), … A larger worker counts as several.
        min_threads = min(worker["nthreads"] for worker in workers)
        self.addresses = [
            address
            for address, worker in sorted(workers_by_address.items())
            for _ in range(worker["nthreads"] // min_threads)
        ]
        limits = [w["memory_limit"] // w["nthreads"] for w in workers if w["memory_limit"]]
        self.memory_per_thread = min(limits, default=2**62) // 2  # the other half stores partitions

    def create_partitions(self, items: Sequence[Any]) -> "DaskPartitions[Any]":
        from dask.delayed import Delayed

        return DaskPartitions(
            self, self.client.compute(items) if isinstance(items[0], Delayed) else items
        )

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Return the results in order. `function`, with any data in it, is sent once per worker."""
        literals = self.create_partitions(list(map(_Literal, items)))
        return literals.map(_Literal.get_value).map(function).map_reduce(lambda result: [result])

    def submit_tasks(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        return self.client.map(function, *arguments, pure=False)

    def submit_pinned_tasks(
        self, addresses: Sequence[str], function: Callable[..., Any], *arguments: Sequence[Any]
    ) -> list[Any]:
        """Run each task on the worker at its address, or on any other if that one is lost."""
        futures: dict[int, Any] = {}
        for address in dict.fromkeys(addresses):
            indices = [index for index, other in enumerate(addresses) if other == address]
            submitted = self.client.map(
                function,
                *([values[index] for index in indices] for values in arguments),
                key=[f"{_PINNED_PREFIX}-{uuid.uuid4().hex}" for _ in indices],
                workers=[address],
                allow_other_workers=True,
            )
            futures.update(zip(indices, submitted, strict=True))
        return [futures[index] for index in range(len(addresses))]

    def submit_value(self, value: Any) -> Any:
        """Return a future of `value`, so that it is sent to each worker only once."""
        import dask

        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self.client.submit(_Literal(value).get_value, pure=False)

    def locate_items(self, items: Sequence[Any], indices: Sequence[int]) -> list[str]:
        """Return the worker that holds each item or, if none does, the one for its index."""
        from distributed import Future

        keys = [item.key if isinstance(item, Future) else None for item in items]
        holders = self.client.who_has([item for item in items if isinstance(item, Future)])
        defaults = [self.addresses[index % len(self.addresses)] for index in indices]
        candidates = [holders.get(key, ()) for key in keys]
        return [
            default if default in addresses else min(addresses, default=default)
            for default, addresses in zip(defaults, candidates, strict=True)
        ]

    def wait_for_task(self, future: Any) -> None:
        """Raise if the task fails or no worker remains, where Dask would block indefinitely."""
        while not future.done():
            try:
                future.exception(self._poll_interval)
            except TimeoutError:
                self._wait_for_worker()
        if future.status in ("error", "cancelled"):
            future.result()

    def gather_results(self, futures: list[Any]) -> list[Any]:
        for future in futures:
            self.wait_for_task(future)
        return self.client.gather(futures)

    def _wait_for_worker(self) -> None:
        try:
            self.client.wait_for_workers(1, self._worker_timeout)
        except TimeoutError:
            raise ConnectionError(
                f"The cluster has had no worker for {self._worker_timeout:g} seconds. Start one "
                "with `dask worker ADDRESS`, and run the command again."
            ) from None


class DaskPartitions(PartitionedCollection[Partition]):
    def __init__(self, executor: DaskExecutor, items: Sequence[Any]) -> None:
        super().__init__(items)
        self._executor, self.worker_count = executor, len(executor.addresses)
        self.worker_thread_count = executor.thread_count // self.worker_count

    def iter_results(
        self, function: Callable[..., Result], *arguments: Sequence[Any]
    ) -> Iterator[Result]:
        view: Any = self.map(function, *arguments)
        with _translate_errors():
            batch_size = _PREFETCH_DEPTH * self._executor.thread_count
            for start in range(0, len(self), batch_size):
                stop = min(start + batch_size, len(self))
                yield from self._executor.gather_results(view._submit_stages(range(start, stop)))
                self._executor.report_progress(stop, len(self))

    def map_reduce(self, function: Callable[..., Result], *arguments: Sequence[Any]) -> Result:
        view: Any = self.map(function, *arguments)
        with _translate_errors():
            leaves = view._submit_stages(range(len(self)))
            futures = list(leaves)
            while len(futures) > 1:
                starts = range(0, len(futures), _REDUCTION_FAN_IN)
                groups = [futures[start : start + _REDUCTION_FAN_IN] for start in starts]
                futures = self._executor.submit_tasks(partial(reduce, merge_results), groups)
            self._drain_futures(leaves)
            return self._executor.gather_results(futures)[0]

    def persist(self) -> Self:
        with _translate_errors():
            futures = self._submit_stages(range(len(self)))
            self._drain_futures(list(futures))
        return type(self)(self._executor, futures)

    def group_partitions(self, group_count: int) -> "DaskPartitions[Any]":
        indices = [range(group, len(self), group_count) for group in range(group_count)]
        return self._collect_on_workers(
            _bind_partitions,
            [[self._items[index] for index in group] for group in indices],
            [_Literal([self._bind_stages(index) for index in group]) for group in indices],
        )

    def exchange_pieces(
        self, extract_piece: Callable[[Partition, int], Result], worker_count: int
    ) -> "DaskPartitions[Any]":
        views: list[Any] = [self.map(extract_piece, [w] * len(self)) for w in range(worker_count)]
        with _translate_errors():
            pieces = [view._submit_stages(range(len(self))) for view in views]
        return self._collect_on_workers(list, pieces)

    def _collect_on_workers(
        self, function: Callable[..., Any], *arguments: Sequence[Any]
    ) -> "DaskPartitions[Any]":
        """Return the results of one task on each of the first workers."""
        addresses = self._executor.addresses[: len(arguments[0])]
        with _translate_errors():
            futures = self._executor.submit_pinned_tasks(addresses, function, *arguments)
            self._drain_futures(list(futures))
        return DaskPartitions(self._executor, futures)

    def _submit_stages(self, indices: range) -> list[Any]:
        """Return a future of each partition in `indices`, with all stages applied."""
        executor = self._executor
        functions = executor.submit_value([function for function, _ in self._stages])
        arguments = [_Literal([stage[1:] for stage in self._bind_stages(i)]) for i in indices]
        items = [self._items[index] for index in indices]
        initializers = [_Literal(executor.initializer)] * len(items)
        return executor.submit_pinned_tasks(
            executor.locate_items(items, indices),
            _process_partition,
            *(items, [functions] * len(items), arguments, initializers),
        )

    def _drain_futures(self, futures: list[Any]) -> None:
        """Wait for each future and remove it from the list, so that Dask can release its result."""
        futures.reverse()
        for completed_count in range(1, (total_count := len(futures)) + 1):
            self._executor.wait_for_task(futures.pop())
            self._executor.report_progress(completed_count, total_count)


class _Literal:
    """Hides a value from Dask, which searches lists and tuples for tasks and task keys."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def get_value(self) -> Any:
        return self._value


def _process_partition(
    partition: Any, functions: list[Callable[..., Any]], arguments: _Literal, initializer: _Literal
) -> Any:
    initializer.get_value()()  # a worker that joined later has not run it
    stages = zip(functions, arguments.get_value(), strict=True)
    with ThreadPool(1):
        return apply_stages(partition, *((function, *values) for function, values in stages))


def _bind_partitions(items: list[Any], bound_stages: _Literal) -> list[StoredPartition[Any]]:
    return list(map(StoredPartition, items, bound_stages.get_value()))


def _start_local_cluster(worker_count: int) -> Any:
    from distributed import Client

    client = Client(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        set_as_default=False,
    )
    # A terminal sends SIGINT to the workers too, and each would print a traceback.
    client.run(_ignore_interrupts)
    return client


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _connect_client(address: Any, timeout: float) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError):
        raise FoldwiseError(
            f"No Dask scheduler answered at {address}. Pass the address that `dask scheduler` "
            f'prints, such as tcp://10.0.0.5:8786, or "{_LOCAL_CLUSTER}" to start a local cluster.'
        ) from None


@contextmanager
def _translate_errors() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError

    try:
        yield
    except KilledWorker:
        raise FoldwiseError(
            "One task killed several workers, probably by exhausting their memory. Raise their "
            "memory limit, or reduce the partition size with a lower --memory."
        ) from None
    except ModuleNotFoundError as error:
        raise FoldwiseError(
            f"A worker cannot import {error.name}. Install the same foldwise version on every "
            "machine."
        ) from None
    except (CancelledError, ClosedClientError):
        raise ConnectionError(
            "The connection to the cluster was lost. Run the command again to resume after the "
            "last completed model."
        ) from None
