"""Fuzz the parsers of numbers, durations, dates and labels. Only FoldwiseError may be raised.

Usage: python checks/fuzz_cells.py [SECONDS] [FIRST_SEED]

Each case mutates a few example cells, types them as a column, and reads others as its new rows.
"""

import random
import re
import sys
import time
import traceback
import warnings
from contextlib import suppress
from itertools import count

import numpy as np
import pandas as pd

from foldwise import FoldwiseError, FoldwiseWarning, read_table
from foldwise.data.inference.dates import parse_dates
from foldwise.data.inference.durations import parse_durations
from foldwise.data.inference.numbers import parse_numbers
from foldwise.preprocessing.preprocessor import Preprocessor

EXAMPLES = [
    "12|-999|9999|0.5|1e308|1e-320|inf|007|1,2|1.200 €|$1,234.50|(5)|5-|4,50,000|1 234,5|12%",
    "<0.5|90+|$ -|5 kg|1'234.5|−3|１２|٣|12 m²|123456789012345678|45322|20240131|0|---",
    "1:30|-1:30:15|6:45 PM|2h 50m|19h|1h30|PT2H5M|P1DT1S|-1 days +23:00:00|1 day, 2:03:00",
    "2024-01-31|31/01/2024|1/31/24|31.01.24|13/03/39|Jan-24|31 Jan 2024|2024年1月31日|2024Q1",
    "2021-05-01-09:30:00|20240131T140500Z|Wed Jan 31 14:05:00 2024|9:30 AM, 1 May 2021|2021-W05",
    "2021-05-01 09:30:00.123+02:00|1900-01-01|9999-12-31|00/00/0000|2024 Jan 5|05/2024|Q1 2024",
    "mW|MW|10²|102|Co|CO|a|A|yes|Yes.|NA|EU|???|+|Zoë|İ|ß|ǅ|null|",
]
FRAGMENTS = [*"0019.,:-+/ '()eETZPMhms%$€²½\0\n\t\xa0١９ſK_*<", "9" * 20, "0" * 400, "Jan", "am"]
NAMES = ["x", "date", "dob", "id", "created_at"]
OPTIONS = [
    *[{}] * 6,
    *({"decimal": mark} for mark in ".,"),
    *({"date_order": order} for order in ("dmy", "mdy", "ymd")),
]
MAX_CASE_SECONDS = 2  # of CPU time; more suggests a regular expression that backtracks


def mutate_cell(generator, cell):
    if generator.random() < 0.5:
        cell = re.sub(r"\d", lambda m: generator.choice([m[0], m[0], *"019"]), cell)
    while generator.random() < 0.25:
        start = generator.randint(0, len(cell))
        inserted = generator.choice(["", generator.choice(FRAGMENTS), cell[start:]])
        cell = cell[:start] + inserted + cell[start + generator.randint(0, 2) :]
    return cell


def draw_cells(generator, examples):
    return [
        mutate_cell(generator, generator.choice(examples))
        for _ in range(generator.choice([1, 2, 3, 12]))
    ] * generator.choice([1, 5])


def run_case(seed):
    generator = random.Random(seed)
    examples = generator.sample(generator.choice(EXAMPLES).split("|"), generator.randint(1, 3))
    cells = [mutate_cell(generator, example) for example in examples * 20]
    for parse_cells in (parse_numbers, parse_durations, parse_dates):
        parse_cells(cells)
    name, options = generator.choice(NAMES), dict(generator.choice(OPTIONS))
    if generator.random() < 0.4:
        options["kinds"] = {name: generator.choice(["number", "date", "category"])}
    if generator.random() < 0.2:
        options["na_values"] = draw_cells(generator, examples)[:2]
    training, new = (pd.DataFrame({name: draw_cells(generator, examples)}) for _ in range(2))
    with suppress(FoldwiseError):
        table = read_table(training, **options)
        with np.errstate(over="ignore", invalid="ignore"):  # in the mean of values near 1e308
            preprocessor = Preprocessor.fit(table)
        preprocessor.transform(read_table(new, like=preprocessor))


def main(seconds=30, first_seed=0):
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", FoldwiseWarning)
    deadline, failures = time.process_time() + seconds, {}
    for seed in count(first_seed):
        if (start := time.process_time()) > deadline:
            break
        try:
            run_case(seed)
            assert time.process_time() - start < MAX_CASE_SECONDS, "slow"
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            failures.setdefault(f"{frame.filename}:{frame.lineno}", f"seed {seed}: {error!r:.200}")
    print(f"{seed - first_seed:,} cases, {len(failures)} distinct failures")
    for location, description in failures.items():
        print(location, description)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
