"""A cluster whose scheduler and workers are on separate hosts, which are network namespaces."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow

WORKER_COUNT, COLUMN_COUNT = 3, 6
SMALL_ROW_COUNT, LARGE_ROW_COUNT = 65_000, 260_000
# A range that is reserved for documentation. No namespace has a route beyond its bridge.
SUBNET = "192.0.2"
SCHEDULER_ADDRESS = f"tcp://{SUBNET}.1:8786"


def run_ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True, capture_output=True)


def build_command(namespace, *python_arguments):
    return ["ip", "netns", "exec", namespace, sys.executable, *map(str, python_arguments)]


@pytest.fixture(scope="module")
def namespaces():
    """The scheduler's host, which has the bridge, and then each worker's."""
    hub, *hosts = names = [f"foldwise-{os.getpid()}-{i}" for i in range(1 + WORKER_COUNT)]
    if shutil.which("ip") is None:
        pytest.skip("iproute2 is not installed")
    with ExitStack() as stack:
        try:
            for name in names:
                run_ip(f"netns add {name}")
                stack.callback(run_ip, f"netns delete {name}")
                run_ip(f"-n {name} link set lo up")
            run_ip(f"-n {hub} link add bridge0 up type bridge")
            run_ip(f"-n {hub} address add {SUBNET}.1/24 dev bridge0")
            for index, host in enumerate(hosts, 2):
                run_ip(f"-n {hub} link add port{index} type veth peer name eth0 netns {host}")
                run_ip(f"-n {hub} link set port{index} master bridge0 up")
                run_ip(f"-n {host} address add {SUBNET}.{index}/24 dev eth0")
                run_ip(f"-n {host} link set eth0 up")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces cannot be created: {error.stderr.decode().strip()}")
        yield names


@pytest.fixture(scope="module")
def fits(namespaces, tmp_path_factory):
    """The results that cluster_client.py prints."""
    directory, (hub, *hosts) = tmp_path_factory.mktemp("hosts"), namespaces
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(LARGE_ROW_COUNT, COLUMN_COUNT))).add_prefix("x")
    frame["y"] = frame.x0 * frame.x1 + random.normal(size=len(frame))
    paths = directory / "small.parquet", directory / "large.parquet"
    frame[:SMALL_ROW_COUNT].to_parquet(paths[0], row_group_size=1000)
    frame.to_parquet(paths[1], row_group_size=1000)
    scheduler = "-m", "dask", "scheduler", "--host", f"{SUBNET}.1", "--no-dashboard"
    worker = "-m", "dask", "worker", SCHEDULER_ADDRESS, "--nthreads", 1, "--no-nanny"
    worker += "--no-dashboard", "--interface", "eth0", "--local-directory", directory
    commands = [build_command(hub, *scheduler), *(build_command(host, *worker) for host in hosts)]
    with ExitStack() as stack:
        for command in commands:
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        script = Path(__file__).with_name("cluster_client.py")
        command = build_command(hub, script, SCHEDULER_ADDRESS, WORKER_COUNT, *paths)
        return json.loads(subprocess.check_output(command, timeout=600))


def test_every_worker_trains_and_the_network_learns(fits):
    for fit in (fits["small"], fits["large"]):
        assert len(fit["epoch_tasks"]) == WORKER_COUNT and min(fit["epoch_tasks"]) > 0
        assert fit["rmse"] < 1.03  # the noise has 1, and the baseline √2


def test_the_bytes_of_an_epoch_do_not_depend_on_the_rows(fits):
    assert fits["large"]["epoch_bytes"] == pytest.approx(fits["small"]["epoch_bytes"], rel=0.1)


def test_a_worker_that_is_killed_in_mid_epoch_changes_no_weight(fits):
    assert fits["killed"]["worker_count"] == WORKER_COUNT - 1
    assert fits["killed"]["checksum"] == fits["small"]["checksum"]
    assert fits["killed"]["rmse"] == fits["small"]["rmse"]
