import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.utils.estimator_checks import check_estimator

import foldwise as fw
from foldwise.data.partitioned_dataset import DatasetPartition, PartitionedDataset
from foldwise.errors import TimeLimitError
from foldwise.estimators.tree_portfolio import list_tree_variants
from foldwise.parallel.partitions import InMemoryPartitions
from tests.out_of_fold import fit_with_folds

ROW_COUNT = 400
RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.uniform(-2, 2, (ROW_COUNT, 3)), RANDOM.normal(size=ROW_COUNT)
SHOPS = RANDOM.integers(20, size=ROW_COUNT)
SIGNAL = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + SHOPS % 2
Y = SIGNAL + NOISE / 2
FRAME = pd.DataFrame(
    {
        "age": X[:, 0],
        "dose": X[:, 1],
        "hours": X[:, 2],
        "income": np.where(np.arange(ROW_COUNT) % 10, RANDOM.normal(size=ROW_COUNT), np.nan),
        "shop": np.char.add("s", SHOPS.astype(str)),
    }
)
FOLDS = list(KFold(3).split(X))
OPTIONS = {"learning_rate": 0.3, "max_rounds": 30, "cv": 2, "pair_inputs": 3, "linear_start": 0.5}
OPTIONS |= {"projection_inputs": 2}
pytestmark = pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")


def create_regressor(**options):
    return fw.BoostedTreesRegressor(**OPTIONS | options)


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2))


def test_the_model_is_the_mean_of_the_fold_models_that_gave_the_scores():
    model = create_regressor(max_depth=3)
    held_out, features = fit_with_folds(model, FRAME, Y, FOLDS), model.encode_features(FRAME)
    scores = np.array([scorer(features)[0] for scorer in held_out.scorers])
    assert_allclose(held_out.scores[0], scores[held_out.fold_indices, range(ROW_COUNT)], atol=1e-5)
    assert_allclose(model.predict(FRAME), scores.mean(axis=0))
    assert compute_rmse(held_out.scores[0], SIGNAL) < 0.45 * SIGNAL.std()


@pytest.mark.parametrize("class_count", [0, 2, 6])
def test_a_folds_model_does_not_depend_on_its_validation_targets(class_count):
    y = Y.argsort().argsort() % class_count if class_count else Y
    estimator = fw.BoostedTreesClassifier if class_count else fw.BoostedTreesRegressor
    changed, rows = y.copy(), FOLDS[0][1]
    changed[rows] = y[rows[::-1]]
    expected, actual = (
        fit_with_folds(estimator(**OPTIONS, rounds=4), FRAME, target, FOLDS).scores
        for target in (y, changed)
    )
    assert_array_equal(actual[:, rows], expected[:, rows])
    assert not np.array_equal(actual, expected)


def test_levels_without_an_effect_are_not_fitted():
    frame = pd.DataFrame({"shop": pd.Categorical(np.arange(ROW_COUNT) % 80).astype(str)})
    held_out = fit_with_folds(create_regressor(), frame.astype("category"), NOISE, FOLDS)
    assert compute_rmse(held_out.scores[0], NOISE) == pytest.approx(NOISE.std(), rel=0.03)


def test_threads_and_saving_change_no_bit(tmp_path):
    y = np.digitize(Y, [0, 1])
    model = fw.BoostedTreesClassifier(**OPTIONS, n_jobs=1).fit(FRAME, y)
    rows = pd.concat([FRAME] * 6).replace({"shop": {"s0": "new"}})[: 6 * ROW_COUNT - 1]
    rows = rows[(rows.shop != "new") | (rows.age > 1)]
    fw.save(replace(model, n_jobs=2).fit(FRAME, y), tmp_path / "model")
    loaded = fw.load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(rows), model.predict_proba(rows))
    loaded.predicts_once = True
    assert_array_equal(loaded.predict_proba(rows), model.predict_proba(rows))


@pytest.mark.parametrize("part", ["forest", "levels", "start"])
def test_inconsistent_arrays_are_refused_on_load(part, tmp_path):
    model = create_regressor(rounds=2).fit(FRAME, Y)
    (member,) = model.model_.members
    arrays = {
        "forest": member.forest.features,
        "levels": member.inputs.levels.starts,
        "start": member.start.columns,
    }
    arrays[part][-1] += 1000
    fw.save(model, tmp_path / "model")
    with pytest.raises(fw.FoldwiseError, match="inconsistent arrays"):
        fw.load(tmp_path / "model")


def test_time_ordered_folds_end_in_the_fit_that_the_chosen_parameters_repeat():
    model = create_regressor(cv=TimeSeriesSplit(2)).fit(FRAME, Y)
    refitted = replace(model, **model.chosen_params_).fit(FRAME, Y)
    assert len(model.model_.members) == 1
    assert_array_equal(refitted.predict(FRAME), model.predict(FRAME))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma", "tweedie"])
def test_each_family_recovers_two_rates_from_exposures(family):
    x, exposure = 1.0 * (X[:, :1] > 0), np.random.default_rng(1).uniform(20, 60, ROW_COUNT)
    y = np.random.default_rng(2).poisson(exposure * (1 + 2 * x[:, 0]))
    model = create_regressor(family=family).fit(x, y, exposure=exposure)
    assert_allclose(model.predict([[0], [1]], exposure=10), [10, 30], rtol=0.04)


