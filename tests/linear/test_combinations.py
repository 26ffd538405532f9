"""Options that are seldom used together, against closed forms and peers."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import foldwise as fw


def compute_variances(x, weights):
    return np.average((x - np.average(x, 0, weights)) ** 2, 0, weights)


def solve_ridge(x, y, weights, penalties, intercept):
    """(1 + columns, ...) by least squares on the rows augmented with the penalty's square root."""
    z, roots = np.c_[np.full(len(x), float(intercept)), x], np.sqrt(weights / weights.sum())
    augmented = np.vstack([z * roots[:, None], np.diag(np.sqrt(np.r_[0, penalties]))])
    right_side = np.concatenate([(y.T * roots).T, np.zeros((z.shape[1], *y.shape[1:]))])
    reference = np.linalg.lstsq(augmented, right_side, rcond=1e-11)[0]
    reference[0] *= intercept
    return reference


def draw_classes(x, class_count, random):
    scores = x[:, :3] @ random.normal(size=(3, class_count)) / 2
    return (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def make_three_folds(row_count):
    return [
        (np.flatnonzero(np.arange(row_count) % 3 != k), np.arange(k, row_count, 3))
        for k in range(3)
    ]


CONVERTERS = {"float32": lambda x: x.astype(np.float32), "sparse": sparse.csr_array}


@pytest.mark.parametrize("input_type", CONVERTERS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_wide_ridge_of_several_targets(input_type, intercept, standardize):
    random = np.random.default_rng(1)
    x = random.normal(size=(45, 300)) * (random.random((45, 300)) < 0.7)
    x = (x * random.uniform(0.3, 3, 300)).astype(np.float32).astype(float)
    y = (x[:, :3] + random.normal(size=(45, 3))) * [1, 100, 0.01] + [0, 500, 1]
    weights, factors = (np.arange(45) % 4).astype(float), random.uniform(0.5, 2, 300)
    model = fw.LinearRegressor(
        [10, 0.01],
        fit_intercept=intercept,
        standardize=standardize,
        penalty_factor=factors,
        cv=make_three_folds(45),
    ).fit(CONVERTERS[input_type](x), y, weights)

    def fit_reference(rows, alpha):
        term_variances = compute_variances(x[rows], weights[rows]) if standardize else 1
        return solve_ridge(
            x[rows], y[rows], weights[rows], alpha * factors * term_variances, intercept
        )

    for step, alpha in enumerate([10, 0.01]):
        for fold, (train, valid) in enumerate(make_three_folds(45)):
            reference = fit_reference(train, alpha)
            losses = ((reference[0] + x[valid] @ reference[1:] - y[valid]) ** 2).sum(axis=1) / 2
            expected = np.average(losses, weights=weights[valid])
            assert_allclose(model.path_.fold_risks[step, fold], expected, rtol=1e-3)
    expected = fit_reference(np.arange(45), model.alpha_)[1:]
    size = abs(expected).max(axis=0)
    assert_allclose(model.coef_.T / size, expected / size, atol=1e-5)


@pytest.mark.parametrize("input_type", CONVERTERS)
@pytest.mark.parametrize(("class_count", "intercept"), [(2, True), (3, True), (3, False)])
def test_wide_classes_with_class_weights(input_type, class_count, intercept):
    random = np.random.default_rng(2)
    x = random.normal(size=(60, 300)) * (random.random((60, 300)) < 0.7)
    x = x.astype(np.float32).astype(float)
    y, weights = draw_classes(x, class_count, random), (np.arange(60) % 4).astype(float)
    by_class = {label: 1.0 + 2 * label for label in range(class_count)}
    model = fw.LinearClassifier(
        [1, 0.1, 0.01],
        fit_intercept=intercept,
        standardize=False,
        class_weight=by_class,
        cv=make_three_folds(60),
    ).fit(CONVERTERS[input_type](x), y, weights)
    total_weights = weights * (1 + 2 * y)

    def fit_peer(rows, alpha):
        peer_alpha = alpha * total_weights[rows].sum()
        return LogisticRegression(
            alpha=peer_alpha, fit_intercept=intercept, solver="newton-cg", tol=1e-10, max_iter=500
        ).fit(x[rows], y[rows], total_weights[rows])

    assert_allclose(model.coef_, fit_peer(np.arange(60), model.alpha_).coef_, atol=1e-5)
    train, valid = make_three_folds(60)[1]
    probabilities = fit_peer(train, 0.01).predict_proba(x[valid])[np.arange(20), y[valid]]
    expected = np.average(-np.log(probabilities), weights=total_weights[valid])
    assert_allclose(model.path_.fold_risks[2, 1], expected, rtol=5e-3)


@pytest.mark.parametrize("column_count", [8, 270])
@pytest.mark.parametrize("is_unpenalized", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_leave_one_out_with_zero_weights_and_unpenalized_aliased_levels(
    column_count, is_unpenalized, intercept
):
    random = np.random.default_rng(3)
    x = np.c_[np.eye(3)[np.arange(24) % 3], 20 + random.normal(size=(24, column_count))]
    y = x[:, [0, 3]] + random.normal(size=(24, 2))
    weights, factors = (np.arange(24) % 4).astype(float), np.ones(3 + column_count)
    factors[:3] = not is_unpenalized
    model = fw.LinearRegressor([0.3], fit_intercept=intercept, penalty_factor=factors, cv="loo")
    model.fit(x, y, weights)
    penalties, expected = 0.3 * factors * compute_variances(x, weights), []
    for row in np.flatnonzero(weights)[:6]:
        reference = solve_ridge(x, y, weights * (np.arange(24) != row), penalties, intercept)
        expected.append(((reference[0] + x[row] @ reference[1:] - y[row]) ** 2).sum() / 2)
    assert_allclose(model.path_.fold_risks[0, :6], expected, rtol=1e-5)
    reference, new = (
        solve_ridge(x, y, weights, penalties, intercept),
        x + np.r_[0, 0, 0, [0.1] * column_count],
    )
    assert_allclose(model.predict(new), reference[0] + new @ reference[1:], atol=1e-5)


@pytest.mark.parametrize("alpha", [0, [0]], ids=["newton_cholesky", "lbfgs"])
@pytest.mark.parametrize("intercept", [True, False])
def test_softmax_table_with_weights_and_an_aliased_column(alpha, intercept):
    random = np.random.default_rng(5)
    x = random.normal(size=(400, 3))
    y, weights = draw_classes(x, 3, random), np.arange(400) % 3
    x = x * [1, 100, 0.01] + [30 * intercept, 0, 0]
    model = fw.LinearClassifier(alpha, fit_intercept=intercept)
    summary = model.fit(np.c_[x, 2 * x[:, 1]], y, weights).summary(frequency_weights=True)
    z = np.c_[np.ones(400), x] if intercept else x
    peer = sm.MNLogit(y.repeat(weights), z.repeat(weights, axis=0)).fit(disp=0, tol=1e-10)
    assert_allclose(summary.estimates[:, :-1], peer.params.T, rtol=1e-4, atol=1e-7)
    assert_allclose(summary.std_errors[:, :-1], peer.bse.T, rtol=1e-5)


def test_clustered_errors_of_several_targets_after_leave_one_group_out():
    random = np.random.default_rng(6)
    x, groups = random.normal(size=(120, 3)), np.arange(120) // 8
    y = x[:, :2] + random.normal(size=(120, 2))
    weights = np.arange(120) % 3 * (groups != 4)
    model = fw.LinearRegressor([0], fit_intercept=False, cv="loo")
    summary = model.fit(sparse.csr_array(x), y, weights, groups).summary(frequency_weights=True)
    for target in range(2):
        peer = sm.OLS(y[:, target].repeat(weights), x.repeat(weights, axis=0)).fit(
            cov_type="cluster", cov_kwds={"groups": groups.repeat(weights)}
        )
        assert_allclose(summary.std_errors[target], peer.bse, rtol=1e-7)


@pytest.mark.parametrize("shape", [(600, 40), (60, 300)])
@pytest.mark.parametrize(("class_count", "l1_ratio"), [(2, 1), (3, 0.5), (3, 0)])
def test_every_alpha_of_a_path_with_an_unpenalized_column_is_optimal(shape, class_count, l1_ratio):
    random = np.random.default_rng(7)
    x = random.normal(size=shape)
    y, weights = draw_classes(x, class_count, random), np.arange(len(x)) % 3.0
    x, factors = x * random.uniform(0.1, 10, shape[1]), random.uniform(0.5, 2, shape[1])
    factors[-1] = 0
    path = (
        fw.LinearClassifier(
            np.geomspace(0.3, 0.01, 10).tolist(), l1_ratio=l1_ratio, penalty_factor=factors, cv=3
        )
        .fit(x, y, weights)
        .path_
    )
    scales, observed = np.sqrt(compute_variances(x, weights)), np.eye(class_count)[y]
    z = (x - np.average(x, 0, weights)) / scales
    for alpha, intercepts, coefs in zip(path.alphas, path.intercepts, path.coefs, strict=True):
        scores, w = intercepts + x @ coefs.T, coefs * scales
        residuals = (
            expit(scores) - observed[:, 1:] if class_count == 2 else softmax(scores, 1) - observed
        )
        gradient = residuals.T * weights / weights.sum() @ z + alpha * factors * (1 - l1_ratio) * w
        l1_weights = alpha * factors * l1_ratio
        assert (abs(gradient + l1_weights * np.sign(w)) - l1_weights * (w == 0)).max() < 2e-4
