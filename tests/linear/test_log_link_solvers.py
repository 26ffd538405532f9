"""Penalized fits with the log link: at any scale, on hard data, and on every operator."""

from dataclasses import replace
from functools import partial

import glum
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import foldwise as fw
from foldwise.compute.cpu.kernel import compile_kernel
from foldwise.data.partitioned_dataset import DatasetPartition, PartitionedDataset
from foldwise.linear.options import SolverOptions
from foldwise.parallel.partitions import InMemoryPartitions
from foldwise.preprocessing.offsets import attach_offsets
from tests.linear.solver_options import fit_with_options

THETA, POWER = 2.0, 1.6
PEER_FAMILIES = {
    "poisson": glum.PoissonDistribution(),
    "negative_binomial": glum.NegativeBinomialDistribution(1 / THETA),
    "gamma": glum.GammaDistribution(),
    "tweedie": glum.TweedieDistribution(POWER),
}
# The loss of s·y is that of y times s to this power. For the negative binomial, θ must scale too.
SCALING_POWERS = {"poisson": 1, "negative_binomial": 1, "gamma": 0, "tweedie": 2 - POWER}
SOLVERS = [
    *[
        (name, 0)
        for name in ("newton_cholesky", "subsampled_hessian", "kernel", "diagonal_hessian")
    ],
    *[(name, 0.7) for name in ("subsampled_hessian", "working_set", "sparse_coordinate_descent")],
    ("block_diagonal_hessian", 0.7),
    ("proximal_gradient", 0.7),
]

create_model = partial(fw.LinearRegressor, theta=THETA, power=POWER)
parametrize_families = pytest.mark.parametrize("family", PEER_FAMILIES)


def generate_rows(family, shape=(120, 5), seed=0):
    """Return x, y and the exposure."""
    random = np.random.default_rng(seed)
    x = random.normal(size=shape) + random.normal(size=(shape[0], 1)) / 2
    exposure = random.lognormal(size=shape[0])
    mean = exposure * np.exp(x[:, :3] @ [0.5, -0.3, 0.2])
    y = {
        "poisson": lambda: random.poisson(mean),
        "negative_binomial": lambda: random.negative_binomial(THETA, THETA / (THETA + mean)),
        "gamma": lambda: random.gamma(2, mean / 2),
        "tweedie": lambda: random.gamma(random.poisson(np.sqrt(mean)), np.sqrt(mean)),
    }[family]()
    return x, y.astype(float), exposure


def fit_peer(model, x, y, exposure, weights=None):
    """Return glum's predictions for the objective of the fitted `model`."""
    peer = glum.GeneralizedLinearRegressor(
        alpha=model.alpha_,
        l1_ratio=model.l1_ratio_,
        family=PEER_FAMILIES[model.family],
        link="log",
        scale_predictors=True,
        gradient_tol=1e-7,
    )
    return peer.fit(x, y, weights, np.log(exposure)).predict(x, offset=np.log(exposure))


@parametrize_families
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_a_weighted_fit_with_an_exposure_agrees_with_glum(family, l1_ratio):
    x, y, exposure = generate_rows(family)
    weights = 1.0 + np.arange(len(y)) % 3
    model = create_model(0.05, family=family, l1_ratio=l1_ratio)
    model.fit(x, y, weights, exposure=exposure)
    assert_allclose(model.predict(x, exposure), fit_peer(model, x, y, exposure, weights), rtol=1e-5)