def test_weights_and_class_weights_give_weighted_frequencies():
    x, y = np.repeat([[0], [1]], 100, axis=0), np.tile([0, 0, 0, 1], 50)
    model = fw.BoostedTreesClassifier(rounds=30, learning_rate=0.5, row_fraction=1)
    model.fit(x, y, sample_weight=1 + 5 * x[:, 0] * y)
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], [1 / 4, 2 / 3], atol=1e-3)
    model = replace(model, class_weight="balanced").fit(x, y)
    assert_allclose(model.predict_proba([[0], [1]]), 0.5, atol=1e-3)


def test_a_monotone_column_stays_monotone_with_codes_pairs_and_a_linear_start():
    frame = FRAME.drop(columns="shop").assign(store=SHOPS)
    model = create_regressor(monotone={"store": "increasing", "dose": "decreasing"})
    model.fit(frame, Y + SHOPS / 5)
    by_store = np.diff([model.predict(frame.assign(store=s)) for s in range(20)], axis=0)
    by_dose = np.diff([model.predict(frame.assign(dose=d)) for d in np.linspace(-2, 2, 9)], axis=0)
    assert by_store.min() >= 0 >= by_dose.max()
    assert by_store.sum(axis=0).mean() > 2


def test_a_deadline_ends_the_fit_and_the_callback_can_cancel_it():
    model, fractions = create_regressor(linear_start=0), []
    fit_with_folds(model, X, Y, FOLDS, deadline=time.monotonic(), progress=fractions.append)
    assert model.rounds_ == 0
    assert_allclose(model.predict(X), Y.mean(), atol=0.01)
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1

    def cancel_fit(fraction):
        if 0 < fraction < 1:
            raise TimeLimitError

    with pytest.raises(TimeLimitError):
        fit_with_folds(model, X, Y, FOLDS, progress=cancel_fit)


def test_contributions_sum_to_the_predictions():
    model = create_regressor(rounds=5).fit(FRAME, Y)
    explanation = fw.explain_predictions(model, FRAME[:3])
    total = explanation.base_value + explanation.contributions.sum(axis=1)
    assert_allclose(total, model.predict(FRAME[:3]))


DEGENERATE_TABLES = {
    "constant target": (X, 0 * Y + 0.1),
    "constant columns": (0 * X, Y),
    "no usable column": (pd.DataFrame({"empty": np.nan * Y}), Y),
    "five rows": (X[:5], Y[:5]),
    "an outlier": (np.r_[X[1:], np.full((1, 3), 3.7e25)], Y),
    "more columns than rows": (RANDOM.normal(size=(30, 60)), Y[:30]),
    "targets on different scales": (X, np.c_[Y, 1e9 * NOISE, 0 * Y]),
}


@pytest.mark.parametrize("name", DEGENERATE_TABLES)
def test_a_degenerate_table_is_fitted_at_least_as_well_as_by_its_mean(name):
    x, y = DEGENERATE_TABLES[name]
    model = create_regressor(rounds=5).fit(x, y)
    model.encoding_ = model.encoding_.without_drift_checks
    assert ((model.predict(x) - y).std(axis=0) <= y.std(axis=0) * 1.01 + 1e-15).all()


def test_the_fit_does_not_depend_on_the_units():
    expected = create_regressor(rounds=5, pair_inputs=0).fit(X, Y).predict(X)
    x = 2.0**300 * X
    actual = create_regressor(rounds=5, pair_inputs=0).fit(x, Y / 2.0**300).predict(x)
    assert_allclose(actual * 2.0**300, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "value"),
    [("rounds", -1), ("rounds", "auto"), ("max_depth", 2.5), ("learning_rate", 0), ("cv", "loo")],
)
def test_an_invalid_parameter_is_named(name, value):
    with pytest.raises(fw.FoldwiseError, match=f"^{name} "):
        create_regressor(**{name: value}).fit(X, Y)


def test_a_partitioned_dataset_is_refused():
    model = create_regressor()
    data = model.prepare_dataset(X, Y, None, None, 2)
    blocks = data.get_folds().block_indices
    rows = DatasetPartition(data.features, data.target, None, blocks, 0 * blocks)
    partitioned = PartitionedDataset.from_partitions(InMemoryPartitions([rows]), 2, 0)
    with pytest.raises(fw.FoldwiseError, match="400 rows in memory"):
        model.fit_dataset(replace(data, partitioned=partitioned))


@pytest.mark.parametrize("preset", ["fast", "default", "best"])
def test_each_variant_has_valid_parameters(preset):
    data = create_regressor().prepare_dataset(FRAME, Y, None, None, 2)
    for name, parameters in list_tree_variants(preset, data).items():
        assert "trees" in name.split("_")
        model = fw.BoostedTreesRegressor(**parameters, rounds=5).fit(FRAME, Y)
        assert compute_rmse(model.predict(FRAME), Y) < Y.std()


@pytest.mark.slow
def test_predicting_imports_no_xgboost_and_a_forked_child_can_fit(tmp_path):
    fw.save(create_regressor().fit(X, Y), tmp_path / "model")
    code = """
import os, sys, numpy as np, foldwise as fw
model, x = fw.load("model"), np.random.default_rng(0).uniform(-1, 1, (99, 3))
model.predicts_once = True
y = model.predict(x)
assert not {"xgboost", "numba"} & set(sys.modules)
expected = model.fit(x, y).predict(x)
if not os.fork():
    os._exit(int((model.fit(x, y).predict(x) != expected).any()))
sys.exit(os.wait()[1] != 0)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=120)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [fw.BoostedTreesRegressor, fw.BoostedTreesClassifier])
def test_scikit_learn_estimator_checks(estimator):
    reason = "a repeated row is sampled and binned as several, and a weighted row as one"
    expected = {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}
    check_estimator(estimator(**OPTIONS), expected_failed_checks=expected, on_skip=None)
