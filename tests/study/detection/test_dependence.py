"""The default split, on the generators of benchmarks/splits.py and on harder variants."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import dependent_rows as rows
from foldwise import FoldwiseError, Study

pytestmark = pytest.mark.usefixtures("skip_plots")


def make_random(seed=0):
    return np.random.default_rng(seed)


def split_table(table, study):
    is_test = pl.int_range(len(table)).is_in(study.sealed_rows.tolist())
    return table.filter(~is_test), table.filter(is_test)


@pytest.mark.parametrize("name", rows.SCENARIOS)
def test_each_scenario_gets_its_split_in_memory_and_streamed(name):
    generate, expected = rows.SCENARIOS[name]
    table, _ = generate(make_random())
    in_memory, streamed = Study(table, "y"), Study(table, "y", memory="40kB")
    assert in_memory.reading.split == streamed.reading.split == expected
    assert "partitions" in str(streamed.reading)
    assert in_memory.sealed_rows.tolist() == streamed.sealed_rows.tolist()
    assert str(in_memory.reading).count("Split: ") == 1


@pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")
@pytest.mark.parametrize("memory", [None, "200kB"])
@pytest.mark.parametrize("name", ["three copies", "named entities", "no key", "AR(1) 0.8"])
def test_the_interval_covers_the_loss_on_new_rows(name, memory):
    table, new_rows = rows.SCENARIOS[name][0](make_random())
    study = Study(table, "y", models="linear", memory=memory).fit()
    loss = np.sqrt(np.mean((study.model.predict(new_rows) - new_rows["y"].to_numpy()) ** 2))
    interval = study.test().metrics["rmse"]
    assert interval.low < loss < interval.high
    assert interval.method != "studentised bootstrap"  # which takes rows for independent


@given(st.integers(20, 150), st.integers(2, 6), st.integers(0, 99), st.booleans())
def test_copies_are_never_in_both_the_training_and_the_test_set(
    original_count, copy_count, seed, has_row_number
):
    table, _ = rows.generate_copies(make_random(seed), original_count, (copy_count,))
    table = table.with_row_index("n") if has_row_number else table
    training, test = split_table(table, Study(table, "y", seed=seed))
    assert set(training["y"]).isdisjoint(test["y"])
    assert test["y"].n_unique() == round(original_count / 5)


@pytest.mark.parametrize("layout", [np.tile, np.repeat])
def test_copies_are_found_in_a_regular_layout(layout):
    table = rows.draw_independent(make_random(), 200)[layout(np.arange(200), 3)]
    assert Study(table, "y").reading.split == "copies"


@pytest.mark.parametrize("inputs", [["age", "region", "children"], ["x"]])
def test_copies_are_found_among_few_or_coarse_columns(inputs):
    random, sizes = make_random(), {"age": 60, "region": 4, "children": 5, "x": 10**6, "y": 2}
    table = pl.DataFrame({name: random.integers(sizes[name], size=1000) for name in [*inputs, "y"]})
    assert Study(table, "y").reading.split == "random"
    assert Study(pl.concat([table] * 3), "y").reading.split == "copies"


@pytest.mark.parametrize("dropped", [[], ["machine"]])
def test_large_entities_are_found_by_their_constant_columns(dropped):
    random, entity = make_random(), np.repeat(np.arange(30), 60)
    age, height, effect = random.normal(size=(3, 30)).round(3)[:, entity]
    table = pl.DataFrame({"machine": entity.astype(str), "age": age, "height": height})
    table = table.with_columns(x=random.normal(size=1800), y=effect + random.normal(size=1800))
    assert Study(table.drop(dropped), "y").reading.split == "groups"


@pytest.mark.parametrize("key", ["customer_id", "member", "email", "k"])
def test_a_key_is_no_input_so_new_entities_are_predicted(key):
    table, new_rows = rows.generate_entities(make_random(), key=key)
    table = table.with_columns(login=pl.format("u{}", key))
    study = Study(table, "y", models="linear").fit()
    training, test = split_table(table, study)
    assert set(training[key]).isdisjoint(test[key])
    assert sorted(study.model.feature_names_in_) == ["age", "income", "region", "x"]
    assert np.corrcoef(study.model.predict(new_rows[:200]), new_rows["y"][:200])[0, 1] > 0.6


@pytest.mark.parametrize("is_sorted", [True, False])
def test_entities_are_found_from_a_sample_of_a_long_table(is_sorted):
    table, _ = rows.generate_entities(make_random(), entity_count=30_000)
    table = table.sort("customer_id") if is_sorted else table
    assert Study(table, "y").reading.group == "customer_id"


def test_a_subject_s_name_and_similar_targets_suffice():
    table, _ = rows.generate_entities(make_random(), key="patient")
    assert Study(table.select("patient", "x", "y"), "y").reading.group == "patient"


@pytest.mark.parametrize("name", ["store", "store_id"])
@pytest.mark.parametrize("is_numbered", [False, True])
def test_a_store_with_an_effect_stays_an_input(name, is_numbered):
    table, _ = rows.generate_independent(make_random(), 1000, "store")
    table = table.with_columns(pl.col("store").str.slice(1).cast(int)) if is_numbered else table
    assert Study(table.rename({"store": name}), "y").reading.split == "random"


def test_columns_derived_from_a_number_are_no_entity():
    random = make_random()
    age = random.integers(20, 90, 700)
    y = np.sin(age / 8) + random.normal(0, 0.3, 700)
    table = pl.DataFrame({"age": age, "log_age": np.log(age), "squared": age**2, "y": y})
    assert Study(table, "y").reading.split == "random"


@pytest.mark.parametrize("effect", ["weekend", "season"])
def test_a_calendar_effect_is_no_dependence(effect):
    table, _ = rows.generate_independent(make_random(), 1095, "date")
    effects = {
        "weekend": pl.col("date").dt.weekday() > 5,
        "season": (pl.int_range(1095) / 58.1).sin(),
    }
    assert Study(table.with_columns(pl.col("y") + 2 * effects[effect]), "y").reading.time is None


@pytest.mark.parametrize("name", ["study_time", "price_per_day", "year_built"])
def test_a_file_sorted_by_a_measurement_is_not_split_in_time(name):
    table = rows.draw_independent(make_random(), 400).sort("a").rename({"a": name})
    assert Study(table, "y").reading.split == "random"


def test_a_short_panel_of_separate_walks_is_split_in_time():
    random = make_random()
    columns = {"country": np.char.add("C", np.repeat(np.arange(50), 10).astype(str))}
    columns |= {"year": np.tile(np.arange(2010, 2020), 50), "x": random.normal(size=500)}
    table = pl.DataFrame(columns).with_columns(
        y=random.normal(size=(50, 10)).cumsum(axis=1).ravel()
    )
    assert Study(table, "y").reading.time == "year"


def test_a_file_sorted_by_its_target_is_not_split_in_time():
    table, _ = rows.generate_independent(make_random(), 600, "date")
    monthly = table.with_columns(pl.col("date").dt.month_start()).sort("y")
    assert Study(monthly, "y").reading.split == "random"


WALK, _ = rows.generate_series(make_random(), 400)
WALKS = {
    "shuffled": WALK.sample(fraction=1, shuffle=True, seed=0),
    "newest first": WALK.reverse(),
    "numbered days": WALK.with_columns(date=np.arange(400)).rename({"date": "day"}),
    "Unix time": WALK.with_columns(pl.col("date").dt.epoch("s")).rename({"date": "ts"}),
    "quarters": WALK.with_columns(
        date=pl.format("{}Q{}", 1900 + pl.int_range(400) // 4, 1 + pl.int_range(400) % 4)
    ),
    "yesterday's value": WALK.with_columns(pl.col("y").cum_sum()).with_columns(
        lag=pl.col("y").shift()
    ),
    "a missing date": WALK.with_columns(pl.when(pl.int_range(400) != 390).then("date")),
    "another date": WALK.with_columns(opened=WALK["date"].shuffle(0)),
    "a row number": WALK.with_row_index("n"),
    "copied": pl.concat([WALK, WALK]),
}


@pytest.mark.parametrize("name", WALKS)
def test_a_random_walk_is_split_in_time(name):
    study = Study(table := WALKS[name], "y")
    training, test = split_table(table, study)
    time = study.reading.time
    assert time in ("date", "day", "ts") and training[time].max() < test[time].min()
    assert not [
        finding for finding in study.findings if "leak" in finding or "Duplicate" in finding
    ]


def test_persistent_errors_are_reported_and_widen_the_interval():
    result = Study(WALK, "y", models="linear", alpha=1).fit().test()
    assert result.metrics["rmse"].high > 2 * result.metrics["rmse"].estimate
    assert "errors persist" in result.notes[-1]


def make_panel(first_days):
    """Entities of ten daily rows each, on top of one random walk."""
    random, count = make_random(), len(first_days)
    entity = np.repeat(np.arange(count), 10)
    days = first_days[entity] + np.tile(np.arange(10), count) * (1 if first_days.any() else 30)
    days += random.integers(0, 1 if first_days.any() else 30, len(days))
    y = random.normal(size=700).cumsum()[days] / 3 + 2 * random.normal(size=count)[entity]
    columns = {"customer": np.char.add("K", entity.astype(str)), "date": rows.FIRST_DAY + days}
    return pl.DataFrame(columns).with_columns(x=random.normal(size=len(y)), y=y)


def test_entities_with_late_start_times_are_split_by_time_and_group():
    assert Study(make_panel(np.arange(0, 600, 4)), "y").reading.split == "time and groups"


def test_a_panel_is_split_in_time_and_its_entities_are_reported():
    study = Study(make_panel(np.zeros(100, int)), "y")
    assert study.reading.split == "time"
    assert '--group "customer"' in study.findings[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [("three copies", "Duplicate rows"), ("no key", "one entity"), ("AR(1) 0.8", '--time "date"')],
)
def test_a_requested_random_split_is_used_and_the_test_repeats_its_finding(name, text):
    table, _ = rows.SCENARIOS[name][0](make_random())
    study = Study(table, "y", models="linear", split="random").fit()
    assert study.reading.split == "random"
    assert text in study.findings[0] and study.findings[0] in study.test().notes
    assert "split='random'" in study.result.command


def test_copies_that_share_a_given_time_are_no_finding():
    table, _ = rows.generate_independent(make_random(), 200, "date")
    assert Study(pl.concat([table, table]), "y", time="date").findings == []


def test_a_later_fit_keeps_the_detected_split(tmp_path):
    table, _ = rows.generate_entities(make_random(), key=None)
    first = Study(table, "y", models="linear", out=tmp_path).fit()
    later = Study(table, "y", models="linear", out=tmp_path, drop=["income", "age"]).fit()
    assert later.sealed_rows.tolist() == first.sealed_rows.tolist()
    assert Study.open(tmp_path).test().metrics["rmse"].method.endswith("by groups")
    with pytest.raises(FoldwiseError, match=r"--split auto, so this fit could train"):
        Study(table, "y", out=tmp_path, split="random")


def test_a_format_1_study_keeps_its_split_and_names_the_copies(tmp_path):
    fixtures = Path(__file__).parents[2] / "store" / "formats" / "1"
    table = pl.read_json(fixtures / "expected.json")["table"].struct.unnest().explode(pl.all())
    table = pl.concat([table, table]).select("size", "colour", "day", "value")
    assert Study(table, "value").reading.split == "copies"
    study = Study(table, "value", out=shutil.copytree(fixtures / "copies", tmp_path / "study"))
    assert (study.reading.split, study.findings[0][:14]) == ("random", "Duplicate rows")
