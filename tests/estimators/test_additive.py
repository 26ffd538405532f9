"""The additive estimators, as a user calls them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import mean_poisson_deviance
from sklearn.utils.estimator_checks import check_estimator

import foldwise as fw
from foldwise.data.partitioned_dataset import DatasetPartition, PartitionedDataset
from foldwise.model_selection.splitting import make_folds
from foldwise.parallel.partitions import InMemoryPartitions
from tests.out_of_fold import fit_with_folds

ROW_COUNT = 800
RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.uniform(-2, 2, (ROW_COUNT, 4)), RANDOM.normal(size=ROW_COUNT)
SIGNAL = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
Y = SIGNAL + NOISE / 2
FRAME = pd.DataFrame(
    {
        "age": X[:, 0],
        "dose": np.where(np.arange(ROW_COUNT) % 10, X[:, 1], np.nan),
        "region": np.where(X[:, 2] > 0, "north", np.where(X[:, 3] > 0, "east", "west")),
        "constant": 1.0,
    }
)


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2))


@pytest.fixture(scope="module")
def model():
    return fw.AdditiveRegressor().fit(X, Y)


def test_it_recovers_a_curve_and_an_interaction(model):
    effects = model.compute_effects()
    assert list(effects)[:2] == ["x1 × x2", "x0"]
    assert compute_rmse(model.predict(X), SIGNAL) < 0.12
    assert compute_rmse(effects["x0"].values[0], np.sin(2 * effects["x0"].grids[0])) < 0.1
    assert effects["x3"].degrees_of_freedom < 3 < effects["x0"].degrees_of_freedom


def test_a_line_in_a_skewed_column_costs_few_degrees_of_freedom():
    x = np.exp(X[:, :1] * 2)
    model = fw.AdditiveRegressor().fit(x, 3 * x[:, 0] + NOISE)
    assert compute_rmse(model.predict(x), 3 * x[:, 0]) < 0.1
    assert model.summary().degrees_of_freedom[0] < 5


@pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")
@pytest.mark.parametrize("column", [0, 1])
def test_predictions_are_continuous_and_linear_beyond_the_training_range(model, column):
    def predict(values):
        rows = np.repeat(X[:1], len(values), axis=0)
        rows[:, column] = values
        return model.compute_scores(model.encoding_.without_drift_checks.transform(rows))[0]

    assert abs(np.diff(predict(np.linspace(-3, 3, 6001)))).max() < 0.01
    for sign in (-1, 1):
        slopes = np.diff(predict(sign * np.arange(2.0, 7)))
        assert_allclose(slopes, slopes[0])
        assert slopes[0] != 0


@pytest.mark.parametrize("direction", ["increasing", "decreasing"])
@pytest.mark.parametrize("estimator", [fw.AdditiveRegressor, fw.AdditiveClassifier])
def test_monotone_holds_for_the_whole_score_and_beyond_the_range(estimator, direction):
    target = Y + X[:, 0] * (X[:, 1] + 0.5)
    target = target > 0 if estimator is fw.AdditiveClassifier else target
    model = estimator(monotone={0: direction}).fit(X, target)
    rows = np.repeat(X[:20], 300, axis=0)
    rows[:, 0] = np.tile(np.linspace(-4, 4, 300), 20)
    scores = model.compute_scores(model.encoding_.without_drift_checks.transform(rows))
    steps = np.diff(scores.reshape(20, 300)) * (1 if direction == "increasing" else -1)
    assert steps.min() > -1e-12
    assert ("x1", "x2") in model.interactions_
    assert (steps.sum(axis=1) > 1).all() == (direction == "increasing")


@pytest.mark.parametrize(
    ("interactions", "expected"),
    [
        (0, []),
        (1, [("dose", "region")]),
        ([("region", 0), ("constant", "age")], [("age", "region")]),
    ],
)
def test_interactions_takes_a_count_or_pairs(interactions, expected):
    model = fw.AdditiveRegressor(interactions=interactions).fit(FRAME, Y)
    assert model.interactions_ == expected


def test_a_refit_with_the_chosen_parameters_needs_no_folds(model):
    refitted = replace(model, **model.chosen_params_, cv="invalid").fit(X, Y)
    assert refitted.interactions_[0] == model.interactions_[0]
    assert_allclose(refitted.predict(X), model.predict(X), atol=0.03)


def test_a_fold_does_not_learn_from_its_validation_rows():
    folds = make_folds(3, ROW_COUNT)
    rows = folds.get_validation_indices(0)
    changed = Y.copy()
    changed[rows] += 10 * X[rows, 0] * X[rows, 3] + 10 * np.sin(9 * X[rows, 1])
    model = fw.AdditiveRegressor(interactions=1, smoothing=1)
    before, after = (fit_with_folds(model, X, y, folds).scores[0] for y in (Y, changed))
    assert_allclose(after[: len(rows)], before[: len(rows)], atol=0.03)
    assert compute_rmse(after[len(rows) :], before[len(rows) :]) > 1


def test_pure_noise_gives_no_out_of_fold_gain():
    ratios = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        x, y = random.normal(size=(200, 12)), random.normal(size=200)
        held_out = fit_with_folds(fw.AdditiveRegressor(), x, y, 5)
        ratios.append(compute_rmse(held_out.scores[0], y[held_out.row_indices]) / y.std())
    assert 1 <= np.mean(ratios) < 1.03


def test_weights_count_relatively_and_a_zero_weight_removes_a_row():
    model = fw.AdditiveRegressor(interactions=1, smoothing=1)
    expected = model.fit(X[:600], Y[:600]).predict(X[:600])
    is_kept = np.arange(ROW_COUNT) < 600
    model.fit(X * np.where(is_kept, 1, 5)[:, None], np.where(is_kept, Y, 3 - Y), 1e6 * is_kept)
    assert_allclose(model.predict(X[:600]), expected, atol=1e-6)


def test_class_weights_move_the_probabilities():
    model = fw.AdditiveClassifier(class_weight="balanced").fit(X[:, 3:], NOISE > 1)
    assert model.predict_proba(X[:, 3:]).mean(axis=0) == pytest.approx(0.5, abs=0.03)
    assert np.isnan(model.summary().p_values).all()


def test_results_do_not_depend_on_threads_or_on_the_storage_of_x():
    x = np.tile(X * (X > 0), (6, 1)) + np.repeat(np.arange(6), ROW_COUNT)[:, None] * [0, 0, 0, 0.1]
    expected = fw.AdditiveRegressor(n_jobs=1).fit(x, np.tile(Y, 6)).predict(x)
    actual = fw.AdditiveRegressor(n_jobs=3).fit(sparse.csr_array(x), np.tile(Y, 6))
    assert_array_equal(actual.predict(sparse.csr_array(x)), expected)


@pytest.mark.parametrize("estimator", [fw.AdditiveRegressor, fw.AdditiveClassifier])
def test_partitions_give_the_fit_in_memory(estimator):
    target = Y > 0 if estimator is fw.AdditiveClassifier else Y
    model, fractions = estimator(), []
    data = model.prepare_dataset(FRAME, target, 1 + (NOISE > 1), None, 3)
    expected = model.fit_dataset(replace(data, requires_held_out=True))
    expected_scores, folds = model.compute_scores(data.features), data.get_folds()
    blocks = folds.block_indices
    rows = DatasetPartition(data.features, data.target, data.weights, blocks, 0 * blocks)
    partitions = InMemoryPartitions(
        [rows.take(i) for i in np.split(np.arange(ROW_COUNT), [9, 500])]
    )
    sample = rows.take(np.arange(0, ROW_COUNT, 7))
    streamed = replace(
        data,
        features=sample.features,
        target=sample.target,
        weights=sample.weights,
        get_folds=lambda: replace(folds, block_indices=sample.block_indices),
        partitioned=PartitionedDataset.from_partitions(partitions, 3, data.family.class_count),
        requires_held_out=True,
        progress=fractions.append,
    )
    scorer = model.fit_dataset(streamed).scorers[0]
    assert_allclose(model.compute_scores(data.features), expected_scores, atol=1e-8)
    assert_allclose(scorer(data.features), expected.scorers[0](data.features), atol=1e-8)
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


DEGENERATE_TABLES = {
    "constant target": (X, 0 * Y + 0.1),
    "constant columns": (0 * X, Y),
    "five rows": (X[:5], Y[:5]),
    "no noise": (X, X.sum(axis=1)),
    "duplicate columns": (np.c_[X, X], Y),
    "binary columns": (1.0 * (X > 0), Y),
    "an outlier": (np.r_[X[1:], np.full((1, 4), 3.7e25)], Y),
    "extreme units": (1e100 * X, 1e-100 * Y),
    "more columns than rows": (RANDOM.normal(size=(30, 60)), Y[:30]),
    "targets on different scales": (X, np.c_[Y, 1e9 * NOISE, 0 * Y]),
}


@pytest.mark.parametrize("name", DEGENERATE_TABLES)
def test_a_degenerate_table_is_fitted_at_least_as_well_as_by_its_mean(name):
    x, y = DEGENERATE_TABLES[name]
    model = fw.AdditiveRegressor().fit(x, y)
    scores = model.compute_scores(model.encoding_.without_drift_checks.transform(x))
    assert ((scores - y.T).std(axis=1) <= y.std(axis=0) * 1.001 + 1e-15).all()
    assert np.isfinite(model.summary().degrees_of_freedom).all()


def test_a_rare_level_is_shrunk_and_an_unseen_one_has_the_average_effect():
    shops = np.r_[["rare"] * 2, np.char.add("s", (np.arange(ROW_COUNT - 2) % 20).astype(str))]
    y = np.r_[2, 2, NOISE[2:] + np.arange(ROW_COUNT - 2) % 2]
    model = fw.AdditiveRegressor().fit(pd.DataFrame({"shop": shops}), y)
    with pytest.warns(fw.FoldwiseWarning, match="never saw"):
        rare, unseen = model.predict(pd.DataFrame({"shop": ["rare", "new"]}))
    assert y.mean() + 0.1 < rare < 1.5
    assert unseen == pytest.approx(y.mean(), abs=0.01)


def test_prediction_intervals_cover_new_rows(model):
    low, high = model.predict_interval(X, 0.9)
    y = SIGNAL + np.random.default_rng(1).normal(size=ROW_COUNT) / 2
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.9, abs=0.04)


def test_search_selects_the_interaction():
    search = fw.Search(fw.AdditiveRegressor(smoothing=1), {"interactions": [0, 1]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"interactions": 1}


def test_the_summary_tests_only_where_that_is_valid_and_escapes_names(model):
    assert "use interactions=0" in repr(model.summary())
    assert np.isnan(model.summary().p_values).all()
    frame = pd.DataFrame({"<b>": X[:, 0], "noise": X[:, 3]})
    main_effects = fw.AdditiveRegressor(interactions=0)
    summary = main_effects.fit(frame, Y).summary()
    assert summary.terms == ("<b>", "noise")
    assert summary.p_values[0] < 1e-6 < 0.01 < summary.p_values[1]
    assert "<b>" not in summary._repr_html_()
    grouped = main_effects.fit(frame, Y, groups=np.arange(ROW_COUNT) // 4).summary()
    assert np.isnan(grouped.p_values).all()


def test_a_saved_model_keeps_its_predictions_and_effects(tmp_path):
    model = fw.AdditiveRegressor(interactions=[("dose", "region")], monotone={"age": 1})
    fw.save(model.fit(FRAME, Y), tmp_path / "model")
    loaded = fw.load(tmp_path / "model")
    assert_array_equal(loaded.predict_interval(FRAME), model.predict_interval(FRAME))
    assert_array_equal(loaded.compute_effects()["age"].low, model.compute_effects()["age"].low)
    assert repr(loaded.summary()) == repr(model.summary())
    assert loaded.fit(FRAME, Y).interactions_ == [("dose", "region")]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"interactions": "all"}, 'interactions must be "cv"'),
        ({"interactions": -1}, 'interactions must be "cv"'),
        ({"interactions": ("age", "dose")}, 'interactions must be "cv"'),
        ({"interactions": [("age", "height")]}, 'names "height"'),
        ({"interactions": [("age", 0)]}, "with itself"),
        ({"interactions": [("age", "dose")], "monotone": {"age": 1}}, 'both name "age"'),
        ({"monotone": {"region": 1}}, "requires a numeric column"),
        ({"smoothing": 0}, "smoothing must be"),
        ({"cv": "loo"}, "800 folds"),
        ({"device": "tpu"}, "device must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_invalid_parameters_are_named(parameters, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.AdditiveRegressor(**parameters).fit(FRAME, Y)


def test_too_many_coefficients_are_refused():
    with pytest.raises(fw.FoldwiseError, match="the limit is 5,000,000"):
        fw.AdditiveRegressor().fit(np.zeros((10, 500)), np.zeros((10, 500)))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma", "tweedie"])
def test_each_family_recovers_a_rate_given_the_exposure(family):
    random, exposure = np.random.default_rng(1), np.exp(X[:, 3])
    means = exposure * np.exp(2 + np.sin(2 * X[:, 0]))
    y = random.gamma(5, means / 5) if family == "gamma" else random.poisson(means)
    model = fw.AdditiveRegressor(family=family).fit(X[:, :3], y, exposure=exposure)
    assert compute_rmse(np.log(model.predict(X[:, :3], exposure=exposure)), np.log(means)) < 0.08


@pytest.mark.slow
def test_many_classes_and_a_class_that_a_fold_lacks():
    classes = np.r_[12, np.digitize(X[1:, 0] + NOISE[1:] / 20, np.linspace(-2, 2, 13)[1:-1])]
    model = fw.AdditiveClassifier().fit(X, classes)
    assert model.score(X, classes) > 0.85
    assert next(iter(model.compute_effects().values())).values.shape[0] == 13


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [fw.AdditiveRegressor, fw.AdditiveClassifier])
def test_scikit_learn_estimator_checks(estimator):
    reason = "a repeated row is more evidence than a weighted one, and so changes the penalties"
    expected = {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}
    check_estimator(estimator(cv=2), expected_failed_checks=expected, on_skip=None)


@pytest.mark.slow
def test_interactions_lower_the_deviance_of_motor_claims(shared_data):
    frame = pd.read_parquet(shared_data / "applications" / "motor_claims.parquet")
    frame, is_test = frame.drop(columns=["IDpol", "ClaimAmount"]), np.arange(len(frame)) % 4 == 3
    y, exposure = frame.pop("ClaimNb"), frame.pop("Exposure")
    model = fw.AdditiveRegressor(family="poisson", interactions=40, smoothing=1)
    model.fit(frame[~is_test], y[~is_test], exposure=exposure[~is_test])
    means = model.predict(frame[is_test], exposure=exposure[is_test])
    assert mean_poisson_deviance(y[is_test], means) < 0.306
