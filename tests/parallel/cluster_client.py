"""The client of test_hosts.py, which runs on the scheduler's host and prints its results."""

import hashlib
import json
import os
import signal
import sys

import numpy as np
import psutil
from distributed import Client

from foldwise import Study

ROUNDS_PER_EPOCH = 6  # 120 in 20 epochs


def count_sent_bytes():
    """Return the bytes that all hosts have sent to the bridge."""
    counters = psutil.net_io_counters(pernic=True)
    from_workers = sum(c.bytes_recv for name, c in counters.items() if name.startswith("port"))
    return from_workers + counters["bridge0"].bytes_sent


def fit_network(client, path, kills_worker=False):
    victims = [min(client.run(os.getpid).values())] if kills_worker else []
    sent_bytes, task_counts = [], []

    def record_round(step, fraction):
        if step == "mlp" and 0 < fraction < 1:
            sent_bytes.append(count_sent_bytes())
            counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
            task_counts.append(list(counts.values()))

    def kill_worker(step, fraction):
        """It is called as each shard ends a round. This is the second of the second epoch."""
        if victims and len(sent_bytes) > ROUNDS_PER_EPOCH:
            os.kill(victims.pop(), signal.SIGKILL)

    options = {"models": "mlp", "preset": "fast", "folds": 2, "split": "random"}
    study = Study(path, "y", cluster=client, progress=kill_worker, **options).fit(record_round)
    return {
        "checksum": hashlib.sha256(study.model.ensemble_.weights.tobytes()).hexdigest(),
        "rmse": study.test().metrics["rmse"].estimate,
        "epoch_bytes": float(np.median(np.diff(sent_bytes[::ROUNDS_PER_EPOCH]))),
        "epoch_tasks": np.subtract(task_counts[1], task_counts[0]).tolist(),
        "worker_count": len(client.nthreads()),
    }


if __name__ == "__main__":
    address, worker_count, small_path, large_path = sys.argv[1:]
    with Client(address, timeout=120) as client:
        client.wait_for_workers(int(worker_count), timeout=120)
        fits = {
            "small": fit_network(client, small_path),
            "large": fit_network(client, large_path),
            "killed": fit_network(client, small_path, kills_worker=True),
        }
    print(json.dumps(fits))
