"""Prediction intervals: conformal, scaled by a few columns, wider outside the training range."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from foldwise.data.features import Features, is_sparse
from foldwise.data.folds import RowIndices
from foldwise.estimators.extrapolation import InputEffects
from foldwise.losses import LogLinkFamily
from foldwise.metrics.asymmetric_conformal import AsymmetricConformal, compute_tail_residuals
from foldwise.metrics.conformal import Conformal, SpreadRule, interpolate
from foldwise.metrics.interval import Floats
from foldwise.metrics.scale_factors import fit_scale_factors
from foldwise.preprocessing.preprocessor import Preprocessor

MIN_SCALE_FACTOR_ROWS = 200
# Scale factors and input effects are fitted on a sample, so that they cost little beside the fit.
MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS, MAX_COLUMNS = 10_000, 150_000, 500


class ScaleFactor(NamedTuple):
    """One column's factor on the interval width."""

    name: str  # not an index, as a refit's preprocessor can have other columns
    factors: Floats
    centers: Floats | None = None  # of the bins of a numeric column
    levels: list[str] | None = None  # of a categorical column


@dataclass(frozen=True, eq=False)
class Intervals:
    """The prediction intervals of one output.

    With the log link, `asymmetric` replaces `conformal`, and predictions and margins are raw
    scores.
    """

    conformal: Conformal | None
    scale_factors: list[ScaleFactor]
    effects: InputEffects | None = None  # None if the preprocessor has no training ranges
    asymmetric: AsymmetricConformal | None = None

    @classmethod
    def fit(
        cls,
        predictions: Floats,
        target: Floats,
        weights: Floats | None,
        rows: RowIndices,
        features: Features,
        preprocessor: Preprocessor,
        predict: Callable[[Features], Floats],
        family: LogLinkFamily | None = None,
    ) -> list["Intervals"]:
        """Fit each output's intervals on (outputs, entries) out-of-fold `predictions`.

        `rows` is each entry's row of `features`. `predict` returns the final model's
        (outputs, rows) predictions, without the offset.
        """
        if weights is not None and not (has_weight := weights > 0).all():
            predictions, target = predictions[:, has_weight], target[:, has_weight]
            weights, rows = weights[has_weight], rows[has_weight]
        offset = 0.0 if features.offset is None else features.offset[rows]
        column_count = features.numbers.shape[1] + len(features.frequencies)
        if not 0 < column_count <= MAX_COLUMNS or is_sparse(features.numbers):
            features, column_count = Features.from_numbers(np.empty((features.row_count, 0))), 0
        entries = _sample_entries(len(rows), column_count)
        sample = features.take(rows[entries])

        def fit_output(output: int) -> "Intervals":
            predicted, observed = predictions[output], target[output]
            if family is None:
                residuals, response = observed - predicted, observed - offset
                sizes, extremes = abs(residuals), response
            else:
                residuals = _compute_working_residuals(predicted, observed)
                sizes = np.add(*compute_tail_residuals(family, predicted, observed))
                response, extremes = predicted - offset + residuals, predicted - offset
            scale_factors, effects, scales = [], None, 1.0
            if preprocessor.ranges and sample.numbers.shape[1]:
                effects = InputEffects.from_model(
                    lambda probes: predict(probes)[output],
                    sample,
                    response[entries],
                    residuals[entries],
                    preprocessor,
                )
            elif preprocessor.ranges:
                effects = InputEffects.from_target(extremes, preprocessor)
            if len(rows) >= MIN_SCALE_FACTOR_ROWS and column_count:
                scale_factors = _fit_scale_factors(
                    sizes[entries], predicted[entries], sample, preprocessor
                )
            if scale_factors:
                numbers, codes = features.numbers.T, features.codes.T
                scales = _compute_scales(scale_factors, preprocessor, numbers, codes)[rows]
            if family is None:
                conformal = Conformal.fit_residuals(
                    predicted, sizes / scales, weights, SpreadRule()
                )
                return cls(conformal, scale_factors, effects)
            asymmetric = AsymmetricConformal.fit(family, predicted, observed, weights, scales)
            return cls(None, scale_factors, effects, asymmetric)

        return [fit_output(output) for output in range(len(target))]

    def compute_bounds(
        self,
        predictions: Floats,
        level: float,
        preprocessor: Preprocessor,
        numbers: Any,
        codes: Any,
        family: LogLinkFamily | None = None,
    ) -> tuple[Floats, Floats]:
        """Return the (rows,) lower and upper bounds. `numbers` and `codes` are (columns, rows)."""
        scales = _compute_scales(self.scale_factors, preprocessor, numbers, codes)
        margins = self.effects.compute_margins(preprocessor, numbers) if self.effects else 0.0
        if self.asymmetric and family:
            return self.asymmetric.compute_limits(family, predictions, level, scales, margins)
        assert self.conformal
        low, high = self.conformal.compute_limits(predictions, level, scales)
        return low - margins, high + margins


def _compute_working_residuals(scores: Floats, target: Floats) -> Floats:
    """Return (y − μ) / μ, winsorized so that a few rows of low mean cannot cause a trend."""
    ratios = target * np.exp(np.minimum(-scores, 200))
    return np.minimum(ratios, np.quantile(ratios, 0.99)) - 1


def _sample_entries(entry_count: int, column_count: int) -> RowIndices:
    size = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // max(1, column_count))
    if entry_count <= size:
        return np.arange(entry_count)
    return np.sort(np.random.default_rng(0).choice(entry_count, size, replace=False))


def _fit_scale_factors(
    absolute_residuals: Floats, predictions: Floats, features: Features, preprocessor: Preprocessor
) -> list[ScaleFactor]:
    features = features.drop_auxiliary()  # a refit may not have the same ones
    numbers = np.ascontiguousarray(features.numbers.T, np.float64)
    level_counts = list(map(len, features.frequencies))
    scale_factors = []
    for selected in fit_scale_factors(
        absolute_residuals, predictions, numbers, features.codes.T, level_counts
    ):
        if (category := selected.column - len(numbers)) >= 0:
            name, levels = preprocessor.category_names[category], preprocessor.levels[category]
            scale_factors.append(ScaleFactor(name, selected.factors, levels=list(levels)))
        else:
            name = preprocessor.number_names[selected.column]
            scale_factors.append(ScaleFactor(name, selected.factors, selected.centers))
    return scale_factors


def _compute_scales(
    scale_factors: list[ScaleFactor], preprocessor: Preprocessor, numbers: Any, codes: Any
) -> Any:
    """Return the (rows,) product of the factors, or 1 if none. An unseen level has the factor 1."""
    product = 1.0
    for name, factors, centers, levels in scale_factors:
        if levels is not None:
            column = preprocessor.category_names.index(name)
            by_level = dict(zip(levels, factors.tolist(), strict=True))
            by_code = [1.0, *(by_level.get(level, 1.0) for level in preprocessor.levels[column])]
            product = product * np.take(np.asarray(by_code, like=codes), codes[column] + 1, axis=0)
        elif centers is not None and name in preprocessor.number_names:
            values = numbers[preprocessor.number_names.index(name)]
            values = values.toarray() if hasattr(values, "toarray") else values
            product = product * interpolate(values, centers, factors)
    return product
