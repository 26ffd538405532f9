"""The width of cross-validated intervals, and the power and false verdicts of `compare`.

    python -m benchmarks.intervals [width] [power] [null]

A width is relative to the width that would just cover: that of the same intervals, scaled about
their estimates until exactly 95% of them hold the true risk of the model fitted on all rows.
"""

import argparse
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

import foldwise as fw
from benchmarks.coverage import FEATURE_MASKS, cross_validate_sample
from benchmarks.scenarios import SCENARIOS, Scenario
from foldwise.metrics.definitions import METRICS
from foldwise.metrics.results import BETTER, INCONCLUSIVE

MAX_WIDTH_RATIO, MIN_POWER, MAX_FALSE_VERDICT_RATE = 1.2, 0.8, 0.06
WELL_BEHAVED = ("Gaussian", "fanning noise", "even classes", "5% positives")


class ColumnSubset(RegressorMixin, BaseEstimator):
    """`estimator` on the `columns` of X, plus a normal error that each fit draws once."""

    def __init__(self, estimator, columns, fit_deviation=0.0):
        self.estimator, self.columns, self.fit_deviation = estimator, columns, fit_deviation

    def fit(self, X, y):
        self.model_ = clone(self.estimator).fit(X[:, self.columns], y)
        seed = zlib.crc32(X[:, self.columns].tobytes())
        self.error_ = self.fit_deviation * np.random.default_rng(seed).normal()
        return self

    def predict(self, X):
        return self.model_.predict(X[:, self.columns]) + self.error_


@dataclass(frozen=True)
class ModelPair:
    """Two models of y = X · slopes + noise, where X and the noise are standard normal."""

    name: str
    row_count: int
    slopes: tuple[float, ...]
    models: tuple[ColumnSubset, ColumnSubset]

    @classmethod
    def from_halves(cls, name, row_count, slopes, estimator, fit_deviation=0.0):
        """Each model has its own columns with the same `slopes`, so their risks are equal."""
        halves = slice(len(slopes)), slice(len(slopes), None)
        models = tuple(ColumnSubset(estimator, half, fit_deviation) for half in halves)
        return cls(name, row_count, 2 * slopes, models)

    def simulate_verdicts(self, replication_count: int) -> np.ndarray:
        """Return the (replication_count,) verdicts of `compare` on the first model."""
        random, verdicts = np.random.default_rng([0, *self.name.encode()]), []
        for _ in range(replication_count):
            X = random.normal(size=(self.row_count, len(self.slopes)))
            y = X @ self.slopes + random.normal(size=self.row_count)
            with config_context(assume_finite=True, skip_parameter_validation=True):
                result = fw.compare(dict(zip("ab", self.models, strict=True)), X, y)
            verdicts.append(result["a", "b"].verdict)
        return np.array(verdicts)


# The second model lacks a column of slope 0.5, so its RMSE is √1.25 = 1.118 times the first's.
UNEQUAL_PAIR = ModelPair(
    "least squares, 11.8% gap",
    200,
    (0.5, 1, 0, 0, 0),
    tuple(ColumnSubset(LinearRegression(), slice(start, None)) for start in (0, 1)),
)
EQUAL_PAIRS = [
    ModelPair.from_halves("least squares, 1 column", 200, (0.5,), LinearRegression()),
    ModelPair.from_halves("ridge, 5 columns of noise", 200, (0,) * 5, Ridge()),
    ModelPair.from_halves("least squares, 20 columns", 60, (1,) + (0,) * 19, LinearRegression()),
    ModelPair.from_halves("10 nearest neighbours", 200, (1, 0), KNeighborsRegressor(10)),
    ModelPair.from_halves("full trees", 200, (1, 0), DecisionTreeRegressor(random_state=0)),
    ModelPair.from_halves("a random error in each fit", 2000, (0.5,), LinearRegression(), 0.2),
]


def simulate_width_ratios(
    scenario: Scenario, row_count: int, replication_count: int
) -> dict[str, float]:
    """Return each metric's width over the width that would just cover."""
    random = np.random.default_rng([0, row_count, *scenario.name.encode()])
    names = ("log_loss", "error_rate", "auc") if scenario.is_classification else ("rmse",)
    scales = defaultdict(list)
    for _ in range(replication_count):
        _, scoring, predictions, (model,) = cross_validate_sample(
            scenario, row_count, FEATURE_MASKS[:1], random
        )
        truths = scenario.compute_true_risks(model)
        for name in names:
            risk = predictions.estimate_risk(replace(scoring, metric=METRICS[name]), 0)
            truth = truths[name] ** 0.5 if name == "rmse" else truths[name]
            limit = risk.high if truth > risk.estimate else risk.low
            scales[name].append((truth - risk.estimate) / (limit - risk.estimate))
    return {name: 1 / np.quantile(values, 0.95) for name, values in scales.items()}


def format_result(label: str, row_count: int, value: str, target: str, is_met: bool) -> str:
    return f"{label:46} {row_count:5} rows {value:>6} ({target}: {'met' if is_met else 'MISSED'})"


def iter_widths() -> Iterator[str]:
    for scenario in (scenario for scenario in SCENARIOS if scenario.name in WELL_BEHAVED):
        for row_count in (500, 2000):
            for name, ratio in simulate_width_ratios(scenario, row_count, 1500).items():
                label, target = f"width: {scenario.name}, {name}", f"at most {MAX_WIDTH_RATIO}"
                is_met = ratio <= MAX_WIDTH_RATIO
                yield format_result(label, row_count, f"{ratio:.2f}", target, is_met)


def iter_power() -> Iterator[str]:
    pair, target = UNEQUAL_PAIR, f"at least {MIN_POWER:.0%}"
    rate = np.mean(pair.simulate_verdicts(400) == BETTER)
    label = f"power: {pair.name}"
    yield format_result(label, pair.row_count, f"{rate:.1%}", target, rate >= MIN_POWER)


def iter_false_verdicts() -> Iterator[str]:
    for pair in EQUAL_PAIRS:
        rate = np.mean(pair.simulate_verdicts(400) != INCONCLUSIVE)
        label, target = f"false verdicts: {pair.name}", f"at most {MAX_FALSE_VERDICT_RATE:.0%}"
        is_met = rate <= MAX_FALSE_VERDICT_RATE
        yield format_result(label, pair.row_count, f"{rate:.1%}", target, is_met)


@threadpool_limits.wrap(1)
def main() -> None:
    sections = {"width": iter_widths, "power": iter_power, "null": iter_false_verdicts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=sections)
    for name in parser.parse_args().sections or sections:
        for line in sections[name]():
            print(line, flush=True)


if __name__ == "__main__":
    main()
