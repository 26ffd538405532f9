"""Generators of tables whose rows are copied, share an entity, follow each other, or do not.

Each takes a seeded generator and returns the table and fresh rows from the same source: new
originals, new entities or later dates. The target is "y".
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from scipy.signal import lfilter

NEW_ROW_COUNT = 20_000
FIRST_DAY = np.datetime64("2021-01-01")

Tables = tuple[pl.DataFrame, pl.DataFrame]
Generator = Callable[[np.random.Generator], Tables]


def draw_independent(random, row_count):
    a, b, c = random.normal(size=(3, row_count)).round(4)
    return pl.DataFrame({"a": a, "b": b, "c": c, "y": a - b / 2 + random.normal(size=row_count)})


def shuffle_rows(random, table):
    return table[random.permutation(len(table))]


def generate_independent(random, row_count=600, column=None):
    """`column` adds an irrelevant "date", a "store" with an effect, or coarse "answers"."""
    table = draw_independent(random, row_count + NEW_ROW_COUNT)
    size = len(table)
    if column == "date":
        days = np.r_[np.arange(row_count), random.integers(row_count, size=NEW_ROW_COUNT)]
        table = table.with_columns(date=FIRST_DAY + days)
    elif column == "store":
        store = random.integers(40, size=size)
        table = table.with_columns(
            pl.col("y") + random.normal(size=40)[store],
            store=np.char.add("S", store.astype(str)),
            region=np.char.add("R", (store % 4).astype(str)),
        )
    elif column == "answers":
        latent = random.normal(size=size)
        answers = np.digitize(latent + random.normal(0, 0.7, (6, size)), [-1, 0, 1])
        columns = {f"q{index}": answer for index, answer in enumerate(answers)}
        table = pl.DataFrame(columns).with_columns(y=latent + random.normal(size=size))
    return table[:row_count], table[row_count:]


def generate_copies(random, original_count=200, counts=(3,)):
    """Each original appears as often as a random one of `counts` says."""
    originals = draw_independent(random, original_count)
    indices = np.repeat(np.arange(original_count), random.choice(counts, original_count))
    return shuffle_rows(random, originals[indices]), draw_independent(random, NEW_ROW_COUNT)


def generate_entities(random, entity_count=150, key="customer_id", sizes="equal", coarse=False):
    """Each has constant columns and an effect of its own. `coarse` leaves only whole numbers."""

    def draw(count, first):
        size = np.full(count, 5) if sizes == "equal" else random.geometric(1 / 5, count)
        entity = np.repeat(np.arange(count), size)
        age, tenure = random.integers(20, 70, count), random.integers(0, 40, count)
        income, region = random.lognormal(3, 0.4, count).round(3), random.integers(4, size=count)
        effect = (age - 45) / 15 + random.normal(size=count)
        x = random.normal(size=len(entity)).round(4)
        columns = {"age": age, "region": np.char.add("R", region.astype(str))}
        columns |= {"tenure": tenure} if coarse else {"income": income}
        if key:
            numbers = first + np.arange(count)
            columns[key] = numbers if key == "member" else np.char.add("K", numbers.astype(str))
        table = pl.DataFrame(columns)[entity]
        return table.with_columns(x=x, y=effect[entity] + x + random.normal(0, 0.5, len(x)))

    return shuffle_rows(random, draw(entity_count, 1)), draw(NEW_ROW_COUNT // 5, 1 + entity_count)


def generate_series(random, day_count=1095, persistence=1.0, rows_per_day=1):
    """The noise is an AR(1) process by day, which at a `persistence` of 1 is a random walk.

    The fresh rows are many continuations of the series, each as long as the default test period.
    """
    horizon = day_count // 5
    path_count = NEW_ROW_COUNT // (horizon * rows_per_day)
    scale = 1 if persistence == 1 else (1 - persistence**2) ** 0.5
    past = lfilter([1], [1, -persistence], random.normal(0, scale, day_count + 200))[200:]
    start = np.full((path_count, 1), persistence * past[-1])
    steps = random.normal(0, scale, (path_count, horizon))
    future = lfilter([1], [1, -persistence], steps, zi=start)[0]

    def draw(days, levels):
        days, levels = np.repeat(days, rows_per_day), np.repeat(levels, rows_per_day)
        x = random.normal(size=len(days)).round(4)
        y = levels + x + random.normal(0, 0.5, len(days))
        return pl.DataFrame({"date": FIRST_DAY + days, "x": x, "y": y})

    later = np.tile(day_count + np.arange(horizon), path_count)
    return draw(np.arange(day_count), past), draw(later, future.ravel())


def binarize_target(generate: Generator) -> Generator:
    return lambda random: tuple(table.with_columns(pl.col("y") > 0.5) for table in generate(random))


# By name: the generator, and the split that suits it.
SCENARIOS: dict[str, tuple[Generator, str]] = {
    "independent": (generate_independent, "random"),
    "irrelevant date": (partial(generate_independent, column="date"), "random"),
    "irrelevant date, classes": (
        binarize_target(partial(generate_independent, column="date")),
        "random",
    ),
    "40 stores": (partial(generate_independent, row_count=1000, column="store"), "random"),
    "coarse answers": (binarize_target(partial(generate_independent, column="answers")), "random"),
    "three copies": (generate_copies, "copies"),
    "unequal copies": (
        partial(generate_copies, original_count=400, counts=(1, 1, 1, 2, 5)),
        "copies",
    ),
    "copies, classes": (binarize_target(generate_copies), "copies"),
    "named entities": (generate_entities, "groups"),
    "numbered entities": (partial(generate_entities, key="member"), "groups"),
    "obscure key": (partial(generate_entities, key="k"), "groups"),
    "no key": (partial(generate_entities, key=None), "groups"),
    "no key, coarse": (partial(generate_entities, key=None, coarse=True), "groups"),
    "unequal entities": (partial(generate_entities, sizes="geometric"), "groups"),
    "unequal, no key": (partial(generate_entities, key=None, sizes="geometric"), "groups"),
    "entities, classes": (binarize_target(partial(generate_entities, key=None)), "groups"),
    "AR(1) 0.5": (partial(generate_series, persistence=0.5), "time"),
    "AR(1) 0.8": (partial(generate_series, persistence=0.8), "time"),
    "AR(1) 0.95": (partial(generate_series, persistence=0.95), "time"),
    "AR(1) 0.8, 5 rows a day": (
        partial(generate_series, day_count=300, persistence=0.8, rows_per_day=5),
        "time",
    ),
    "AR(1) 0.8, classes": (binarize_target(partial(generate_series, persistence=0.8)), "time"),
    "random walk": (generate_series, "time"),
    "short random walk": (partial(generate_series, day_count=100), "time"),
}