@pytest.mark.parametrize(("solver", "l1_ratio"), SOLVERS)
@settings(max_examples=8, phases=[Phase.generate])
@given(
    seed=st.integers(0, 10**6),
    family=st.sampled_from(list(PEER_FAMILIES)),
    shape=st.sampled_from([(15, 40), (80, 8)]),
    scale=st.sampled_from([1e-6, 1, 1e9]),
    exposure_scale=st.sampled_from([1e-3, 1e6]),
    alpha=st.sampled_from([1e-2, 0.3]),
    standardize=st.booleans(),
)
def test_the_optimality_conditions_hold_at_any_scale(
    compute_violation, solver, l1_ratio, seed, family, shape, scale, exposure_scale, alpha,
    standardize,
):  # fmt: skip
    x, y, exposure = generate_rows(family, shape, seed)
    y, exposure, unit = y * scale, exposure * exposure_scale, scale ** SCALING_POWERS[family]
    weights = np.random.default_rng(seed).exponential(size=len(y))
    options = {"l1_ratio": l1_ratio, "standardize": standardize, "theta": THETA * scale}
    model = create_model(alpha * unit, family=family, **options)
    fit_with_options(model, x, y, weights, exposure=exposure, solver=solver, hessian_block_size=4)
    assert compute_violation(model, x, y, weights, exposure) < 3e-6 * unit


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize(("family", "scale"), [("poisson", 1e-6), ("poisson", 1e9), ("gamma", 1e9)])
def test_the_default_grid_follows_the_scale_of_the_target(family, scale, l1_ratio):
    x, y, exposure = generate_rows(family)
    expected, scaled = (
        create_model(family=family, l1_ratio=l1_ratio).fit(x, y * s, exposure=exposure * t)
        for s, t in [(1, 1), (scale, 1e6)]
    )
    unit = scale ** SCALING_POWERS[family]
    assert_allclose(scaled.path_.alphas, expected.path_.alphas * unit)
    assert_allclose(scaled.path_.risks, expected.path_.risks * unit, rtol=1e-4)
    assert_allclose(scaled.coef_, expected.coef_, atol=1e-6)


