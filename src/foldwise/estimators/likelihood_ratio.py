"""The likelihood-ratio test of two nested linear models."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import chdtrc

from foldwise.errors import FoldwiseError
from foldwise.estimators.linear import LinearClassifier, LinearRegressor
from foldwise.estimators.linear_coefficients import ReportedCoefficients
from foldwise.linear.inference.summary import ErrorType, Summary
from foldwise.linear.inference.term_tests import project_covariances

_ROUNDING = 1e-7  # of a log likelihood or deviance, relative to its size


@dataclass(frozen=True)
class LikelihoodRatioTest:
    """The result of `likelihood_ratio_test`.

    Attributes
    ----------
    statistic : float
        The decrease in deviance, divided by `scale`.
    degrees_of_freedom : int
        The number of coefficients that the full model adds.
    p_value : float
        The upper tail probability of `statistic` in the χ² distribution.
    scale : float
        The dispersion or the design effect, and 1 if neither applies.
    """

    statistic: float
    degrees_of_freedom: int
    p_value: float
    scale: float


def likelihood_ratio_test(
    reduced: LinearRegressor | LinearClassifier,
    full: LinearRegressor | LinearClassifier,
    errors: ErrorType | None = None,
    *,
    dispersion: Literal["pearson"] | float | None = None,
    frequency_weights: bool = False,
) -> LikelihoodRatioTest:
    """Test whether the terms that `full` adds to `reduced` improve the fit.

    The statistic is twice the gain in log likelihood; for gamma and Tweedie, the decrease in
    deviance. It is divided by the dispersion that scales the errors of `full.summary()`. If those
    errors are robust or clustered, it is divided by the added terms' mean design effect instead.

    Parameters
    ----------
    reduced, full : LinearRegressor or LinearClassifier
        Fits with `alpha=0`, of one family, on the same rows in the same order. `full` must be able
        to represent every fit of `reduced`.
    errors : {"classical", "robust", "clustered"}, optional
        As in `summary`. "classical" applies no design effect.
    dispersion : "pearson" or float, optional
        As in `summary`.
    frequency_weights : bool, default=False
        As in `summary`.

    Returns
    -------
    LikelihoodRatioTest

    Raises
    ------
    FoldwiseError
        If a fit is penalized, or if the rows, targets, weights, offsets or families differ.

    Examples
    --------
    >>> import foldwise as fw
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [10, 20, 12, 30]
    >>> reduced = fw.LinearRegressor(alpha=0, family="poisson").fit([row[:1] for row in X], y)
    >>> full = fw.LinearRegressor(alpha=0, family="poisson").fit(X, y)
    >>> test = fw.likelihood_ratio_test(reduced, full)
    >>> round(test.statistic, 2), test.degrees_of_freedom, round(test.p_value, 4)
    (11.18, 1, 0.0008)
    """
    _validate_model("reduced", reduced)
    _validate_model("full", full)
    before = reduced.summary("classical", frequency_weights=frequency_weights)
    after = full.summary(errors, dispersion=dispersion, frequency_weights=frequency_weights)
    _require_same_problem(reduced, full)
    if (degrees_of_freedom := after.parameters - before.parameters) < 1:
        raise FoldwiseError(
            f"full has {after.parameters} parameters, and reduced has {before.parameters}. Pass "
            "the smaller model first."
        )
    uses_deviance = full.family_.has_dispersion and after.deviance is not None
    old, new = (
        np.asarray(s.deviance if uses_deviance else -2 * s.log_likelihood).item()
        for s in (before, after)
    )
    if new - old > _ROUNDING * (1 + abs(old)):
        raise FoldwiseError(
            "full fits worse than reduced, so it does not contain it. Give it every term of "
            "reduced."
        )
    if after.errors == "classical":
        scale = 1.0 if after.scale is None else np.asarray(after.scale).item()
    else:
        scale = _compute_design_effect(reduced, full, before, after)
    statistic = max(old - new, 0) / scale
    p_value = float(chdtrc(degrees_of_freedom, statistic))
    return LikelihoodRatioTest(statistic, degrees_of_freedom, p_value, scale)


def _validate_model(name: str, model: Any) -> None:
    if not isinstance(model, LinearRegressor | LinearClassifier):
        raise FoldwiseError(
            f"{name} must be a LinearRegressor or a LinearClassifier, not a {type(model).__name__}."
        )
    model.check_is_fitted()
    if model.alpha_ or getattr(model, "firth", False):
        setting = f"alpha={model.alpha_:.3g}" if model.alpha_ else "firth=True"
        raise FoldwiseError(
            f"{name} is penalized ({setting}), so it does not maximize the likelihood. Fit it with "
            "alpha=0 alone."
        )
    if model.family_.output_count > 1 and not model.family_.is_classification:
        raise FoldwiseError(f"{name} has several targets. Fit and test one at a time.")


def _require_same_problem(reduced: Any, full: Any) -> None:
    if (names := (_describe_family(reduced), _describe_family(full)))[0] != names[1]:
        raise FoldwiseError(f"reduced has {names[0]}, and full has {names[1]}. Use one family.")
    checksums = reduced._inference.checksums, full._inference.checksums
    if not all(checksums):
        raise FoldwiseError("A model file in format 1 does not identify its rows. Fit it again.")
    if checksums[0] != checksums[1]:
        raise FoldwiseError(
            "reduced and full were fitted on different rows, targets, weights, exposures or "
            "offsets. Fit both on the same ones, in the same order."
        )


def _describe_family(model: Any) -> str:
    """An estimated θ is a parameter of each model, so it may differ."""
    shape = {
        name: value
        for name, value in model.family_.shape.items()
        if name != "theta" or model.theta is not None
    }
    settings = "".join(f" with {name}={value}" for name, value in shape.items())
    return f"the {model.family_.name} family{settings}"


def _compute_design_effect(reduced: Any, full: Any, before: Summary, after: Summary) -> float:
    """Return Rao and Scott's trace(classical⁻¹·sandwich) / count, over the added coefficients."""
    inference = full._inference.frequency if after.weighting == "frequency" else full._inference
    coefficients = ReportedCoefficients.from_model(full, inference, None)
    old, new = (set(s.terms) - set(s.aliased) for s in (before, after))
    if not (old <= new and reduced.encoding_.has_names and full.encoding_.has_names):
        raise FoldwiseError(
            f"With {after.errors} errors, the test must identify the terms that full adds. Fit "
            "both "
            'models on data frames, with every term of reduced in full, or use errors="classical" '
            "if the rows are independent and the weights are precisions."
        )
    is_added = np.isin(coefficients.names, list(new - old - set(after.infinite)))
    if not is_added.any():
        return np.nan
    span = np.linalg.qr(coefficients.jacobian[:, is_added])[0]
    classical, sandwich = (
        project_covariances(inference.covariances[errors], span[None])[0, 0]
        for errors in ("classical", after.errors)
    )
    return float(np.linalg.solve(classical, sandwich).diagonal().mean())
