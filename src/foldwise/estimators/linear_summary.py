"""Conversion of a linear model's `Inference` to a `Summary` in the user's terms and classes."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError
from foldwise.estimators.linear_coefficients import ReportedCoefficients
from foldwise.linear.inference.covariance import Inference
from foldwise.linear.inference.goodness_of_fit import GoodnessOfFit
from foldwise.linear.inference.notes import OVERDISPERSION_LEVEL
from foldwise.linear.inference.summary import ErrorType, Imputation, Summary, Weighting
from foldwise.linear.inference.term_tests import TermTest, compute_wald_statistics
from foldwise.losses import Family, LogLinkFamily, Poisson
from foldwise.preprocessing.input_validation import validate_boolean
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.target_validation import encode_known_classes


def build_summary(
    model: Any,
    errors: ErrorType | None,
    level: float,
    reference: Mapping[str, Hashable] | None,
    reference_class: Hashable | None,
    frequency_weights: bool,
    dispersion: str | float | None,
) -> Summary:
    """`model` is a fitted linear estimator. Its `summary` method documents the other arguments."""
    inference: Inference = model._inference
    family: Family = model.family_
    weighting: Weighting | None = "relative" if inference.frequency else None
    if weighting and family.has_dispersion and isinstance(family, LogLinkFamily):
        has_offset = bool(model.encoding_.offset_sources)
        weighting = "exposure" if has_offset and model.exposure_weights else weighting
    if validate_boolean("frequency_weights", frequency_weights) and inference.frequency:
        if weighting == "exposure":
            raise FoldwiseError(
                "frequency_weights=True does not apply: this fit's weights include a power of the "
                "exposure, so they do not count rows. Leave it out."
            )
        inference, weighting = inference.frequency, "frequency"
    errors = _resolve_error_type(errors, inference, has_fixed_variance=not family.has_dispersion)
    if not (isinstance(level, Real) and 0 < level < 1):
        raise FoldwiseError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    _validate_dispersion(dispersion, family, errors)
    coefficients = ReportedCoefficients.from_model(model, inference, reference)
    estimates, jacobian = coefficients.estimates, coefficients.jacobian
    covariances = inference.covariances[errors]
    parameter_count, equations = covariances.shape[1], list[Hashable](range(len(estimates)))
    statistics, degrees_of_freedom = {"log_likelihood": inference.log_likelihood}, np.inf
    if family.is_least_squares:
        residual, total = inference.mean_squares
        statistics |= {
            "sigma2": residual,
            "r_squared": 1 - residual / np.where(total > 0, total, np.nan),
        }
        degrees_of_freedom = inference.observation_count - parameter_count
        if errors == "clustered":
            degrees_of_freedom = inference.cluster_count - 1
    elif fit := inference.goodness_of_fit:
        statistics |= vars(fit)
        if not isinstance(family, Poisson):
            del statistics["overdispersion_p_value"]
        if errors == "classical":
            statistics["scale"] = _select_scale(dispersion, family, fit)
            covariances = statistics["scale"][:, None, None] * covariances
    is_scalar = family.is_classification or not model._y_is_matrix
    term_tests = _test_terms(model, coefficients, covariances, degrees_of_freedom, is_scalar)
    if family.is_classification:
        estimates, covariances, equations, reference_class = _contrast_classes(
            reference_class, model.classes_, estimates, covariances[0]
        )
    std_errors = np.sqrt(np.maximum((covariances @ jacobian * jacobian).sum(axis=1), 0))
    std_errors[~np.isfinite(estimates)] = np.nan

    is_flat = is_scalar and len(equations) == 1
    return Summary(
        model=_get_title(family) + " with Firth's correction" * getattr(model, "firth", False),
        terms=coefficients.names,
        equations=equations,
        estimates=estimates[0] if is_flat else estimates,
        std_errors=std_errors[0] if is_flat else std_errors,
        errors=errors,
        level=level,
        degrees_of_freedom=degrees_of_freedom,
        aliased=coefficients.select_names(coefficients.is_aliased),
        reference_levels=coefficients.reference_levels,
        reference_class=reference_class if family.is_classification else None,
        rows=inference.observation_count,
        parameters=parameter_count + model._estimates_theta,
        weighting=weighting,
        imputed=_list_imputations(model.encoding_),
        term_tests=term_tests,
        infinite=coefficients.infinite,
        theta=family.shape.get("theta"),
        power=family.shape.get("power"),
        **{name: value.item() if is_scalar else value for name, value in statistics.items()},
    )


def _get_title(family: Family) -> str:
    titles = {
        "gaussian": "Least squares",
        "bernoulli": "Logistic fit",
        "categorical": "Softmax fit",
    }
    return titles.get(family.name, f"{family.name.replace('_', ' ').capitalize()} fit")


def _validate_dispersion(dispersion: Any, family: Family, errors: ErrorType) -> None:
    if dispersion is None:
        return
    is_number = isinstance(dispersion, Real) and not isinstance(dispersion, bool)
    if not (0 < dispersion < np.inf if is_number else str(dispersion) == "pearson"):
        raise FoldwiseError(
            f'dispersion must be "pearson" or a positive number, such as 1, not {dispersion!r}.'
        )
    if not isinstance(family, LogLinkFamily):
        raise FoldwiseError(f"dispersion does not apply to the {family.name} family. Leave it out.")
    if errors != "classical":
        raise FoldwiseError(
            f'dispersion={dispersion!r} does not apply to {errors} errors. Use errors="classical".'
        )


def _select_scale(dispersion: str | float | None, family: Family, fit: GoodnessOfFit) -> Array:
    """Return the (targets,) factors on the classical covariances."""
    if dispersion is None and isinstance(family, Poisson):
        is_overdispersed = fit.overdispersion_p_value < OVERDISPERSION_LEVEL
        return np.where(is_overdispersed, np.maximum(fit.dispersion, 1), 1)
    if dispersion == "pearson" or (dispersion is None and family.has_dispersion):
        return fit.dispersion
    return np.full(len(fit.dispersion), dispersion or 1, float)


def _test_terms(
    model: Any,
    coefficients: ReportedCoefficients,
    covariances: Array,
    degrees_of_freedom: float,
    is_scalar: bool,
) -> dict[str, TermTest]:
    estimates = coefficients.estimates[:, None]  # (covariances, equations, coefficients)
    if model.family_.is_shift_invariant:
        estimates = (estimates[1:] - estimates[0]).swapaxes(0, 1)
    names, groups = model._design.get_groups(model.encoding_)
    members, tests = defaultdict(list), {}
    for position, index in enumerate(coefficients.indices):
        if index and not coefficients.is_aliased[position]:
            members[names[groups[index - 1]]].append(position)
    for length in set(map(len, members.values())):
        batch = {name: positions for name, positions in members.items() if len(positions) == length}
        indices, count = np.array(list(batch.values())), length * estimates.shape[1]
        statistics = compute_wald_statistics(
            np.moveaxis(estimates[..., indices], 2, 0),
            np.moveaxis(coefficients.jacobian[:, indices], 1, 0),
            covariances,
        ) / (1 if degrees_of_freedom == np.inf else count)
        for (name, positions), values in zip(batch.items(), statistics, strict=True):
            terms = tuple(coefficients.names[position] for position in positions)
            statistic = values.item() if is_scalar else values
            tests[name] = TermTest(terms, statistic, count, degrees_of_freedom)
    return {name: tests[name] for name in members}


def _list_imputations(preprocessor: Preprocessor) -> dict[str, Imputation]:
    return {
        name: Imputation(mean, encoder.missing_fraction)
        for encoder in preprocessor.number_encoders
        if encoder.missing_fraction
        for name, feature, mean in zip(
            encoder.names, encoder.derived_features, encoder.means, strict=True
        )
        if feature != "is missing"
    }


def _resolve_error_type(
    errors: ErrorType | None, inference: Inference, *, has_fixed_variance: bool
) -> ErrorType:
    if errors is None:
        # The mean fixes the variance of a class or a count, so a weight cannot be a precision.
        needs_sandwich = has_fixed_variance and inference.has_unequal_weights
        return (
            "clustered" if inference.cluster_count else "robust" if needs_sandwich else "classical"
        )
    if errors not in ("classical", "robust", "clustered"):
        raise FoldwiseError(f'errors must be "classical", "robust" or "clustered", not {errors!r}.')
    if errors not in inference.covariances:
        raise FoldwiseError('errors="clustered" requires clusters. Use fit(X, y, groups=...).')
    return errors


def _contrast_classes(
    reference_class: Hashable | None, classes: Array, estimates: Array, covariance: Array
) -> tuple[Array, Array, list[Hashable], Hashable]:
    """Return the other classes' log odds against the reference, their covariances and labels.

    The last item is the reference's label.
    """
    base = (
        0 if reference_class is None else int(encode_known_classes([reference_class], classes)[0])
    )
    count, labels = len(classes) - 1, classes.tolist()
    others, size = [c for c in range(count + 1) if c != base], len(covariance) // count
    blocks = np.zeros((count + 1, count + 1, size, size))  # the first class's log odds are 0
    blocks[1:, 1:] = covariance.reshape(count, size, count, size).swapaxes(1, 2)
    covariances = [
        blocks[c, c] - blocks[c, base] - blocks[base, c] + blocks[base, base] for c in others
    ]
    if count == 1:
        estimates = -estimates if base else estimates
    else:
        estimates = estimates[others] - estimates[base]
    return estimates, np.array(covariances), [labels[c] for c in others], labels[base]