@parametrize_families
@pytest.mark.parametrize("scale", [1e-6, 1e9])
def test_a_constant_column_replaces_the_intercept(family, scale):
    x, y, exposure = generate_rows(family)
    alpha = 0.05 * scale ** SCALING_POWERS[family]
    model = create_model(alpha, family=family, theta=THETA * scale)
    expected = model.fit(x, y * scale, exposure=exposure).coef_
    model.set_params(fit_intercept=False, penalty_factor=[0, 1, 1, 1, 1, 1])
    model.fit(np.c_[np.ones(len(x)), x], y * scale, exposure=exposure)
    assert_allclose(model.coef_[1:], expected, atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_targets_of_different_scales_are_each_fitted_precisely(l1_ratio):
    x, y, exposure = generate_rows("poisson")
    targets, model = (
        np.c_[y, 1e6 * y[::-1]],
        create_model(0.05, family="poisson", l1_ratio=l1_ratio),
    )
    expected = [model.fit(x, target, exposure=exposure).coef_ for target in targets.T]
    assert_allclose(model.fit(x, targets, exposure=exposure).coef_, expected, atol=1e-6)


@parametrize_families
@pytest.mark.parametrize("outlier", [-123456.7, 123456.7])
def test_an_overflowing_validation_row_does_not_affect_the_other_rows(family, outlier):
    x, y, exposure = generate_rows(family)
    x[0, 0], y[0], rows = outlier, 1, np.arange(len(y))
    model = create_model([0.1, 0.01], family=family, cv=[(rows[1:], rows[:1])])
    risks = model.fit(x, y, exposure=exposure).path_.risks
    assert ((risks > 1e4) & np.isfinite(risks)).all()
    model.set_params(alpha=0.1)
    expected = model.fit(x[1:], y[1:], exposure=exposure[1:]).coef_
    assert_allclose(model.fit(x, y, rows > 0, exposure=exposure).coef_, expected, atol=1e-6)


def test_an_exposure_that_is_passed_as_the_offset_is_rejected():
    with pytest.raises(fw.FoldwiseError, match=r"offset is 5000 in row 2.*use exposure="):
        create_model(family="poisson").fit([[0], [1], [2]], [1, 2, 3], offset=[30, 5000, 800])


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_fold_may_train_on_zeros_alone(compute_violation, l1_ratio):
    x, y = generate_rows("poisson")[0], 2.0 * (np.arange(120) == 7)
    model = create_model(family="poisson", l1_ratio=l1_ratio).fit(x, y)
    assert np.isfinite(model.path_.risks).all()
    assert compute_violation(model, x, y) < 1e-7 * y.mean()


@pytest.mark.parametrize("family", ["poisson", "tweedie"])
def test_leave_one_out_equals_separate_fits(family):
    x, y, exposure = generate_rows(family, (20, 3))
    model = create_model([0.1], family=family, cv="loo").fit(x, y, exposure=exposure)
    for row in range(3):
        fit = create_model(0.1, family=family)
        fit.fit(x, y, np.arange(20) != row, exposure=exposure)
        deviance = PEER_FAMILIES[family].deviance(y[[row]], fit.predict(x, exposure)[[row]])
        assert model.path_.fold_risks[0, row] == pytest.approx(deviance / 2, rel=2e-3)


def fit_partitioned(model, x, y, exposure):
    """Fit on three partitions, with every fifth row as the sample."""
    data = model.prepare_dataset(attach_offsets(x, exposure), y, None, None, model.cv)
    folds, indices = data.get_folds(), np.arange(len(y))
    rows = DatasetPartition(data.features, data.target, None, folds.block_indices, 0 * indices)
    partitions = InMemoryPartitions([rows.take(part) for part in np.array_split(indices, 3)])
    sample = rows.take(indices[::5])
    model.fit_dataset(
        replace(
            data,
            features=sample.features,
            target=sample.target,
            get_folds=lambda: replace(folds, block_indices=sample.block_indices),
            partitioned=PartitionedDataset.from_partitions(partitions, folds.block_count, 0),
        )
    )
    return model


@pytest.mark.parametrize("operator", ["sparse", pytest.param("compiled", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "family", [pytest.param(f, marks=pytest.mark.slow) for f in PEER_FAMILIES if f != "tweedie"]
    + ["tweedie"],
)  # fmt: skip
def test_a_path_does_not_depend_on_the_operator_or_on_partitions(family, operator):
    x, y, exposure = generate_rows(family, (900, 3))
    frame = pd.DataFrame(x, columns=list("abc")).assign(town=[f"t{i % 7}" for i in range(900)])
    model, y = create_model([0.3, 0.01], family=family, l1_ratio=0.5, cv=2), 100 * y
    expected = fit_with_options(model, frame, y, exposure=exposure, operator="dense").path_
    model._solver_options = SolverOptions(operator=operator, sparse_compile_threshold=0)
    paths = [model.fit(frame, y, exposure=exposure).path_]
    paths.append(fit_partitioned(model, frame, y, exposure).path_)
    for path in paths:
        assert_allclose(path.fold_risks, expected.fold_risks, rtol=1e-4)
        assert_allclose(path.coefs, expected.coefs, atol=2e-3)


@pytest.mark.slow
@parametrize_families
def test_a_path_on_cuda_agrees_with_the_cpu(cuda, family):
    x, y, exposure = generate_rows(family, (60, 3))
    gpu, cpu = (
        create_model([0.1], family=family, cv=2, device=device).fit(x, y, exposure=exposure)
        for device in (cuda, "cpu")
    )
    assert_allclose(gpu.coef_, cpu.coef_, atol=1e-7)
    assert_allclose(gpu.path_.risks, cpu.path_.risks, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["negative_binomial", "tweedie"])
def test_a_changed_theta_or_power_compiles_no_kernel(family):
    x, y, exposure = generate_rows(family)
    kernel_counts = []
    for theta, power in [(2.5, 1.2), (7.1, 1.7), (1e6, 1.9)]:
        model = create_model(0.1, family=family, theta=theta, power=power)
        fit_with_options(model, x, y, exposure=exposure, operator="compiled")
        kernel_counts.append(compile_kernel.__wrapped__.cache_info().misses)
    assert len(set(kernel_counts)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_rare_large_claims_take_few_passes_and_agree_with_glum(shared_data, l1_ratio):
    frame = pd.read_parquet(shared_data / "applications" / "motor_claims.parquet")[::6]
    x = frame[["DrivAge", "BonusMalus"]].astype(float)
    x = x.join(frame[["VehBrand", "Region"]].astype("category"))
    y, exposure = frame["ClaimAmount"].to_numpy(), frame["Exposure"].to_numpy()
    model = create_model(0.05, family="tweedie", l1_ratio=l1_ratio).fit(x, y, exposure=exposure)
    assert_allclose(model.predict(x, exposure), fit_peer(model, x, y, exposure), rtol=1e-5)
    assert model._solver_report.gradient_pass_count <= 15


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_polynomial_of_medical_expenses_is_better_than_the_mean(shared_data, l1_ratio):
    x = pd.read_csv(shared_data / "applications" / "medical_expenses.csv.gz")
    y = x.pop("med").to_numpy()
    model = create_model(family="tweedie", l1_ratio=l1_ratio, degree=2).fit(x, y)
    null_risk = PEER_FAMILIES["tweedie"].deviance(y, np.full(len(y), y.mean())) / (2 * len(y))
    assert 0 < model.path_.best < len(model.path_.alphas) - 1
    assert model.path_.risks.min() < 0.95 * null_risk
