"""The equivalences in docs/moving.md. tests/linear/test_elastic_net.py holds scikit-learn's."""

import numpy as np
import pytest
from pytest import approx
from sklearn.datasets import load_diabetes
from statsmodels.discrete.discrete_model import Logit, MNLogit
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS

import foldwise as fw

X, y = load_diabetes(return_X_y=True, scaled=False)
INDICES = np.arange(len(y))
BINARY_Y, MULTICLASS_Y = y > 150, np.digitize(y, [100, 200])
DESIGN, WEIGHTS, GROUPS = np.c_[np.ones(len(y)), X], 1 + INDICES % 3, INDICES // 10
CLUSTER_OPTIONS = {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS}}


def fit_summary(target, errors=None, **fit_options):
    estimator_class = fw.LinearRegressor if target is y else fw.LinearClassifier
    return estimator_class(alpha=0).fit(X, target, **fit_options).summary(errors)


STATSMODELS = {
    "OLS": lambda: (fit_summary(y), OLS(y, DESIGN).fit()),
    "HC1": lambda: (fit_summary(y, "robust"), OLS(y, DESIGN).fit(cov_type="HC1", use_t=True)),
    "cluster": lambda: (
        fit_summary(y, groups=GROUPS),
        OLS(y, DESIGN).fit(use_t=True, **CLUSTER_OPTIONS),
    ),
    "Logit": lambda: (fit_summary(BINARY_Y), Logit(BINARY_Y, DESIGN).fit()),
    "Logit cluster": lambda: (
        fit_summary(BINARY_Y, groups=GROUPS),
        Logit(BINARY_Y, DESIGN).fit(**CLUSTER_OPTIONS),
    ),
    "MNLogit": lambda: (fit_summary(MULTICLASS_Y), MNLogit(MULTICLASS_Y, DESIGN).fit()),
    "WLS": lambda: (fit_summary(y, sample_weight=WEIGHTS), WLS(y, DESIGN, WEIGHTS).fit()),
    "GLM": lambda: (
        fw.LinearClassifier(0).fit(X, BINARY_Y, WEIGHTS).summary(frequency_weights=True),
        GLM(BINARY_Y, DESIGN, Binomial(), freq_weights=WEIGHTS).fit(tol=1e-12),
    ),
}


@pytest.mark.parametrize("name", STATSMODELS)
def test_statsmodels(name):
    fit_summary, reference = STATSMODELS[name]()
    for actual, expected in [
        (fit_summary.estimates, reference.params),
        (fit_summary.std_errors, reference.bse),
        (fit_summary.p_values, reference.pvalues),
        (fit_summary.aic, reference.aic),
    ]:
        assert np.ravel(actual) == approx(np.ravel(expected.T), rel=1e-5, abs=1e-6)


def test_where_statsmodels_differs():
    hc0 = Logit(BINARY_Y, DESIGN).fit(cov_type="HC0").bse
    assert fit_summary(BINARY_Y, "robust").std_errors == approx(
        hc0 * np.sqrt(442 / (442 - 11)), rel=1e-5
    )


FACTORS = np.array([0, 3, *[1] * 8])
# The coefficients of the third and ninth columns by glmnet 4.1-6, with thresh = 1e-20.
GLMNET = {
    "lasso": (fw.LinearRegressor(1, l1_ratio=1), y, [5.626744551, 46.80139281]),
    "ridge": (fw.LinearRegressor(5 / y.std()), y, [5.412660322, 42.68546442]),
    "binomial": (fw.LinearClassifier(0.02, l1_ratio=0.3), BINARY_Y, [0.1174184674, 1.476997354]),
    "multinomial": (
        fw.LinearClassifier(0.02, l1_ratio=0.3),
        MULTICLASS_Y,
        [0.1465119128, 1.043112751],
    ),
    "penalty.factor": (
        fw.LinearClassifier(0.02, l1_ratio=0.3, penalty_factor=FACTORS / FACTORS.mean()),
        BINARY_Y,
        [0.122203102, 1.496573006],
    ),
}


@pytest.mark.parametrize("name", GLMNET)
def test_glmnet(name):
    model, target, expected = GLMNET[name]
    assert np.atleast_2d(model.fit(X, target).coef_)[-1, [2, 8]] == approx(expected, rel=1e-5)
