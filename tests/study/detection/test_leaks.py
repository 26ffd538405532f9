import numpy as np
import polars as pl
import pytest

from benchmarks.dependent_rows import draw_independent, generate_entities
from foldwise import FoldwiseError, Study


def add_proxy(random, table, correlation):
    noise = random.normal(0, table["y"].std() * (correlation**-2 - 1) ** 0.5, len(table))
    return table.with_columns(copy=pl.col("y") + noise)


def add_flipped_label(random, table, threshold):
    label = table["y"].to_numpy() > threshold
    is_flipped = random.permutation(len(table)) < len(table) / 100
    return table.with_columns(y=label, copy=np.where(label ^ is_flipped, "closed", "open"))


LEAKS = {
    "twice the target": lambda random, table: table.with_columns(copy=2 * pl.col("y")),
    "a proxy": lambda random, table: add_proxy(random, table, 0.995),
    "a proxy of a skewed target": lambda random, table: add_proxy(
        random, table.with_columns((pl.col("y") / 2).exp()), 0.997
    ),
    "a flipped label": lambda random, table: add_flipped_label(random, table, 0),
    "a flipped rare label": lambda random, table: add_flipped_label(random, table, 2.4),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_stops_the_fit(name):
    for random in map(np.random.default_rng, range(20)):
        study = Study(LEAKS[name](random, draw_independent(random, 800)), "y")
        with pytest.raises(FoldwiseError, match=r'--drop "copy".*--allow-leak "copy"'):
            study.fit()


@pytest.mark.parametrize("name", LEAKS)
def test_a_sole_input_is_no_leak(name):
    random = np.random.default_rng(0)
    table = LEAKS[name](random, draw_independent(random, 800))
    assert Study(table, "y", drop=["a", "b", "c"]).findings == []


def test_a_strong_input_is_no_leak():
    random = np.random.default_rng(0)
    assert Study(add_proxy(random, draw_independent(random, 800), 0.98), "y").findings == []


def test_an_entity_s_constant_column_is_no_leak():
    table, _ = generate_entities(np.random.default_rng(0))
    table = table.with_columns(pl.col("y").mean().over("customer_id") > 0)
    assert (
        Study(pl.concat([table.with_columns(pl.col("x") + k) for k in range(8)]), "y").findings
        == []
    )
