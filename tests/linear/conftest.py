import json

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def load_reference_fit(shared_data):
    """A published fit by name: its description and its table."""
    directory = shared_data / "reference"
    cases = json.loads((directory / "expected.json").read_text())["cases"]

    def load(name):
        return cases[name], pd.read_csv(directory / cases[name]["file"])

    return load


@pytest.fixture(scope="session")
def generate_data():
    """Correlated columns of different scales, and a target that depends on them."""

    def generate(row_count, column_count, class_count=None, seed=0):
        random = np.random.default_rng(seed)
        x = random.normal(size=(row_count, column_count)) + random.normal(size=(row_count, 1))
        scores = x @ random.normal(size=(column_count, class_count or 1)) / np.sqrt(column_count)
        x = (x + random.normal(size=column_count)) * random.lognormal(size=column_count)
        if class_count is None:
            return x, scores[:, 0] + random.normal(size=row_count)
        y = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
        y[: 2 * class_count] = np.arange(2 * class_count) % class_count
        return x, y

    return generate


@pytest.fixture(scope="session")
def compute_violation():
    """The largest violation of the optimality conditions, from the formula in the user's units."""

    def compute_max_violation(model, x, y, weights=None, exposure=None):
        fractions = np.ones(len(x)) if weights is None else weights
        fractions, coef = fractions / fractions.sum(), np.atleast_2d(model.coef_)
        if hasattr(model, "classes_"):
            residuals = (model.predict_proba(x) - (y[:, None] == model.classes_))[:, -len(coef) :]
        else:
            mean = model.predict(x, exposure)
            residuals = (mean - y).reshape(len(x), -1)
            if model.family != "gaussian":  # (μ − y)·(dμ/dscore) / V(μ)
                residuals *= (mean / model.family_.compute_variance(mean)).reshape(len(x), -1)
        residuals, centered = residuals.T * fractions, x - fractions @ x
        deviations = np.sqrt(fractions @ centered**2)
        deviations = np.where(deviations > 1e-14, deviations, 1)
        scales = deviations if model.standardize else 1
        alpha = model.alpha_ * np.array(1 if model.penalty_factor is None else model.penalty_factor)
        gradient = residuals @ (centered if model.fit_intercept else x)
        gradient += alpha * (1 - model.l1_ratio_) * scales**2 * coef
        if model.monotone is not None:  # an active constraint absorbs the gradient against it
            gradient[(coef == 0) & (model.monotone * gradient > 0)] = 0
        lasso = alpha * model.l1_ratio_ * scales
        violations = np.where(
            coef == 0, abs(gradient) - lasso, abs(gradient + lasso * np.sign(coef))
        )
        offset = abs(residuals.sum(axis=1)).max() * model.fit_intercept
        return max((violations / deviations).max(), offset)

    return compute_max_violation
