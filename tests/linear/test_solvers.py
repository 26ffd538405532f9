"""Every solver must give the same optimum, and the shape of a problem must select the right one."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from foldwise import FoldwiseError, LinearClassifier, LinearRegressor
from tests.linear.solver_options import fit_with_options

MODELS = [(LinearRegressor, None), (LinearClassifier, 2), (LinearClassifier, 4)]
SHARED_SOLVERS = ["subsampled_hessian", "block_diagonal_hessian", "proximal_gradient"]
SMOOTH_SOLVERS = ["ridge", "newton_cholesky", "kernel", "diagonal_hessian", *SHARED_SOLVERS]
L1_SOLVERS = ["gram_coordinate_descent", "working_set", "sparse_coordinate_descent"]
L1_SOLVERS += SHARED_SOLVERS
LEAST_SQUARES_SOLVERS = {"ridge", "gram_coordinate_descent"}
CASES = [
    (estimator, class_count, solver, has_l1)
    for estimator, class_count in MODELS
    for has_l1, solvers in enumerate([SMOOTH_SOLVERS, L1_SOLVERS])
    for solver in solvers
    if not (class_count and solver in LEAST_SQUARES_SOLVERS)
]


def get_default_solver(class_count, has_l1):
    """Return the solver that a small, tall problem selects."""
    if class_count:
        return "subsampled_hessian" if has_l1 else "newton_cholesky"
    return "gram_coordinate_descent" if has_l1 else "ridge"


@pytest.mark.parametrize(
    ("estimator", "class_count", "solver", "has_l1"),
    [  # FISTA takes many steps on an ill-conditioned ridge problem
        pytest.param(*case, marks=pytest.mark.slow if case[2:] == ("proximal_gradient", 0) else ())
        for case in CASES
    ],
)
@settings(max_examples=8, phases=[Phase.generate])
@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(15, 40), (80, 8)]),
    alpha=st.sampled_from([1e-4, 1e-2, 0.2]),
    l1_ratio=st.sampled_from([0.4, 1]),
    intercept=st.booleans(),
    standardize=st.booleans(),
)
def test_the_optimality_conditions_hold(
    generate_data, compute_violation, estimator, class_count, solver, has_l1, seed, shape, alpha,
    l1_ratio, intercept, standardize,
):  # fmt: skip
    x, y = generate_data(*shape, class_count, seed)
    random = np.random.default_rng(seed)
    weights, factors = random.exponential(size=len(x)), random.uniform(0.5, 2, shape[1])
    factors[0] *= len(x) == 80
    model = estimator(
        alpha,
        l1_ratio=l1_ratio * has_l1,
        fit_intercept=intercept,
        standardize=standardize,
        penalty_factor=factors,
    )
    fit_with_options(model, x, y, weights, solver=solver, hessian_block_size=4)
    assert compute_violation(model, x, y, weights) < 3e-6


@pytest.mark.parametrize(
    ("estimator", "class_count", "solver", "has_l1"),
    [case for case in CASES if case[2] != get_default_solver(case[1], case[3])],
)
def test_paths_do_not_depend_on_the_solver(generate_data, estimator, class_count, solver, has_l1):
    x, y = generate_data(60, 30, class_count)
    x[:, 3], x[:, 4] = np.arange(60) == 7, 0.1
    model = estimator([0.3, 0.1, 0.03], l1_ratio=0.8 * has_l1, cv=3)
    expected = fit_with_options(model, x, y, solver=get_default_solver(class_count, has_l1)).path_
    path = fit_with_options(model, x, y, solver=solver, hessian_block_size=4).path_
    assert_allclose(path.fold_risks, expected.fold_risks, rtol=3e-4)
    assert_allclose(path.coefs * x.std(axis=0), expected.coefs * x.std(axis=0), atol=1e-3)


@pytest.mark.parametrize(
    ("model", "shape", "solver", "operator"),
    [
        (LinearRegressor(0.1), (100, 5), "ridge", "dense"),
        (LinearRegressor(0.1), (20_000, 30), "ridge", "compiled"),
        (LinearRegressor(0.1, l1_ratio=1), (100, 5), "gram_coordinate_descent", "dense"),
        (LinearRegressor([0.1], cv="loo"), (100, 5), "leave_one_out", "dense"),
        (LinearRegressor(0.1), (30, 300), "kernel", "dense"),
        (LinearRegressor(0.1, l1_ratio=1), (30, 300), "working_set", "dense"),
        (LinearRegressor(1), (1300, 1200), "block_diagonal_hessian", "compiled"),
        (LinearClassifier(0.1), (100, 5), "newton_cholesky", "dense"),
        (LinearClassifier(0), (100, 5), "newton_cholesky", "dense"),
        (LinearClassifier([0]), (100, 5), "subsampled_hessian", "dense"),
        (LinearClassifier(0.1), (2000, 60), "subsampled_hessian", "dense"),
        (LinearClassifier(firth=True), (100, 5), "firth", "dense"),
    ],
)
def test_the_shape_selects_the_solver(generate_data, model, shape, solver, operator):
    x, y = generate_data(*shape, 2 if isinstance(model, LinearClassifier) else None)
    report = model.fit(x, y)._solver_report
    assert (report.solvers, report.operator) == ({solver}, operator)


@pytest.mark.parametrize("shape", [(20, 60), (30, 400)])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_wide_lasso_converges_at_a_tiny_alpha(generate_data, compute_violation, shape, unit):
    x, y = generate_data(*shape)
    model = LinearRegressor(1e-8 * unit, l1_ratio=1).fit(x, y * unit)
    assert compute_violation(model, x, y * unit) < 1e-11 * unit
    assert np.count_nonzero(model.coef_) < len(x)


@pytest.mark.parametrize(("estimator", "class_count"), MODELS)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_a_wide_ridge_needs_one_pass_for_each_alpha(
    generate_data, compute_violation, estimator, class_count, standardize, intercept
):
    x, y = generate_data(40, 300, class_count)
    model = estimator([1, 0.1], standardize=standardize, fit_intercept=intercept, cv=3)
    weights = np.arange(40) % 4
    assert compute_violation(model.fit(x, y, weights), x, y, weights) < 1e-8
    assert model._solver_report.gradient_pass_count == 3  # including the final fit's


def test_a_wide_fit_finds_the_intercept_of_a_class_of_small_weight(generate_data):
    x, y = generate_data(30, 300, 3)
    weights = np.where(y == 0, 1e-9, 1)
    probabilities = LinearClassifier(1).fit(x, y, weights).predict_proba(x)
    assert_allclose(weights @ probabilities[:, 0], weights[y == 0].sum(), rtol=1e-3)


def test_lbfgs_continues_after_the_kernel_iteration_limit(generate_data, compute_violation):
    x, y = generate_data(40, 300, 4)
    model = LinearClassifier([1, 0.01], cv=2)
    fit_with_options(model, x, y, solver="kernel", max_cg_iterations=5)
    assert compute_violation(model, x, y) < 1e-8
    assert model._solver_report.gradient_pass_count > 3


@pytest.mark.parametrize(("estimator", "class_count"), MODELS)
def test_a_full_working_set_falls_back_to_sparse_coordinate_descent(
    generate_data, compute_violation, estimator, class_count
):
    x, y = generate_data(15, 40, class_count)
    options = {"solver": "working_set", "max_working_set_size": 2}
    model = estimator(0.01, l1_ratio=1)
    fit_with_options(model, x, y, expected_solvers={"sparse_coordinate_descent"}, **options)
    assert compute_violation(model, x, y) < 3e-6


def test_newton_cholesky_falls_back_to_lbfgs(compute_violation):
    """On separated classes with a tiny α, each Newton step adds only about 1 to the margins."""
    x, y = np.arange(10.0)[:, None], np.arange(10) > 4
    model = LinearClassifier(1e-14)
    fit_with_options(model, x, y, solver="newton_cholesky", expected_solvers={"subsampled_hessian"})
    assert compute_violation(model, x, y) < 1e-8


def test_a_matrix_too_large_to_be_dense():
    x = sparse.random_array((20_000, 100_000), density=1e-4, format="csr", rng=0)
    y = x[:, :30_000].sum(axis=1) > 1.5
    serial, parallel = (LinearClassifier(1e-2, n_jobs=n).fit(x, y) for n in (1, 2))
    assert serial._solver_report[:2] == ({"diagonal_hessian"}, "sparse")
    assert_array_equal(serial.coef_, parallel.coef_)
    gradient = (serial.predict_proba(x)[:, 1] - y) @ x / len(y)
    assert_allclose(gradient, -1e-2 * serial.term_scales_**2 * serial.coef_[0], atol=1e-8)
    with pytest.raises(FoldwiseError, match="alpha=0 allows 4,000 coefficients"):
        LinearRegressor(0).fit(x, y)


@pytest.mark.parametrize(
    ("l1_ratio", "standardize", "solver"),
    [(0, False, "diagonal_hessian"), (1, True, "sparse_coordinate_descent")],
)
def test_a_wide_sparse_fit_converges_at_a_small_alpha(
    compute_violation, l1_ratio, standardize, solver
):
    random = np.random.default_rng(0)
    x = sparse.random_array((300, 3000), density=0.004, rng=random) * random.lognormal(0, 2, 3000)
    y = random.normal(size=300)
    model = LinearRegressor(1e-6, l1_ratio=l1_ratio, standardize=standardize)
    fit_with_options(model, x, y, solver=solver, max_iterations=1000)
    assert compute_violation(model, x.toarray(), y) < 1e-7
