"""Choose a regression's family, and its θ or power, by the out-of-fold likelihood.

Two ridge models give the means: one with the identity link, and one with the log link. The latter
has Poisson's loss, whose means are consistent for every family with that link.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr

from foldwise.automl.cross_validation import CrossValidationData
from foldwise.data.dataset import Dataset
from foldwise.data.sampling import sample_rows
from foldwise.errors import FoldwiseError
from foldwise.estimators.linear import LinearRegressor
from foldwise.losses import (
    Family,
    Gamma,
    Gaussian,
    LogLinkFamily,
    NegativeBinomial,
    Poisson,
    Tweedie,
    get_regression_family,
)
from foldwise.losses.shape import fit_dispersion, fit_shape
from foldwise.metrics.interval import Floats
from foldwise.metrics.sampling_design import SamplingDesign
from foldwise.model_selection.predictors import suppress_warnings
from foldwise.report.wording import describe_family

# A family must raise the mean log likelihood by this, and by a standard error, to be preferred.
MIN_LIKELIHOOD_GAIN = 0.01
# A target with few zeros is usually judged by its squared error, so there the log link must not
# raise that by this factor, nor by 2 standard errors.
MAX_ERROR_RATIO, MAX_ZERO_FRACTION = 1.1, 0.01
# Below this relative variance a gamma's shape is nearly Gaussian, and no rise is accepted.
MIN_SKEWED_DISPERSION = 0.02
MAX_ROW_DEFICIT = 50  # of its log likelihood below the median row's
MIN_AMOUNT = 20  # the median positive value from which whole numbers may be amounts


class FamilyChoice(NamedTuple):
    family: Family
    reason: str | None = None  # None if the user gave the family
    is_non_negative: bool = False  # whether a Gaussian model's predictions stop at 0

    def get_estimator_options(self, data: CrossValidationData) -> dict[str, Any]:
        if self.family.is_classification:
            return {}
        return {
            "family": self.family.name,
            "exposure_weights": data.has_exposure,
            "non_negative": self.is_non_negative,
        } | self.family.shape


class _OutOfFoldRows(NamedTuple):
    mean: Floats
    target: Floats
    weights: Floats


def choose_family(data: CrossValidationData, name: str | None) -> FamilyChoice:
    """`name` is the user's family, which may still need its shape."""
    if name is not None:
        family = get_regression_family(name, data.dataset.family.output_count)
        if family.shape and isinstance(family, LogLinkFamily):
            family = fit_shape(family, *_predict_out_of_fold(data, Poisson.name))
        return FamilyChoice(family)
    if (output_count := data.dataset.family.output_count) > 1:
        family = Poisson(output_count) if data.has_exposure else Gaussian(output_count)
        return FamilyChoice(family, "there are several targets")
    if data.min_target < 0:
        return FamilyChoice(Gaussian(), "the target has negative values")
    has_exposure = data.has_exposure
    try:
        rows = _predict_out_of_fold(data, Poisson.name)
    except FoldwiseError:  # as when every sampled target is 0
        if has_exposure:
            raise
        return FamilyChoice(Gaussian(), "a model with the log link could not be fitted", True)
    is_whole = bool((data.dataset.target == data.dataset.target.round()).all())
    families = _list_log_link_families(data.min_target, is_whole, rows.target)
    design = SamplingDesign.from_arrays(len(rows.target), rows.weights)
    likelihoods: dict[Family, Floats] = {}
    if not has_exposure:
        gaussian_rows = _predict_out_of_fold(data, Gaussian.name)
        has_few_zeros = np.mean(rows.target == 0) < MAX_ZERO_FRACTION
        if has_few_zeros and _has_larger_error(rows, gaussian_rows, design):
            return FamilyChoice(Gaussian(), "the log link predicts held-out rows worse", True)
        likelihoods[Gaussian()] = _compute_gaussian_likelihoods(gaussian_rows, is_whole)
    for family in (fit_shape(family, *rows) for family in families):
        likelihoods[family] = _compute_likelihoods(family, rows)
    family = _select_family(likelihoods, design)
    others = [describe_family(other.name) for other in likelihoods if other != family]
    reason = f"the target is an amount {'with' if data.min_target == 0 else 'without'} zeros"
    if others:
        reason = f"it fits held-out rows at least as well as {' or '.join(others)}"
    return FamilyChoice(family, reason, family.is_least_squares)


