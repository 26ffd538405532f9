"""The coverage and width of each 95% interval, compared with those of the naive interval.

    python -m benchmarks.coverage [--replications 1000] [--rows 50 200 2000] [--scenario NAME]
    python -m benchmarks.coverage --families  # only the counts and amounts

The naive interval is mean ± 1.96·sd/√n, over the folds in cross-validation and over the rows in a
test set. For a new row it is ± 1.96 times the training RMSE. The true value for cross-validation
is the risk of the model fitted on all rows.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from benchmarks.family_scenarios import FAMILY_SCENARIOS
from benchmarks.scenarios import FEATURE_COUNT, SCENARIOS, Sample, Scenario
from foldwise.data.folds import Folds
from foldwise.estimators.intervals import Intervals
from foldwise.metrics.definitions import METRICS, create_deviance_metric
from foldwise.metrics.evaluation import (
    compute_classification_metrics,
    compute_regression_losses,
    compute_regression_metrics,
    pair_with_sampling_design,
)
from foldwise.metrics.holdout import compute_bootstrap_interval, compute_hoeffding_interval
from foldwise.metrics.instability import Instability, InstabilitySample
from foldwise.metrics.interval import Interval
from foldwise.metrics.sampling_design import SamplingDesign
from foldwise.metrics.scoring import Scoring
from foldwise.model_selection.splitting import make_folds, make_validation_design
from foldwise.preprocessing.preprocessor import Preprocessor

FOLD_COUNT = 5
NEW_ROW_COUNT = 1000
NOISE_SCENARIO = Scenario("100 classifiers of noise", intercept=0)
# Twelve feature subsets. The first has all features, and the second, nearly as good, has two.
FEATURE_MASKS = np.random.default_rng(0).random((12, 1 + FEATURE_COUNT)) < 0.5
FEATURE_MASKS[:, :2] = FEATURE_MASKS[0] = True
FEATURE_MASKS[1] = np.arange(1 + FEATURE_COUNT) < 3

# A quantity's name, and [is covered, width, naive is covered, naive width, *quintile coverages].
Outcome = tuple[str, list[float]]


@dataclass(frozen=True)
class CoverageResult:
    scenario: Scenario
    row_count: int
    quantity: str
    replication_count: int
    coverage: float
    median_width: float
    naive_coverage: float
    naive_median_width: float
    quintile_coverages: tuple[float, ...] = ()  # of prediction intervals, by prediction

    @property
    def min_coverage(self) -> float:
        """The coverage that docs/methods.md states."""
        kind, is_heavy_tailed = self.quantity.split()[0], self.scenario.noise == "t(3)"
        if self.scenario.structure in ("groups", "time"):
            return 0.90
        if kind == "test":
            is_binomial = self.quantity in ("test error_rate", "test Hoeffding")
            is_exact = is_binomial and not self.scenario.structure
            return 0.95 if is_exact else 0.80 if is_heavy_tailed else 0.93
        if kind in ("cv", "winner") and is_heavy_tailed:
            return 0.87
        return {"cv": 0.93, "winner": 0.94}.get(kind, 0.95)

    @property
    def meets_target(self) -> bool:
        is_uniform = all(coverage >= 0.90 for coverage in self.quintile_coverages)
        return round(self.coverage, 3) >= self.min_coverage and is_uniform

    def __str__(self) -> str:
        quintiles = self.quintile_coverages
        suffix = f"  quintiles {min(quintiles):.1%} to {max(quintiles):.1%}" if quintiles else ""
        return (
            f"{self.scenario.name:24} {self.row_count:5} {self.quantity:16} "
            f"{self.replication_count:5} {self.coverage:6.1%} {self.median_width:7.3f}   "
            f"{self.naive_coverage:6.1%} {self.naive_median_width:7.3f}   "
            f"{self.min_coverage:.0%} {'met' if self.meets_target else 'MISSED'}{suffix}"
        )


def score_intervals(truth: float, interval: Interval, naive: tuple[float, float]) -> list[float]:
    limits = (interval.low, interval.high), naive
    return [value for low, high in limits for value in (low <= truth <= high, high - low)]


def compute_naive_interval(values: np.ndarray, transform=None) -> tuple[float, float]:
    margin = 1.96 * values.std(ddof=1) / len(values) ** 0.5
    low, high = values.mean() - margin, values.mean() + margin
    return tuple(sorted([transform(max(low, 0)), transform(high)])) if transform else (low, high)


def convert_scores(scores: np.ndarray, prediction_type: str) -> np.ndarray:
    if prediction_type == "log_probabilities":
        return -np.logaddexp(0, np.column_stack([scores, -scores]))
    predictions = {"values": scores[:, None], "classes": 1 * (scores > 0), "ranks": scores}
    return predictions[prediction_type]


@dataclass(frozen=True)
class FoldPredictions:
    """What each fold's model predicts for every row, as (candidates, folds, rows) scores."""

    scores: np.ndarray
    folds: Folds
    sample: InstabilitySample | None

    def compute_losses(self, scoring: Scoring, index: int) -> np.ndarray:
        rows, fold_indices = self.folds.entries
        scores = self.scores[index, fold_indices, rows]
        return scoring.compute_losses(convert_scores(scores, scoring.metric.prediction_type))

    def measure_instability(self, scoring: Scoring, index: int) -> Instability | None:
        if (sample := self.sample) is None:
            return None
        scores, fold_indices = self.scores[index], self.folds.entries[1][sample.entries]
        prediction, *training_predictions = (
            convert_scores(values, scoring.metric.prediction_type)
            for values in (
                scores[fold_indices, sample.row_indices],
                *(scores[fold, sample.get_rows(fold)] for fold in range(len(self.folds))),
            )
        )
        return scoring.compute_instability(sample, prediction, training_predictions)

    def estimate_risk(
        self, scoring: Scoring, index: int, candidate_losses=(), nested=False
    ) -> Interval:
        instability = self.measure_instability(scoring, index)
        return scoring.estimate_risk(
            self.compute_losses(scoring, index), candidate_losses, instability, nested=nested
        )


