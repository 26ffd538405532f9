"""The coefficients that a summary reports: in the units of X, against reference levels."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text, warn
from foldwise.linear.inference.covariance import Inference
from foldwise.linear.inference.infinite_estimates import compute_limits
from foldwise.preprocessing.design import Design
from foldwise.preprocessing.preprocessor import Preprocessor

_MIN_PIVOT = 1e-4  # a term's component in a unit vector of the null space


@dataclass(frozen=True)
class ReportedCoefficients:
    """An aliased coefficient has NaN in `estimates` and `jacobian`."""

    indices: list[int]  # into θ
    names: list[str]
    estimates: Array  # (outputs, coefficients)
    jacobian: Array  # (size, coefficients) their derivative in the coordinates of the basis
    is_aliased: Array  # (coefficients,)
    reference_levels: dict[str, str]

    @classmethod
    def from_model(
        cls, model: Any, inference: Inference, reference: Mapping[str, Hashable] | None
    ) -> Self:
        """`model` is a fitted linear estimator."""
        design: Design = model._design
        names, standardization = ["intercept", *model.terms_], inference.standardization
        formula_term = design.formula_term
        if formula_term and reference:
            raise FoldwiseError(
                f"reference={reference!r} does not apply to a formula. Set the level there, as in "
                'C(size, ref="small").'
            )
        references = {} if formula_term else _find_reference_terms(model.encoding_, reference)
        order = _sort_terms_by_column(design, model.encoding_, len(model.terms_))
        is_dropped, directions = ~standardization.is_estimable[0], inference.directions
        coefficients = inference.coefficients
        coefficients = model._coefficients if coefficients is None else coefficients
        if len(inference.null_space):
            candidates = [*reversed(references), *order[::-1]]
            pivots, projection = _select_pivots(inference.null_space, candidates)
            is_dropped[pivots], directions = True, directions @ projection
            theta = coefficients * np.r_[1, standardization.scale[0]]
            change = standardization.to_coefficients((theta @ projection - theta)[None])[0]
            coefficients = coefficients + change
        references = {term: pair for term, pair in references.items() if is_dropped[term]}
        has_intercept = bool(standardization.is_estimable[0, 0])
        indices = [0] * has_intercept + [term for term in order if term not in references]

        transform = standardization.to_coefficients(directions[None])[0]
        stacked = design.to_input_units(np.concatenate([transform, coefficients]))
        stacked = np.where(is_dropped, np.nan, stacked).take(indices, axis=1)
        jacobian, estimates = stacked[: len(directions)], stacked[len(directions) :]
        for output, scores in enumerate(inference.vanishing_scores):
            estimates[output] += compute_limits(scores, jacobian)
        levels = formula_term.reference_levels if formula_term else dict(references.values())
        names = [names[index] for index in indices]
        return cls(indices, names, estimates, jacobian, is_dropped[indices], levels)

    @property
    def infinite(self) -> list[str]:
        return self.select_names(~np.isfinite(self.estimates).all(axis=0) & ~self.is_aliased)

    def select_names(self, mask: Array) -> list[str]:
        return [self.names[index] for index in np.flatnonzero(mask)]


def warn_of_infinite_estimates(model: Any) -> None:
    names = ReportedCoefficients.from_model(model, model._inference, None).infinite
    warn(
        f"There is no finite estimate for {format_list(list(map(quote_text, names)))}: the model "
        "separates rows whose target is always 0, and predicts almost 0 for them. coef_ has "
        "arbitrary large values there. Merge their levels, or use alpha > 0."
    )


def _find_reference_terms(
    preprocessor: Preprocessor, reference: Mapping[str, Hashable] | None
) -> dict[int, tuple[str, str]]:
    """Return each reference term's (column, level), by its index into θ."""
    if not isinstance(reference := {} if reference is None else reference, Mapping):
        raise FoldwiseError(
            f'reference must map columns to levels, as in {{"size": "small"}}, not {reference!r}.'
        )
    categories = {encoder.name: encoder.levels for encoder in preprocessor.category_encoders}
    if unknown := [name for name in reference if name not in categories]:
        raise FoldwiseError(
            f"reference names {quote_text(unknown[0])}, which is not a category column."
        )
    references, start = {}, 1 + len(preprocessor.number_names) - preprocessor.auxiliary_counts[0]
    for name, levels in categories.items():
        if (level := str(reference.get(name, levels[0]))) not in levels:
            raise FoldwiseError(
                f"Column {quote_text(name)} has no level {quote_text(level)}. "
                f"Its levels are {format_list(list(map(quote_text, levels)))}."
            )
        references[start + levels.index(level)] = name, level
        start += len(levels)
    return references


def _sort_terms_by_column(design: Design, preprocessor: Preprocessor, term_count: int) -> list[int]:
    """Return indices into θ in the order of the columns of X, with the products last."""
    if not design.level_frequencies:
        return list(range(1, 1 + term_count))
    keys = [
        columns[0] if len(columns) == 1 else np.inf for columns in design.get_sources(preprocessor)
    ]
    return (1 + np.argsort(keys, kind="stable")).tolist()


def _select_pivots(null_space: Array, candidates: list[int]) -> tuple[list[int], Array]:
    """Return the terms to drop, and the projection that moves their part of θ to the others.

    For each direction of the null space, that is the first candidate with a component in it.
    """
    remaining, pivots = null_space.copy(), list[int]()
    for term in candidates:
        if (
            len(pivots) < len(remaining)
            and (norm := np.linalg.norm(remaining[:, term])) > _MIN_PIVOT
        ):
            unit_vector = remaining[:, term] / norm
            remaining -= np.outer(unit_vector, unit_vector @ remaining)
            pivots.append(term)
    projection = np.eye(null_space.shape[1])
    projection[pivots] -= np.linalg.solve(null_space[:, pivots], null_space)
    return pivots, projection
