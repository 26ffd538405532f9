"""Properties of both linear estimators."""

import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

import foldwise as fw
from foldwise import FoldwiseError, LinearClassifier, LinearRegressor
from foldwise.data.readers.read import read_table
from foldwise.model_selection.splitting import make_folds
from tests.linear.solver_options import fit_with_options
from tests.out_of_fold import fit_with_folds

parametrize_models = pytest.mark.parametrize(
    ("estimator", "class_count"),
    [(LinearRegressor, None), (LinearClassifier, 2), (LinearClassifier, 3)],
)


def add_town_column(x):
    towns = np.array(["east", "north", "west"])[np.arange(len(x)) % 5 % 3]
    return pd.DataFrame({"a": x[:, 0], "town": towns, "b": x[:, 1]})


@pytest.mark.parametrize("estimator", [LinearRegressor, LinearClassifier])
def test_scikit_learn_estimator_checks_pass(estimator):
    check_estimator(estimator(), on_skip=None)


@parametrize_models
@pytest.mark.parametrize("parameters", [{}, {"degree": 2}, {"degree": 2, "clip": True}])
def test_weights_are_frequencies(generate_data, estimator, class_count, parameters):
    x, y = generate_data(120, 2, class_count)
    counts = np.random.default_rng(0).integers(4, size=120)
    repeated = estimator(0.01, **parameters).fit(x.repeat(counts, axis=0), y.repeat(counts))
    for weights in (counts, counts * 1e11):
        weighted = estimator(0.01, **parameters).fit(x, y, weights)
        assert_allclose(weighted.coef_, repeated.coef_, atol=1e-7)
        assert_allclose(weighted.intercept_, repeated.intercept_, atol=1e-7)


@parametrize_models
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_aliased_and_constant_columns_change_no_prediction(
    generate_data, estimator, class_count, dtype
):
    x, y = generate_data(300, 3, class_count)
    x = (x + np.array([0, 20, 0])).astype(dtype)
    padded = np.column_stack([x, np.zeros(300, dtype), np.full(300, 0.1, dtype), x[:, 0] + x[:, 1]])
    for alpha, column_count in ((0, 6), ("cv", 5)):
        model = estimator(alpha).fit(padded[:200, :column_count], y[:200])
        expected = estimator(alpha).fit(x[:200], y[:200]).predict_raw_scores(x)
        assert_allclose(model.predict_raw_scores(padded[:, :column_count]), expected, atol=1e-5)
        assert not model.coef_[..., 3:5].any()


@parametrize_models
def test_scale_and_shift_of_a_column_do_not_matter(generate_data, estimator, class_count):
    x, y = generate_data(200, 3, class_count)
    x[:, 2] = np.round(32 * x[:, 2]) / 32
    transformed = x * [1e-12, 1e12, 1] + [0, 0, 2e14]
    model, plain = estimator().fit(transformed, y), estimator().fit(x, y)
    assert_allclose(model.coef_ * [1e-12, 1e12, 1], plain.coef_, atol=1e-7)
    assert_allclose(model.predict_raw_scores(transformed), plain.predict_raw_scores(x), atol=1e-6)


@parametrize_models
def test_results_are_bitwise_equal_for_any_thread_count(generate_data, estimator, class_count):
    x, y = generate_data(12_345, 60, class_count)
    serial, parallel = (estimator([1e-2, 1e-4], n_jobs=n).fit(x, y) for n in (1, 3))
    assert_array_equal(serial.coef_, parallel.coef_)
    assert_array_equal(serial.path_.fold_risks, parallel.path_.fold_risks)


@pytest.mark.parametrize(
    ("estimator", "class_count"), [(LinearRegressor, None), (LinearClassifier, 2)]
)
def test_any_layout_is_read_in_place(generate_data, estimator, class_count):
    x, y = generate_data(60_001, 60, class_count)
    x = x.astype(np.float32).astype(np.float64)
    expected = estimator([0.1]).fit(x, y).coef_
    for x_variant in (x, np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2]):
        estimator([0.1]).fit(x_variant, y)  # compiling takes memory too
        tracemalloc.start()
        model = estimator([0.1]).fit(x_variant, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < x.nbytes / 2
        assert_allclose(model.coef_, expected, atol=1e-8)
    assert_allclose(estimator([0.1]).fit(x.astype(np.float32), y).coef_, expected, atol=1e-8)


@parametrize_models
def test_categories_equal_their_one_hot_columns(generate_data, estimator, class_count):
    x, y = generate_data(200, 2, class_count)
    frame = add_town_column(x)
    one_hot = pd.get_dummies(frame).to_numpy(float)
    model = estimator().fit(frame, y)
    assert list(model.terms_) == ["a", "b", "town[east]", "town[north]", "town[west]"]
    assert_allclose(model.coef_, estimator().fit(one_hot, y).coef_, atol=1e-7)


def test_a_cached_program_retains_no_data_of_an_earlier_fit():
    random = np.random.default_rng(0)
    for shift in (0, 0, 100, 0):
        x, y = random.normal(size=(50, 3)) + shift, random.normal(size=50)
        expected = np.linalg.lstsq(np.c_[x, np.ones(50)], y)[0][:3]
        assert_allclose(
            fit_with_options(LinearRegressor(0), x, y, operator="compiled").coef_, expected
        )
        reference = weakref.ref(x)
        del x
        assert reference() is None


def test_the_degree_is_cross_validated():
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 2))
    y = x[:, 0] * x[:, 1] + 0.1 * random.normal(size=60)
    model = LinearRegressor(degree=[1, 2, 5]).fit(x, y)
    assert model.degree_ == 2
    assert model.coef_[list(model.terms_).index("x0*x1")] == pytest.approx(1, abs=0.05)
    assert_array_equal(model.path_.risks, LinearRegressor(degree=2).fit(x, y).path_.risks)