def _list_log_link_families(
    min_target: float, is_whole: bool, target: Floats
) -> list[LogLinkFamily]:
    """In order of preference."""
    amount_family = Gamma() if min_target > 0 else Tweedie()
    if not is_whole:
        return [amount_family]
    if target.any() and np.median(target[target > 0]) >= MIN_AMOUNT:
        return [Poisson(), amount_family, NegativeBinomial()]
    return [Poisson(), NegativeBinomial()]


def _predict_out_of_fold(cv_data: CrossValidationData, family_name: str) -> _OutOfFoldRows:
    """Of a sample of the rows, which is the same whether or not the table is streamed."""
    data = cv_data.dataset
    rows, folds = sample_rows(data.features.row_count), data.get_folds()
    folds = replace(folds, block_indices=folds.block_indices[rows])
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    arrays = data.features.take(rows), data.target[:, rows], weights
    sample = Dataset(*arrays, data.family, lambda: folds, requires_held_out=True)
    model = LinearRegressor(formula=cv_data.formula, family=family_name, non_negative=True)
    model.learns_intervals = False
    with suppress_warnings():
        held_out = model.fit_encoded(cv_data.preprocessor, cv_data.target_values, sample)
    assert held_out is not None
    entries = held_out.row_indices
    means, target = model.compute_means(held_out.scores), sample.target[:, entries]
    return _OutOfFoldRows(means.ravel(), target.ravel(), np.tile(weights[entries], len(target)))


def _has_larger_error(rows: _OutOfFoldRows, other: _OutOfFoldRows, design: SamplingDesign) -> bool:
    errors, other_errors = ((r.mean - r.target) ** 2 for r in (rows, other))
    limit = min(
        (MAX_ERROR_RATIO - 1) * design.compute_mean(other_errors),
        2 * design.compute_standard_error(errors - other_errors),
    )
    if design.compute_mean(errors) < MIN_SKEWED_DISPERSION * design.compute_mean(rows.mean**2):
        limit = 0
    return not design.compute_mean(errors - other_errors) <= limit


def _select_family(likelihoods: dict[Family, Floats], design: SamplingDesign) -> Family:
    """Return the first family that the best does not clearly beat. Poisson has no dispersion."""
    best = max(likelihoods.values(), key=design.compute_mean)

    def is_close(family: Family) -> bool:
        deficits = best - likelihoods[family]
        limit = max(MIN_LIKELIHOOD_GAIN, design.compute_standard_error(deficits))
        return design.compute_mean(deficits) <= limit

    return next(filter(is_close, sorted(likelihoods, key=lambda family: family != Poisson())))


# So that densities and probabilities are comparable, a whole number y stands for y ± ½, and a
# Gaussian 0 also for all negative values. At whole amounts, a density is about that probability.


def _compute_gaussian_likelihoods(rows: _OutOfFoldRows, is_whole: bool) -> Floats:
    residuals = rows.target - rows.mean
    std = max(math.sqrt(np.average(residuals**2, weights=rows.weights)), 1e-300)
    half_width = 0.5 if is_whole else 0
    if is_whole:
        upper, lower = (log_ndtr((edge - abs(residuals)) / std) for edge in (0.5, -0.5))
        with np.errstate(divide="ignore"):
            likelihoods = upper + np.log1p(-np.exp(lower - upper))
    else:
        likelihoods = -((residuals / std) ** 2 + math.log(2 * math.pi)) / 2 - math.log(std)
    at_zero = log_ndtr((half_width - rows.mean) / std)
    return _limit_outliers(np.where(rows.target == 0, at_zero, likelihoods))


@np.errstate(all="ignore")
def _compute_likelihoods(family: LogLinkFamily, rows: _OutOfFoldRows) -> Floats:
    has_dispersion = isinstance(family, Gamma | Tweedie)
    dispersion = fit_dispersion(family, *rows) if has_dispersion else 1.0
    return _limit_outliers(family.compute_log_density(rows.mean, rows.target, dispersion))


def _limit_outliers(likelihoods: Floats) -> Floats:
    """Cap each row's loss, or one row would make every difference less than its standard error."""
    likelihoods = np.nan_to_num(likelihoods, nan=-1e6, neginf=-1e6)
    return np.maximum(likelihoods, np.median(likelihoods) - MAX_ROW_DEFICIT)
