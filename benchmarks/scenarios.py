"""Data-generating processes in which the true risk of any linear model is known.

The features are standard normal, so a risk is a formula or an integral in one or two dimensions.
A model is (1 + FEATURE_COUNT,) coefficients, with the intercept first.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from foldwise.losses import LogLinkFamily

FEATURE_COUNT = 8
TRUE_SLOPES = np.array([1, 0.5, 0.2, 0, 0, 0, 0, 0])
MEAN_GROUP_SIZE = 5  # the sizes are geometric
INTRACLASS_CORRELATION = 0.5  # within a group, of each feature and of the noise
AUTOCORRELATION = 0.7  # at lag 1, of each feature and of the noise
RIDGE_PENALTY = 1.0  # on the summed loss

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(16)
_NODE_WEIGHTS = _NODE_WEIGHTS / _NODE_WEIGHTS.sum()


@dataclass(frozen=True)
class Sample:
    X: np.ndarray  # (rows, 1 + FEATURE_COUNT), with a first column of ones
    y: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    time: np.ndarray | None


@dataclass(frozen=True)
class Scenario:
    name: str  # also seeds the simulation
    intercept: float | None = None  # of the log odds; None for regression
    noise: str = "normal"  # or "t(3)", or "heteroscedastic", which grows with the first feature
    structure: str | None = None  # of the rows: "groups", "time" or "weights"
    family: LogLinkFamily | None = None  # of a `FamilyScenario`

    @property
    def is_classification(self) -> bool:
        return self.intercept is not None

    def draw_sample(self, row_count: int, random: np.random.Generator) -> Sample:
        normal = random.normal(size=(row_count, FEATURE_COUNT + 1))
        weights = groups = time = None
        if self.structure == "groups":
            groups = np.cumsum(random.random(row_count) < 1 / MEAN_GROUP_SIZE)
            effects = random.normal(size=(row_count + 1, FEATURE_COUNT + 1))[groups]
            rho = INTRACLASS_CORRELATION
            normal = rho**0.5 * effects + (1 - rho) ** 0.5 * normal
            groups -= groups[0]
        elif self.structure == "time":
            normal[1:] *= (1 - AUTOCORRELATION**2) ** 0.5
            normal = lfilter([1], [1, -AUTOCORRELATION], normal, axis=0)
            time = np.arange(row_count) * 1.0
        elif self.structure == "weights":
            weights = random.lognormal(0, 0.7, row_count)
        noise, signal = normal[:, 0].copy(), normal[:, 1:] @ TRUE_SLOPES
        if self.is_classification:
            y = 1.0 * (self.intercept + signal + noise + random.logistic(size=row_count) > 0)
        elif self.noise == "t(3)":
            y = signal + random.standard_t(3, row_count) / 3**0.5
        else:
            scale = np.exp(0.4 * normal[:, 1] - 0.16) if self.noise == "heteroscedastic" else 1
            y = signal + scale * noise  # every kind of noise has variance 1
        normal[:, 0] = 1
        return Sample(normal, y, weights, groups, time)

    def fit_models(self, sample: Sample, weights: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return (candidates, fits, 1 + FEATURE_COUNT) coefficients, by Newton's method.

        `weights` is (fits, rows), and `masks` (candidates, 1 + FEATURE_COUNT) selects the features.
        """
        X, size = sample.X, FEATURE_COUNT + 1
        outer = (X[:, :, None] * X[:, None]).reshape(len(X), -1)
        factors = np.r_[0.01, np.ones(FEATURE_COUNT)]
        penalty = np.where(masks, RIDGE_PENALTY, 1e12)[:, None] * factors
        models = np.zeros((len(masks), len(weights), size))
        for _ in range(6 if self.is_classification else 1):
            means = expit(models @ X.T) if self.is_classification else np.zeros((1, 1, len(X)))
            curvature = means * (1 - means) if self.is_classification else means + 1
            hessians = ((weights * curvature) @ outer).reshape(-1, len(weights), size, size)
            gradients = (weights * (means - sample.y)) @ X + penalty * models
            hessians = hessians + penalty[..., None] * np.eye(size)
            models = models - np.linalg.solve(hessians, gradients[..., None])[..., 0]
        return models

    def compute_true_risks(self, model: np.ndarray) -> dict[str, float]:
        """Return the population metrics by name. "rmse" holds the mean squared error."""
        if self.is_classification:
            return self._integrate_classification_risks(model[0], model[1:])
        return {"rmse": 1 + model[0] ** 2 + ((model[1:] - TRUE_SLOPES) ** 2).sum()}

    def estimate_true_mae(self, model: np.ndarray) -> float:
        """Return the Monte Carlo MAE, on 100 times the rows of the largest test set."""
        return float(abs(self._population.X @ model - self._population.y).mean())

    @cached_property
    def _population(self) -> Sample:
        return Scenario("", noise=self.noise).draw_sample(200_000, np.random.default_rng(1))

    def _integrate_classification_risks(self, bias: float, slopes: np.ndarray) -> dict[str, float]:
        """Integrate over the model's score and the true log odds, which are jointly normal."""
        score_deviation = np.linalg.norm(slopes)
        projection = TRUE_SLOPES @ slopes / score_deviation
        residual_deviation = np.sqrt(1 + TRUE_SLOPES @ TRUE_SLOPES - projection**2)
        step = 0.02
        # The grid is shifted so that a score of 0, where the class changes, is a cell boundary.
        z = np.arange(-6, 6, step) + (-bias / score_deviation) % step + step / 2
        mass = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
        log_odds = self.intercept + projection * z[:, None] + residual_deviation * _NODES
        probability, score = expit(log_odds) @ _NODE_WEIGHTS, bias + score_deviation * z
        positive, negative = mass * probability, mass * (1 - probability)
        negative_below = np.cumsum(negative) - negative / 2
        return {
            "log_loss": mass @ (np.logaddexp(0, score) - probability * score),
            "error_rate": np.where(score > 0, negative, positive).sum(),
            "brier": positive @ expit(-score) ** 2 + negative @ expit(score) ** 2,
            "auc": positive @ negative_below / (positive.sum() * negative.sum()),
        }


SCENARIOS = [
    Scenario("Gaussian"),
    Scenario("fanning noise", noise="heteroscedastic"),
    Scenario("t(3) noise", noise="t(3)"),
    Scenario("even classes", intercept=0),
    Scenario("5% positives", intercept=-3.87),
    Scenario("weighted", structure="weights"),
    Scenario("weighted classes", intercept=0, structure="weights"),
    Scenario("grouped", structure="groups"),
    Scenario("grouped classes", intercept=0, structure="groups"),
    Scenario("in time", structure="time"),
    Scenario("classes in time", intercept=0, structure="time"),
]