def test_clipping_bounds_the_polynomial_terms_of_an_outlier():
    x = np.random.default_rng(0).normal(size=(300, 2))
    outlier_row = [[300.0, 300.0]]
    plain, clipped = (
        LinearRegressor(degree=2, clip=clip).fit(x, np.cos(x[:, 0])) for clip in (False, True)
    )
    with pytest.warns(UserWarning, match="outside the training range"):
        assert abs(clipped.predict(outlier_row)) < 20 < 1e4 < abs(plain.predict(outlier_row))


@parametrize_models
def test_a_table_with_no_usable_column_gives_the_baseline(estimator, class_count):
    table = read_table(pd.DataFrame({"id": [f"row-{index}" for index in range(60)]}))
    y = np.arange(60) ** 2 % 7 % 3 % (class_count or 3)
    model = estimator(degree=2).fit(table, y)
    assert model.coef_.shape[-1] == len(model.terms_) == 0
    if class_count:
        assert_allclose(model.predict_proba(table)[0], np.bincount(y) / 60)
    else:
        assert_allclose(model.predict(table), y.mean())


def test_classes_of_five_four_and_one_row():
    x, y = np.arange(10.0)[:, None], np.repeat(["a", "b", "c"], [5, 4, 1])
    assert LinearClassifier().fit(x, y).predict_proba(x).shape == (10, 3)


@parametrize_models
def test_a_loaded_model_is_bitwise_equal(generate_data, estimator, class_count, tmp_path):
    x, y = generate_data(100, 2, class_count)
    frame = add_town_column(x)
    model = estimator(degree=(2, 3), clip=True).fit(frame, y)
    fw.save(model, tmp_path / "model")
    loaded = fw.load(tmp_path / "model")
    assert_array_equal(loaded.predict_raw_scores(frame), model.predict_raw_scores(frame))
    assert_array_equal(loaded.path_.risks, model.path_.risks)
    for name in ("coef_", "intercept_", "terms_", "term_scales_", "alpha_", "degree_"):
        assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True)


def test_predicting_does_not_load_the_compiler(generate_data, tmp_path):
    fw.save(LinearRegressor(0).fit(*generate_data(10, 2)), tmp_path / "model")
    script = (
        "import sys, foldwise; foldwise.load(sys.argv[1]).predict([[1., 2.]]); "
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)


def test_progress_increases_to_one(generate_data):
    x, y = generate_data(100, 2, 2)
    fractions = []
    fit_with_folds(
        LinearClassifier(degree=(1, 2)), x, y, make_folds(5, 100), progress=fractions.append
    )
    assert fractions == sorted(fractions)
    assert 0 < fractions[0] < 0.1
    assert fractions[-1] == 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        *(({"alpha": invalid}, "alpha must be") for invalid in (-1, "auto", [], [1, np.nan], None)),
        *(({"degree": invalid}, "degree must be") for invalid in (0, 1.5, (), 21)),
        ({"clip": "no"}, "clip must be True or False"),
        ({"degree": 10}, "has 184,745 products, and the limit is 20,000"),
        *(({"l1_ratio": invalid}, "l1_ratio must be") for invalid in (-0.1, 2, "l1", [])),
        *(
            ({"penalty_factor": invalid}, "each of the 10 columns")
            for invalid in (1, [1], [-1] * 10)
        ),
        ({"penalty_factor": {"age": 0}}, 'names "age", which is not a column'),
        ({"penalty_factor": [0] * 10}, "For no penalty, use alpha=0"),
    ],
)
def test_an_invalid_parameter_is_named(generate_data, parameters, message):
    with pytest.raises(FoldwiseError, match=message):
        LinearRegressor(**parameters).fit(*generate_data(20, 10))