def cross_validate_sample(
    scenario: Scenario, row_count: int, masks: np.ndarray, random: np.random.Generator
) -> tuple[Sample, Scoring, FoldPredictions, np.ndarray]:
    """Draw and fit a table. The last result is each mask's model, fitted on all rows."""
    sample, is_classification = scenario.draw_sample(row_count, random), scenario.is_classification
    # A study also rejects a class of one row, and fewer groups than folds.
    while (is_classification and not 2 <= sample.y.sum() <= row_count - 2) or (
        sample.groups is not None and sample.groups[-1] < FOLD_COUNT
    ):
        sample = scenario.draw_sample(row_count, random)
    target = sample.y.astype(np.intp) if is_classification else sample.y[:, None]
    folds = make_folds(
        FOLD_COUNT,
        row_count,
        classes=target if is_classification else None,
        groups=sample.groups,
        time=sample.time,
        random_state=random,
    )
    training_masks = np.vstack([folds.train[:, folds.block_indices], np.ones(row_count)])
    weights = training_masks * (1 if sample.weights is None else sample.weights)
    models = scenario.fit_models(sample, weights, masks)
    design = make_validation_design(folds, sample.weights, sample.groups, sample.time)
    metric = METRICS["log_loss" if is_classification else "rmse"]
    metric = create_deviance_metric(scenario.family) if scenario.family else metric
    scores = models[:, :-1] @ sample.X.T
    predictions = FoldPredictions(
        np.exp(scores) if scenario.family else scores,
        folds,
        InstabilitySample.from_folds(folds, design.sampling.normalized_weights),
    )
    return sample, Scoring(metric, target[folds.entries[0]], design), predictions, models[:, -1]


def run_replication(
    scenario: Scenario, row_count: int, random: np.random.Generator
) -> Iterator[Outcome]:
    sample, scoring, predictions, models = cross_validate_sample(
        scenario, row_count, FEATURE_MASKS, random
    )
    yield from score_cross_validation(scenario, scoring, predictions, models)
    score_test = score_test_deviance if scenario.family else score_test_set
    yield from score_test(scenario, models[0], scenario.draw_sample(row_count, random))
    if not scenario.is_classification:
        rows, fold_indices = predictions.folds.entries
        scores = predictions.scores[0, fold_indices, rows]
        scores = np.log(scores) if scenario.family else scores
        yield score_prediction_intervals(scenario, sample, rows, scores, models[0], random)


