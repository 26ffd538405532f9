"""Counts and amounts with an exposure, for which the true deviance of any GLM is known.

The last column of a sample's X is the logarithm of the exposure, and its coefficient is always 1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmarks.scenarios import FEATURE_COUNT, RIDGE_PENALTY, TRUE_SLOPES, Sample, Scenario
from foldwise.losses import Gamma, NegativeBinomial, Poisson, Tweedie

SLOPE_FACTOR = 0.5  # on TRUE_SLOPES: the middle 95% of the rates span a factor of 9
LOG_EXPOSURE_DEVIATION = 0.5
GAMMA_DISPERSION, TWEEDIE_DISPERSION = 0.5, 3.0

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(12)
_GRID = np.reshape(np.meshgrid(_NODES, _NODES), (2, -1))
_GRID_WEIGHTS = np.outer(_NODE_WEIGHTS, _NODE_WEIGHTS).ravel() / _NODE_WEIGHTS.sum() ** 2


@dataclass(frozen=True)
class FamilyScenario(Scenario):
    median_mean: float = 1.0

    def draw_sample(self, row_count: int, random: np.random.Generator) -> Sample:
        X = random.normal(size=(row_count, FEATURE_COUNT + 2))
        X[:, 0], X[:, -1] = 1, LOG_EXPOSURE_DEVIATION * X[:, -1]
        return Sample(X, self._draw_target(np.exp(X @ self._true_model), random), None, None, None)

    def fit_models(self, sample: Sample, weights: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return (candidates, fits, 2 + FEATURE_COUNT) coefficients, by Newton's method."""
        X, offset, y, size = sample.X[:, :-1], sample.X[:, -1], sample.y, FEATURE_COUNT + 1
        outer = (X[:, :, None] * X[:, None]).reshape(len(X), -1)
        penalty = np.where(masks, RIDGE_PENALTY, 1e12)[:, None] * np.r_[0.01, np.ones(size - 1)]
        models = np.tile((masks * self._true_model[:-1])[:, None], (1, len(weights), 1))
        step = np.ones(1)
        while abs(step).max() > 0.01:  # the remaining error is about its square
            gradient, hessian = self.family.compute_derivatives(models @ X.T + offset, y)
            hessians = ((weights * hessian.diagonal) @ outer).reshape(*models.shape, size)
            hessians += penalty[..., None] * np.eye(size)
            gradients = (weights * gradient) @ X + penalty * models
            step = np.linalg.solve(hessians, gradients[..., None])[..., 0]
            models = models - step / np.maximum(np.linalg.norm(step, axis=2, keepdims=True), 1)
        return np.dstack([models, np.ones(models.shape[:2])])

    def compute_true_risks(self, model: np.ndarray) -> dict[str, float]:
        """A deviance is a Bregman divergence, so E d(y, μ̂) = E d(y, μ) + E d(μ, μ̂).

        The last term is an integral over log μ and log μ̂, which are jointly normal.
        """
        models = np.array([self._true_model, model])
        loadings = models[:, 1:] * np.r_[np.ones(FEATURE_COUNT), LOG_EXPOSURE_DEVIATION]
        true_scores, scores = models[:, :1] + np.linalg.cholesky(loadings @ loadings.T) @ _GRID
        (excess,) = self.family.compute_deviance(scores[None], np.exp(true_scores)[None])
        return {"deviance": self._irreducible_deviance + excess @ _GRID_WEIGHTS}

    @cached_property
    def _true_model(self) -> np.ndarray:
        return np.r_[np.log(self.median_mean), SLOPE_FACTOR * TRUE_SLOPES, 1]

    @cached_property
    def _irreducible_deviance(self) -> float:
        """By Monte Carlo, on 500 times the rows of the largest test set."""
        sample = self.draw_sample(1_000_000, np.random.default_rng(1))
        scores = sample.X @ self._true_model
        return float(self.family.compute_deviance(scores[None], sample.y[None]).mean())

    def _draw_target(self, mean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        match self.family:
            case NegativeBinomial(theta=theta):
                return 1.0 * random.negative_binomial(theta, theta / (theta + mean))
            case Gamma():
                return random.gamma(1 / GAMMA_DISPERSION, GAMMA_DISPERSION * mean)
            case Tweedie(power=p):
                counts = random.poisson(mean ** (2 - p) / (TWEEDIE_DISPERSION * (2 - p)))
                scale = TWEEDIE_DISPERSION * (p - 1) * mean ** (p - 1)
                return random.gamma(counts * (2 - p) / (p - 1), scale)
        return 1.0 * random.poisson(mean)


FAMILY_SCENARIOS = [
    FamilyScenario("Poisson", family=Poisson(), median_mean=4),
    FamilyScenario("rare Poisson", family=Poisson(), median_mean=0.25),
    FamilyScenario("negative binomial", family=NegativeBinomial(theta=2), median_mean=4),
    FamilyScenario("gamma", family=Gamma()),
    FamilyScenario("Tweedie", family=Tweedie(power=1.5)),
]
