"""How much of a default fit goes on choosing the task and the split, and on finding leaks.

    python -m benchmarks.split_cost

It times all of `Study(...)` on a table that is already read, which also draws the split and counts
the columns, so the fraction is an upper bound.
"""

import json
import timeit

import foldwise as fw
from benchmarks.timing import SHARED_TABLES, time_best
from foldwise.data.execution import ExecutionConfig
from foldwise.data.readers.opening import ReadOptions

STREAMED = "adult.csv.gz", "diamonds.csv.gz"


def measure_cost(file: str, target: str, memory: str | None) -> str:
    table = ExecutionConfig.from_options(memory, None, None).read(
        SHARED_TABLES / file, ReadOptions()
    )
    preparation_time = time_best(lambda: fw.Study(table, target), time_budget=1)
    total = timeit.timeit(lambda: fw.Study(table, target).fit(), number=1)
    name = file + ", streamed" * bool(memory)
    return f"{name:28} {preparation_time:5.2f} s of {total:5.1f} s: {preparation_time / total:.1%}"


if __name__ == "__main__":
    for entry in json.loads((SHARED_TABLES / "index.json").read_text())["tables"]:
        for memory in (None, "20MB") if entry["file"] in STREAMED else (None,):
            print(measure_cost(entry["file"], entry["target"], memory), flush=True)