def score_cross_validation(
    scenario: Scenario, scoring: Scoring, predictions: FoldPredictions, models
) -> Iterator[Outcome]:
    metric, design = scoring.metric, scoring.design
    losses = [predictions.compute_losses(scoring, index) for index in range(len(models))]
    best = int(np.argmin(list(map(scoring.compute_mean, losses))))
    true_risks = {index: scenario.compute_true_risks(models[index]) for index in {0, 1, best}}
    truths = {
        index: metric.transform_loss(risks[metric.name]) for index, risks in true_risks.items()
    }
    for name, index, candidates in ((f"cv {metric.name}", 0, []), ("winner", best, losses)):
        naive = compute_naive_interval(
            design.compute_fold_means(losses[index]), metric.transform_loss
        )
        risk = predictions.estimate_risk(scoring, index, candidates)
        yield name, score_intervals(truths[index], risk, naive)
    slope = metric.compute_secant_slope(
        scoring.compute_mean(losses[0]), scoring.compute_mean(losses[1])
    )
    naive = compute_naive_interval(slope * design.compute_fold_means(losses[0] - losses[1]))
    instabilities = tuple(predictions.measure_instability(scoring, index) for index in (0, 1))
    difference = scoring.estimate_difference(*losses[:2], instabilities=instabilities)
    yield "difference", score_intervals(truths[0] - truths[1], difference, naive)
    if not scenario.is_classification:
        return
    folds = design.fold_indices
    has_auc = any(np.ptp(scoring.target[folds == fold]) for fold in set(folds))
    for name in ("error_rate", "auc") if has_auc else ("error_rate",):
        other = Scoring(METRICS[name], scoring.target, design)
        other_losses = predictions.compute_losses(other, 0)
        naive = compute_naive_interval(
            design.compute_fold_means(other_losses), other.metric.transform_loss
        )
        risk = predictions.estimate_risk(other, 0)
        yield f"cv {name}", score_intervals(true_risks[0][name], risk, naive)


def score_test_set(scenario: Scenario, model: np.ndarray, sample: Sample) -> Iterator[Outcome]:
    row_count, scores, truths = len(sample.y), sample.X @ model, scenario.compute_true_risks(model)
    sampling = SamplingDesign.from_arrays(row_count, sample.weights, sample.groups, sample.time)
    if scenario.is_classification:
        target = sample.y.astype(np.intp)
        predictions = (convert_scores(scores, kind) for kind in ("log_probabilities", "classes"))
        intervals = compute_classification_metrics(*predictions, target, sampling)
    else:
        means = pair_with_sampling_design(compute_regression_losses(scores, sample.y), sampling)
        target, intervals = sample.y[:, None], compute_regression_metrics(means)
        truths = {"rmse": truths["rmse"] ** 0.5, "mae": scenario.estimate_true_mae(model)}
    for name, interval in intervals.items():
        metric = METRICS[name]
        losses = metric.compute_losses(
            convert_scores(scores, metric.prediction_type), target, sampling.normalized_weights
        )
        naive = compute_naive_interval(
            losses * sampling.normalized_weights * row_count, metric.transform_loss
        )
        yield f"test {name}", score_intervals(truths[name], interval, naive)
        if name == "error_rate":
            bound = compute_hoeffding_interval(interval.estimate, sampling)
            yield "test Hoeffding", score_intervals(truths[name], bound, naive)


def score_test_deviance(scenario: Scenario, model: np.ndarray, sample: Sample) -> Iterator[Outcome]:
    (losses,) = scenario.family.compute_deviance((sample.X @ model)[None], sample.y[None])
    interval = compute_bootstrap_interval(losses, SamplingDesign.from_arrays(len(losses)))
    truth = scenario.compute_true_risks(model)["deviance"]
    yield "test deviance", score_intervals(truth, interval, compute_naive_interval(losses))


def score_prediction_intervals(
    scenario: Scenario, sample: Sample, row_indices, scores, model, random
) -> Outcome:
    family, inputs = scenario.family, slice(1 + FEATURE_COUNT)
    preprocessor, features = Preprocessor.fit_transform(sample.X[:, inputs])
    features = replace(features, offset=sample.X[:, -1]) if family else features
    weights = None if sample.weights is None else sample.weights[row_indices]
    (intervals,) = Intervals.fit(
        scores[None],
        sample.y[None, row_indices],
        weights,
        row_indices,
        features,
        preprocessor,
        lambda probes: model[None, inputs] @ probes.numbers.T,
        family,
    )
    new_sample = scenario.draw_sample(NEW_ROW_COUNT, random)
    new_scores, numbers = new_sample.X @ model, new_sample.X[:, inputs].T
    low, high = intervals.compute_bounds(new_scores, 0.95, preprocessor, numbers, None, family)
    predictions, fitted = (np.exp(x) if family else x for x in (new_scores, sample.X @ model))
    naive_margin = 1.96 * np.std(fitted - sample.y)
    is_covered = (low <= new_sample.y) & (new_sample.y <= high)
    quintiles = is_covered[np.argsort(predictions)].reshape(5, -1).mean(axis=1)
    naive = np.mean(abs(new_sample.y - predictions) <= naive_margin), 2 * naive_margin
    return "new row", [is_covered.mean(), np.mean(high - low), *naive, *quintiles]


