"""The timeouts of the Dask executor. tests/study/test_large_tables.py runs studies on it."""

import socket

import pytest

from foldwise import FoldwiseError
from foldwise.parallel.cluster import DaskExecutor
from foldwise.parallel.imports import import_reader

distributed = pytest.importorskip("distributed")


def test_a_cluster_without_workers_raises_after_the_worker_timeout():
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(
        n_workers=1, processes=False, set_as_default=False, silence_logs=50, **loopback
    ) as client:
        executor = DaskExecutor(client, import_reader, worker_timeout=0.3, poll_interval=0.3)
        partitions = executor.create_partitions([-1, 2, -3])
        assert partitions.map_reduce(abs) == 6
        client.cluster.scale(0)
        client.sync(client.cluster._correct_state)
        with pytest.raises(ConnectionError, match=r"no worker for 0\.3 seconds"):
            partitions.map_reduce(abs)


def test_an_unresponsive_scheduler_raises_after_the_connect_timeout():
    with socket.socket() as unresponsive:
        unresponsive.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unresponsive.getsockname()[1]}"
        with pytest.raises(FoldwiseError, match="No Dask scheduler answered"):
            DaskExecutor(address, import_reader, connect_timeout=0.2)
