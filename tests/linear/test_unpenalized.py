"""Unpenalized and Firth fits give the optimum or raise, with a dense or an implicit basis."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from foldwise import LinearClassifier, LinearRegressor
from foldwise.errors import FitError
from tests.linear.solver_options import fit_with_options


def compute_firth_step(model, x, y, weights):
    """information⁻¹·Σ z·(weight·(y − p) + h·(½ − p)), as changes in the log odds."""
    z, p = np.c_[np.ones(len(x)), x], model.predict_proba(x)[:, 1]
    roots = np.sqrt(weights * p * (1 - p))
    q, r = np.linalg.qr(z * roots[:, None])
    score = (weights * (y - p) + (q**2).sum(axis=1) * (0.5 - p)) @ z
    return z @ np.linalg.solve(r, np.linalg.solve(r.T, score))


@given(st.integers(0, 10**6), st.sampled_from([12, 60, 300]), st.booleans())
def test_the_firth_score_vanishes(generate_data, seed, row_count, is_separated):
    x, y = generate_data(row_count, 4, 2, seed)
    y = (x[:, 0] > np.median(x[:, 0])) if is_separated else y
    weights = np.random.default_rng(seed).uniform(0.5, 3, row_count)
    model = LinearClassifier(firth=True).fit(x, y, weights)
    assert abs(compute_firth_step(model, x, y, weights)).max() < 1e-6


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("firth", [False, True])
@pytest.mark.parametrize("min_weight", [0, 1])
@pytest.mark.parametrize("operator", ["dense", "sparse"])
def test_an_implicit_basis_equals_a_dense_one(
    generate_data, class_count, firth, min_weight, operator
):
    (x, y), weights = generate_data(600, 3, class_count), min_weight + np.arange(600) % 3
    model = LinearClassifier(0, firth=firth)
    solvers = ["firth"] if firth else ["newton_cholesky", "subsampled_hessian"]
    fit_with_options(model, x, y, weights, solver=solvers[0], dense_basis=True)
    expected = model.summary("robust")
    options = {"operator": operator, "dense_basis": False, "chunk_cells": 1}
    for solver in solvers:
        actual = fit_with_options(model, x, y, weights, solver=solver, **options).summary("robust")
        assert_allclose(actual.estimates, expected.estimates, atol=1e-6)
        assert_allclose(actual.std_errors, expected.std_errors, rtol=1e-6)


def test_firth_folds_equal_separate_fits(generate_data):
    x, y = generate_data(60, 2, 2)
    train, valid = np.arange(40), np.arange(40, 60)
    model = LinearClassifier(firth=True, degree=[1], cv=[(train, valid)]).fit(x, y)
    probabilities = LinearClassifier(firth=True).fit(x[train], y[train]).predict_proba(x[valid])
    assert_allclose(model.path_.risks, -np.log(probabilities[np.arange(20), y[valid]]).mean())


@given(st.integers(0, 10**6), st.booleans())
def test_a_fit_raises_if_and_only_if_a_linear_program_separates_the_classes(seed, intercept):
    random = np.random.default_rng(seed)
    x, y = random.integers(-1, 3, size=(10, 3)).clip(0), np.arange(10) % 2
    margins = (np.c_[np.ones(10), x] if intercept else x) * (2 * y - 1)[:, None]
    best = linprog(-margins.sum(axis=0), -margins, np.zeros(10), bounds=(-1, 1))
    model = LinearClassifier(0, fit_intercept=intercept)
    if best.fun < -1e-9:
        with pytest.raises(FitError, match="separate"):
            model.fit(x, y)
    else:
        assert abs(model.fit(x, y).coef_).max() < 15


def test_separation_is_found_when_the_uncertain_rows_are_all_zero():
    with pytest.raises(FitError, match='"x0" separates'):
        LinearClassifier(0, fit_intercept=False).fit([[1], [0], [0], [0]], [1, 0, 1, 0])


def test_a_level_of_almost_no_weight_still_separates(generate_data):
    x, y = generate_data(100, 2, 2)
    is_first_row = np.arange(100) == 0
    with pytest.raises(FitError, match='"x2" separates'):
        LinearClassifier(0).fit(np.c_[x, is_first_row], y, np.where(is_first_row, 1e-9, 1))


def test_a_proven_optimum_needs_no_search_for_separation(generate_data):
    x, y = generate_data(200, 5, 3)
    model = LinearClassifier(0).fit(x, y)
    assert model._solver_report.solvers == {"newton_cholesky"}  # only L-BFGS searches
    residuals = model.predict_proba(x) - np.eye(3)[y]
    assert_allclose(residuals.T @ x, 0, atol=1e-7)


def test_leave_one_out_holds_no_copy_of_the_rows():
    x = np.random.default_rng(0).normal(size=(30_000, 60))
    model = LinearRegressor([0.1, 1], cv="loo").fit(x, x[:, 0])
    tracemalloc.start()
    model.fit(x, x[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
