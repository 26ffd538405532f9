from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import KFold, ParameterGrid, ShuffleSplit, TimeSeriesSplit

from foldwise import FoldwiseError, LinearClassifier, LinearRegressor
from foldwise.data.folds import Folds
from tests.out_of_fold import fit_with_folds

MODELS = [(LinearRegressor, None), (LinearClassifier, 2), (LinearClassifier, 3)]
SPLITTERS = [KFold(4), TimeSeriesSplit(3), ShuffleSplit(5, test_size=0.3, random_state=0)]


@pytest.mark.parametrize(("estimator", "class_count"), MODELS)
@pytest.mark.parametrize("splitter", SPLITTERS, ids=lambda splitter: type(splitter).__name__)
@pytest.mark.parametrize("l1_ratio", [0, 0.7])
@pytest.mark.filterwarnings("ignore:Values are far outside the training range")
def test_folds_equal_separate_fits(generate_data, estimator, class_count, splitter, l1_ratio):
    x, y = generate_data(240, 5, class_count)
    estimator = partial(estimator, l1_ratio=l1_ratio)
    x[:, 3] = np.arange(240) >= 200  # constant in the training rows of some folds
    x[-1, 4] *= 50  # and this column's scale differs between them
    weights, alphas = np.random.default_rng(0).exponential(size=240), [1, 1e-2, 1e-4]
    splits = list(splitter.split(x))
    model = estimator(alphas)
    held_out = fit_with_folds(model, x, y, Folds.from_splits(splits, 240), sample_weight=weights)
    for fold, (train, valid) in enumerate(splits):
        valid = np.sort(valid)
        for alpha, risk in zip(alphas, model.path_.fold_risks[:, fold], strict=True):
            scores = (
                estimator(alpha)
                .fit(x[train], y[train], weights[train])
                .predict_raw_scores(x[valid])
            )
            losses = model.family_.compute_loss(scores, model.encode_target(y)[:, valid])[0]
            assert risk == pytest.approx(np.average(losses, weights=weights[valid]), rel=1e-4)
            if alpha == model.alpha_:
                assert_allclose(
                    held_out.scores[:, held_out.fold_indices == fold], scores, 1e-4, 5e-4
                )
    assert model.alpha_ == alphas[model.path_.risks.argmin()]
    assert_allclose(model.coef_, estimator(model.alpha_).fit(x, y, weights).coef_, atol=1e-7)


@pytest.mark.parametrize(("estimator", "class_count"), MODELS)
@pytest.mark.parametrize("standardize", [True, False])
def test_the_default_grid_is_as_good_as_a_very_wide_one(
    generate_data, estimator, class_count, standardize
):
    x, y = generate_data(150, 20, class_count)
    x *= 1e3
    wide = estimator(10 ** np.arange(-4, 12, 0.5), standardize=standardize).fit(x, y)
    model = estimator(standardize=standardize).fit(x, y)
    assert len(wide.path_.alphas) == 32
    assert model.alpha_ == pytest.approx(wide.alpha_)


@pytest.mark.parametrize("estimator", [LinearRegressor, LinearClassifier])
def test_the_grid_extends_up_on_noise(estimator):
    random = np.random.default_rng(1)
    model = estimator().fit(random.normal(size=(100, 30)), np.arange(100) % 2)
    assert model.path_.alphas[0] > model.alpha_ > 1


@pytest.mark.parametrize("estimator", [LinearRegressor, LinearClassifier])
def test_the_grid_extends_down_to_a_signal_in_a_small_difference(estimator):
    common, signal, noise = np.random.default_rng(0).normal(size=(3, 2000))
    x, y = np.c_[common, common + 1e-3 * signal], signal + 0.3 * noise > 0
    model = estimator().fit(x, y)
    assert model.alpha_ < 1e-8
    assert model.path_.risks.min() < 0.5 * model.path_.risks[0]


def test_the_default_path_stops_early_once_the_loss_increases(generate_data):
    path = LinearClassifier().fit(*generate_data(80, 40, 2)).path_
    assert path.alphas[-1] > 1e-3
    assert path.risks[-1] > path.risks.min()


def test_too_many_folds_raise(generate_data):
    with pytest.raises(FoldwiseError, match="20,001 fits of 3 coefficients each would take"):
        LinearClassifier(cv="loo").fit(*generate_data(20_000, 2, 2))


