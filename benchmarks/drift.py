"""How often drift is flagged, by simulation, and the time of `evaluate` against `predict`.

`python -m benchmarks.drift [RUNS]` prints the rates, and `python -m benchmarks drift` the times.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

import foldwise as fw
from benchmarks.timing import Comparison, time_interleaved
from foldwise.data.column import Column, ColumnType
from foldwise.data.table import Table
from foldwise.estimators.baseline import BaselineRegressor

COLUMN_COUNT, SHIFTED_ROW_COUNT, TIMED_ROW_COUNT = 20, 500, 1_000_000
MAX_FALSE_ALARM_RATE, MIN_POWER = 0.05, 0.95

Sampler = Callable[[np.random.Generator, int], np.ndarray]


def draw_zipf(random: np.random.Generator, size: int) -> np.ndarray:
    weights = 1 / np.arange(1, 2001)
    return random.choice(len(weights), size, p=weights / weights.sum())


# With each one's standard deviation.
NUMBERS: dict[str, tuple[Sampler, float]] = {
    "normal": (lambda random, size: random.normal(size=size), 1),
    "uniform": (lambda random, size: random.random(size), 12**-0.5),
    "skewed": (lambda random, size: random.lognormal(size=size), (np.e**2 - np.e) ** 0.5),
    "ties": (lambda random, size: random.poisson(3, size), 3**0.5),
    "binary": (lambda random, size: random.random(size) < 0.2, 0.4),
    "missing": (
        lambda random, size: np.where(random.random(size) < 0.1, np.nan, random.normal(size=size)),
        1,
    ),
}
LEVELS: dict[str, Sampler] = {
    "5 levels": lambda random, size: random.integers(5, size=size),
    "300 levels": lambda random, size: random.integers(300, size=size),
    "Zipf levels": draw_zipf,
}
MIXED = (*NUMBERS, *LEVELS)
_LABELS = tuple(f"level {index}" for index in range(2000))


class Scenario(NamedTuple):
    sources: tuple[str, ...]  # which the columns take in turn
    training_count: int
    new_count: int
    column_count: int = COLUMN_COUNT
    group_size: int = 1  # the rows of a group are equal in every second column

    def __str__(self) -> str:
        sources = "mixed" if self.sources == MIXED else ", ".join(self.sources)
        groups = f", in groups of {self.group_size}" * (self.group_size > 1)
        return (
            f"{self.column_count} x {sources}{groups}; {self.training_count:,} training and "
            f"{self.new_count:,} new rows"
        )

    def draw_table(self, random: np.random.Generator, row_count: int) -> Table:
        columns = []
        for index in range(self.column_count):
            source, repeats = (
                self.sources[index % len(self.sources)],
                self.group_size ** (index % 2),
            )
            sampler = LEVELS[source] if source in LEVELS else NUMBERS[source][0]
            values = sampler(random, row_count // repeats).repeat(repeats)
            columns.append(
                Column(f"x{index}", ColumnType.category, values.astype(np.int32), _LABELS)
                if source in LEVELS
                else Column(f"x{index}", ColumnType.number, values.astype(float))
            )
        return Table(tuple(column.drop_unused_levels() for column in columns), row_count)

    def get_groups(self, row_count: int) -> np.ndarray | None:
        return np.arange(row_count) // self.group_size if self.group_size > 1 else None


FRESH_SCENARIOS = [
    *(Scenario((name,), 1000, 500) for name in MIXED),
    *(Scenario(MIXED, size, 500) for size in (15, 30, 200, 20_000)),
    Scenario(MIXED, 1000, 10),
    Scenario(MIXED, 30, 100_000, 9),
    Scenario(MIXED, 2000, 100_000, 9),
    *(Scenario((name,), 200, 50_000, 1) for name in MIXED),
    Scenario(MIXED, 2000, 1000, group_size=20),
]
SHIFTED_SCENARIOS = [
    *(Scenario((name, *MIXED), 2000, SHIFTED_ROW_COUNT) for name in NUMBERS),
    *(Scenario(("normal",), size, SHIFTED_ROW_COUNT) for size in (100, 200, 300, 500)),
]


def shift_column(random: np.random.Generator, table: Table, source: str) -> Table:
    """Raise the mean of the first column by half a standard deviation. A binary one stays so."""
    column, shift = table.columns[0], NUMBERS[source][1] / 2
    values = column.values + shift
    if source == "binary":
        values = 1.0 * (random.random(len(column)) < 0.2 + shift)
    return table.replace_column(Column(column.name, column.kind, values))


def measure_rate(scenario: Scenario, run_count: int, is_shifted: bool = False) -> float:
    """Return the fraction of runs that flag any column, or the shifted one. Each fits anew."""
    random, count = np.random.default_rng(0), 0
    for _ in range(run_count):
        sizes = scenario.training_count, scenario.new_count
        training, new_rows = (scenario.draw_table(random, size) for size in sizes)
        training_groups, groups = map(scenario.get_groups, sizes)
        model = BaselineRegressor().fit(training, random.random(sizes[0]), groups=training_groups)
        if is_shifted:
            new_rows = shift_column(random, new_rows, scenario.sources[0])
        drifted = fw.detect_drift(model, new_rows, groups=groups).drifted_columns
        count += "x0" in drifted if is_shifted else bool(drifted)
    return count / run_count


def write_tables(directory: Path) -> None:
    random = np.random.default_rng(0)
    for name, row_count in (("training", 20_000), ("new", TIMED_ROW_COUNT)):
        numbers = random.normal(size=(16, row_count)).round(4)
        levels = np.array(list("abcdefgh"))[random.integers(8, size=(4, row_count))]
        scores = numbers[:4].sum(axis=0) + (levels[0] == "a")
        columns = {f"x{index}": values for index, values in enumerate([*numbers, *levels])}
        columns["class"] = np.where(scores > random.logistic(size=row_count), "yes", "no")
        columns["amount"] = (scores + random.normal(size=row_count)).round(4)
        pyarrow.csv.write_csv(pa.table(columns), directory / f"{name}.csv")


def run_command(*arguments: object) -> None:
    command = [sys.executable, "-m", "foldwise", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def iter_comparisons() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as name:
        write_tables(directory := Path(name))
        for target, other in (("class", "amount"), ("amount", "class")):
            study, rows = directory / target, directory / "new.csv"
            options = {"drop": other, "models": "linear", "trees": False, "out": study}
            fw.Study(directory / "training.csv", target, **options).fit()
            seconds, predict_seconds = time_interleaved(
                partial(run_command, "evaluate", study, rows),
                partial(run_command, "predict", study, rows, "--out", directory / "out.csv"),
            )
            label = f"evaluate, {TIMED_ROW_COUNT:,} rows of {COLUMN_COUNT} columns, {target}"
            yield Comparison(label, seconds, {"predict": predict_seconds}, 0.5)


if __name__ == "__main__":
    run_count = int(sys.argv[1]) if sys.argv[1:] else 200
    print(f"Fresh samples with a drifted column (at most {MAX_FALSE_ALARM_RATE:.0%}):")
    for scenario in FRESH_SCENARIOS:
        print(f"  {measure_rate(scenario, run_count):6.1%}  {scenario}", flush=True)
    print(f"Shifts of half a standard deviation that are found (at least {MIN_POWER:.0%}):")
    for scenario in SHIFTED_SCENARIOS:
        label = f"{scenario.sources[0]}; {scenario.training_count:,} training rows"
        print(f"  {measure_rate(scenario, run_count, True):6.1%}  {label}", flush=True)
