"""The matrix-free fit solves the problem that a dense design matrix states."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint, minimize

import foldwise as fw
from foldwise.additive.design import BinnedDesign
from foldwise.additive.fitting import Settings, fit_additive
from foldwise.additive.inference import describe_terms

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3))
SIGNAL = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2
WEIGHTS = RANDOM.uniform(0.5, 2, 400)
PROBLEMS = {
    "gaussian": (fw.AdditiveRegressor(), SIGNAL + RANDOM.normal(size=400)),
    "poisson": (fw.AdditiveRegressor(family="poisson"), RANDOM.poisson(np.exp(SIGNAL))),
    "logistic": (fw.AdditiveClassifier(), RANDOM.logistic(size=400) / 2 < SIGNAL),
    "softmax": (fw.AdditiveClassifier(), np.digitize(SIGNAL + RANDOM.normal(size=400), [-1, 1])),
}


def build_matrix(values, pairs, bins):
    blocks = [values[a][bins[a], :, None] * values[b][bins[b], None, :] for a, b in pairs]
    return np.hstack([block.reshape(bins.shape[1], -1) for block in blocks])


def fit_problem(name, interactions, signs=(0, 0, 0)):
    """Return the fit, its binned data and its dense design matrix."""
    model, y = PROBLEMS[name]
    data = model.prepare_dataset(X, y, WEIGHTS, None, 2)
    fit = fit_additive(data, Settings(interactions, 1.0, np.array(signs), 1))
    values, binned = [marginal.values for marginal in fit.state.marginals], fit.state.rows.data
    return fit, binned, build_matrix(values, fit.state.pairs, binned.features.codes.T)


@pytest.mark.parametrize("lane_count", [1, 8, 11])
def test_products_equal_those_of_the_dense_matrix(lane_count):
    random = np.random.default_rng(lane_count)
    values = [np.ones((1, 1)), random.normal(size=(7, 3)), random.normal(size=(5, 4))]
    pairs = [(0, 0), (0, 2), (1, 2), (0, 1)]
    bins = np.array([random.integers(len(matrix), size=50) for matrix in values], np.uint16)
    design, matrix = BinnedDesign.from_pairs(values, pairs), build_matrix(values, pairs, bins)
    coefficients, rows = (random.normal(size=(lane_count, size)) for size in matrix.shape[::-1])
    assert_allclose(design.multiply(bins, coefficients), coefficients @ matrix.T)
    assert_allclose(design.multiply_transposed(bins, rows), rows @ matrix)
    assert_allclose(design.multiply_transposed(bins, rows, squared=True), rows @ matrix**2)


@pytest.mark.parametrize("signs", [(0, 0, 0), (1, 0, 0), (-1, 0, 0)])
@pytest.mark.parametrize("name", ["gaussian", "logistic"])
def test_each_fold_is_within_its_tolerance_of_the_constrained_minimum(name, signs):
    check_minimum(name, signs)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["poisson", "softmax"])
def test_other_families_are_within_the_tolerance_of_the_minimum(name):
    check_minimum(name, (0, 0, 0))


def check_minimum(name, signs):
    fit, data, matrix = fit_problem(name, [(1, 2)], signs)
    state, family = fit.state, data.family
    for fold in (0, -1):
        weights = WEIGHTS / WEIGHTS.mean() * state.rows.train[fold][data.get_folds().block_indices]
        penalties, start = state.penalties[fold], state.coefficients[fold]
        # The peer works in units in which the problem is well scaled.
        units = np.sqrt(state.dispersions[fold, 0] / (state.curvature.diagonal[fold] + penalties))

        def compute_objective(point, weights=weights, penalties=penalties, units=units, fold=fold):
            coefficients = point.reshape(units.shape) * units
            scores = coefficients @ matrix.T
            value = family.compute_loss(scores, data.target)[0] @ weights
            value += np.sum(penalties * coefficients**2) / 2
            gradient = (family.compute_gradient(scores, data.target) * weights) @ matrix
            gradient = (gradient + penalties * coefficients) * units
            return value / state.dispersions[fold, 0], gradient.ravel() / state.dispersions[fold, 0]

        constraints = []
        for constraint in state.constraints:
            rows = np.zeros((len(constraint.differences), units.size))
            rows[:, constraint.span] = constraint.differences
            constraints.append(LinearConstraint(rows * units / units.max(), 0, np.inf))
        start = (start / units).ravel()
        options = {"jac": True, "method": "SLSQP", "constraints": constraints}
        expected = minimize(compute_objective, 0 * start, **options).fun
        gap = compute_objective(start)[0] - expected
        assert abs(gap) < 0.02 * state.degrees_of_freedom[fold].sum()


@pytest.mark.parametrize("name", ["gaussian", "logistic"])
def test_bands_and_degrees_of_freedom_follow_the_dense_formulas(name):
    fit, data, matrix = fit_problem(name, 0)
    state = fit.state
    scores = state.coefficients[-1] @ matrix.T
    weights = data.family.compute_hessian_weights(scores, data.target)[0] * WEIGHTS / WEIGHTS.mean()
    hessian = matrix.T @ (weights[:, None] * matrix)
    inverse = np.linalg.inv(hessian + np.diag(state.penalties[-1, 0]))
    model = fit.extract_model(-1)
    statistics, span = describe_terms(fit, model)[0], state.design.spans[1]
    assert statistics.degrees_of_freedom == pytest.approx(np.trace((inverse @ hessian)[span, span]))
    functions = replace(model.terms[0], coefficients=state.marginals[1].to_axis.T)
    basis = fit.bases.target_scales * model.evaluate_on_grid(functions, statistics.grids)
    weak_penalties = state.penalties[-1, 0] / 10
    inverse = np.linalg.inv(hessian + np.diag(weak_penalties))
    gradient = data.family.compute_gradient(scores, data.target)[0] * WEIGHTS / WEIGHTS.mean()
    step = inverse @ (gradient @ matrix + weak_penalties * state.coefficients[-1, 0])
    variances = state.dispersions[-1] * np.diag(basis.T @ inverse[span, span] @ basis)
    variances += (step[span] @ basis) ** 2
    assert_allclose(statistics.standard_errors[0], np.sqrt(variances), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("is_binary", [False, True])
def test_bands_cover_the_effect_and_tests_keep_their_level(is_binary):
    coverages, p_values = [], []
    for seed in range(100):
        random = np.random.default_rng(seed)
        x = random.uniform(-1, 1, (600, 3))
        x[:, 1] = (x[:, 0] + x[:, 1]) / 2  # has no effect, but is correlated with one that has
        scores = np.sin(3 * x[:, 0])
        if is_binary:
            model, y = fw.AdditiveClassifier(), scores > random.logistic(size=600)
        else:
            model, y = fw.AdditiveRegressor(), scores + random.normal(size=600)
        effects = model.set_params(interactions=0).fit(x, y).compute_effects()
        expected = np.sin(3 * effects["x0"].grids[0]) - scores.mean()
        coverages.append(np.mean((effects["x0"].low < expected) & (expected < effects["x0"].high)))
        p_values.append([effects[name].p_value for name in ("x0", "x1", "x2")])
    rejections = np.mean(np.array(p_values) < 0.05, axis=0)
    assert np.mean(coverages) > 0.94
    assert rejections[0] > 0.95
    assert rejections[1:].max() < 0.11