def test_folds_without_weight(generate_data):
    x, y = generate_data(30, 2)
    weights = np.arange(30) >= 10
    assert LinearRegressor(cv=KFold(3)).fit(x, y, weights).path_.fold_risks.shape[1] == 2
    with pytest.raises(FoldwiseError, match="trains only on rows of weight zero"):
        LinearRegressor(cv=KFold(3)).fit(x, y, ~weights)
    with pytest.raises(FoldwiseError, match="Every validation row has weight zero"):
        LinearRegressor(cv=TimeSeriesSplit(2)).fit(x, y, ~weights)


def test_the_one_standard_error_rule(generate_data):
    x, y = generate_data(100, 12)
    best, simplest = (
        LinearRegressor(l1_ratio=1, one_standard_error=rule).fit(x, y) for rule in (False, True)
    )
    path = best.path_
    limit = path.risks.min() + stats.sem(path.fold_risks[path.risks.argmin()])
    assert simplest.alpha_ == path.alphas[path.risks <= limit].max() > best.alpha_
    assert_allclose(simplest.coef_, LinearRegressor(simplest.alpha_, l1_ratio=1).fit(x, y).coef_)
    x = np.linspace(-1, 1, 200)[:, None]
    y = x[:, 0] + 0.3 * x[:, 0] ** 2 + 0.4 * np.random.default_rng(0).normal(size=200)
    models = [LinearRegressor(degree=[1, 2], one_standard_error=rule) for rule in (False, True)]
    assert [model.fit(x, y).degree_ for model in models] == [2, 1]


@pytest.mark.parametrize("shape", [(14, 4), (10, 300)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("first_factors", [(), (2, 3), (0, 3)])
def test_leave_one_out_equals_refitting(generate_data, shape, intercept, first_factors):
    (row_count, column_count), (x, y) = shape, generate_data(*shape)
    weights, factors = np.ones(row_count), np.ones(column_count)
    if first_factors:
        weights, factors[:2] = np.random.default_rng(0).exponential(size=row_count), first_factors
        x = x / x.std(axis=0)  # or the scales alone would rule out the kernel
    parameters = {"standardize": False, "fit_intercept": intercept, "penalty_factor": factors}
    model = LinearRegressor([3, 0.01], **parameters)
    held_out = fit_with_folds(model, x, y, Folds.leave_one_out(row_count), sample_weight=weights)
    for step, alpha in enumerate([3, 0.01]):
        single_alpha_model = LinearRegressor(alpha, **parameters)
        scores = [
            single_alpha_model.fit(x, y, weights * keep).predict(x)[~keep]
            for keep in ~np.eye(row_count, dtype=bool)
        ]
        assert_allclose(model.path_.fold_risks[step], (np.ravel(scores) - y) ** 2 / 2, 1e-4, 1e-7)
        assert_allclose(
            model.path_.coefs[step, 0], single_alpha_model.fit(x, y, weights).coef_, atol=1e-6
        )
        if alpha == model.alpha_:
            assert_allclose(held_out.scores[0], np.ravel(scores), atol=1e-5)


def test_leave_one_out_takes_many_rows(generate_data):
    x, y = generate_data(30_000, 3)
    z = np.c_[np.ones(30_000), x]
    q = np.linalg.qr(z)[0]
    press = np.mean(((y - q @ (q.T @ y)) / (1 - (q**2).sum(axis=1))) ** 2)
    assert LinearRegressor([0], cv="loo").fit(x, y).path_.risks[0] == pytest.approx(
        press / 2, 1e-12
    )


@pytest.mark.parametrize(("estimator", "class_count"), MODELS)
def test_candidates_that_share_a_path_equal_separate_fits(generate_data, estimator, class_count):
    x, y = generate_data(90, 3, class_count)
    grid = {"alpha": [0.01, 0.1, "cv"], "l1_ratio": [0, 1], "standardize": [True, False]}
    candidates, model = list(ParameterGrid(grid)), estimator(cv=3)
    data = model.prepare_dataset(x, y, None, None, 3)
    for candidate, actual in zip(
        candidates, model._score_candidates(data, candidates), strict=True
    ):
        expected = fit_with_folds(estimator(**candidate), x, y, data.get_folds())
        assert_allclose(actual.scores, expected.scores, atol=1e-3)
