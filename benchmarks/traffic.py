"""The bytes that one pass of a logistic or softmax fit sends over a local cluster's sockets.

python -m benchmarks.traffic
"""

import warnings

import dask.dataframe as dd
import numpy as np
import psutil
from distributed import wait

import foldwise as fw
from benchmarks.cluster import start_local_client
from benchmarks.large import COLUMNS, make_table

FIT_COUNT, WORKER_COUNT = 6, 2
CASES = [(20_000, 8, 2), (200_000, 8, 2), (200_000, 64, 2), (20_000, 8, 40), (20_000, 64, 40)]


def measure_bytes_per_pass(client, row_count: int, partition_count: int, class_count: int) -> float:
    """The median, as most passes are gradients."""
    frame, sent_bytes = make_table(row_count, seed=1), []
    frame["y"] = np.random.default_rng(0).integers(class_count, size=row_count)
    wait(dask_frame := dd.from_pandas(frame, npartitions=partition_count).persist())

    def record_bytes(step: str, fraction: float) -> None:
        if fraction == 1:
            sent_bytes.append(psutil.net_io_counters(pernic=True)["lo"].bytes_sent)

    options = {"models": "linear", "task": "classification", "cluster": client}
    study = fw.Study(dask_frame, "y", progress=record_bytes, **options)
    sent_bytes.clear()
    study.fit()
    return float(np.median(np.diff(sent_bytes)))


def main() -> None:
    with start_local_client() as client, warnings.catch_warnings(action="ignore"):
        for row_count, partition_count, class_count in CASES:
            sums = 8 * FIT_COUNT * ((class_count if class_count > 2 else 1) * (COLUMNS + 1) + 2)
            max_bytes = (
                16 / 15 * partition_count + WORKER_COUNT + 2
            ) * sums + 8000 * partition_count
            measured_bytes = measure_bytes_per_pass(client, row_count, partition_count, class_count)
            print(
                f"{row_count:,} rows, {partition_count} partitions, {class_count} classes: "
                f"{measured_bytes / 1e3:,.0f} kB, "
                f"{'within' if measured_bytes <= max_bytes else 'OVER'} the formula's "
                f"{max_bytes / 1e3:,.0f} kB",
                flush=True,
            )


if __name__ == "__main__":
    main()