def run_noise_replication(
    scenario: Scenario, row_count: int, random: np.random.Generator
) -> Iterator[Outcome]:
    """Select among 100 classifiers, each ± the sign of one random feature, with true risk 0.5."""
    y, signs = random.integers(2, size=row_count), random.choice([-1, 1], (row_count, 100))
    agreements = signs * (2 * y[:, None] - 1)

    def fit_classifiers(rows: np.ndarray) -> np.ndarray:
        """Return the (100, row_count) scores of the classifiers that are fitted on `rows`."""
        return (signs * np.sign(agreements[rows].sum(axis=0) + random.choice([-0.5, 0.5], 100))).T

    def cross_validate(rows: np.ndarray, fit=fit_classifiers):
        folds = make_folds(FOLD_COUNT, len(rows), classes=y[rows], random_state=random)
        scores = [fit(rows[folds.get_train_indices(k)])[:, rows] for k in range(FOLD_COUNT)]
        scores, (indices, fold_indices) = np.stack(scores, axis=1), folds.entries
        return folds, scores, 1.0 * ((scores[:, fold_indices, indices] > 0) != y[rows[indices]])

    def fit_winner(rows: np.ndarray) -> np.ndarray:
        return fit_classifiers(rows)[[cross_validate(rows)[2].mean(axis=1).argmin()]]

    results = [cross_validate(np.arange(row_count), fit) for fit in (fit_classifiers, fit_winner)]
    candidate_losses = list(results[0][2])
    for name, (folds, scores, losses) in zip(("winner", "winner nested"), results, strict=True):
        design, best = make_validation_design(folds, None, None, None), losses.mean(axis=1).argmin()
        scoring = Scoring(METRICS["error_rate"], y[folds.entries[0]], design)
        sample = InstabilitySample.from_folds(folds, design.sampling.normalized_weights)
        predictions = FoldPredictions(scores, folds, sample)
        risk = predictions.estimate_risk(scoring, best, candidate_losses, name != "winner")
        naive = compute_naive_interval(design.compute_fold_means(losses[best]))
        yield name, score_intervals(0.5, risk, naive)


def simulate_coverage(
    scenario: Scenario, row_count: int, replication_count: int, seed: int = 0
) -> Iterator[CoverageResult]:
    random = np.random.default_rng([seed, row_count, *scenario.name.encode()])
    run = run_noise_replication if scenario is NOISE_SCENARIO else run_replication
    outcomes = defaultdict(list)
    for _ in range(replication_count):
        for quantity, outcome in run(scenario, row_count, random):
            outcomes[quantity].append(outcome)
    for quantity, values in outcomes.items():
        mean, median = np.mean(values, axis=0), np.median(values, axis=0)
        summary = mean[0], median[1], mean[2], median[3], tuple(mean[4:])
        yield CoverageResult(scenario, row_count, quantity, len(values), *summary)


def format_cell(scenario: Scenario, row_count: int, replication_count: int, seed: int) -> str:
    with threadpool_limits(1):
        return "\n".join(map(str, simulate_coverage(scenario, row_count, replication_count, seed)))


def main() -> None:
    scenarios = {s.name: s for s in [*SCENARIOS, NOISE_SCENARIO, *FAMILY_SCENARIOS]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=1000)
    parser.add_argument("--rows", type=int, nargs="+", default=[50, 200, 2000])
    parser.add_argument("--scenario", nargs="+", choices=scenarios, default=list(scenarios))
    parser.add_argument("--families", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1, help="processes; by default one per core")
    options = parser.parse_args()
    selected = FAMILY_SCENARIOS if options.families else map(scenarios.get, options.scenario)
    print(f"{'scenario':24}  rows {'interval':16}  runs  covers   width    naive   width   target")
    for text in Parallel(options.jobs, return_as="generator")(
        delayed(format_cell)(*cell, options.replications, options.seed)
        for cell in product(selected, options.rows)
    ):
        print(text, flush=True)


if __name__ == "__main__":
    main()
