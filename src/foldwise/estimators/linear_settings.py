"""Validation of a linear estimator's parameters."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError
from foldwise.estimators.monotone import parse_monotone
from foldwise.formatting import quote_text
from foldwise.preprocessing.design import MAX_DEGREE, Design
from foldwise.preprocessing.input_validation import validate_boolean
from foldwise.preprocessing.preprocessor import Preprocessor

type PenaltyFactor = Sequence[float] | Array | Mapping[str, float] | None
type GroupLabels = bool | Sequence[Hashable] | Array

_BOOLEAN_PARAMETERS = ("clip", "fit_intercept", "standardize", "one_standard_error", "firth")


@dataclass(frozen=True)
class HyperparameterGrid:
    """The values to cross-validate, each in ascending order."""

    alphas: list[float] | None  # None for the solver's own grid
    l1_ratios: list[float]
    degrees: list[int]
    is_fixed: bool  # all three were given as scalars, so nothing is cross-validated

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Raise FoldwiseError if one of these parameters, or a boolean one, is invalid."""
        for name in _BOOLEAN_PARAMETERS:
            validate_boolean(name, parameters.get(name, False))
        alpha, l1_ratio, degree = (parameters[name] for name in ("alpha", "l1_ratio", "degree"))
        is_cv = isinstance(alpha, str) and alpha == "cv"
        if parameters.get("firth"):
            if not (is_cv or (isinstance(alpha, Real) and alpha == 0)):
                raise FoldwiseError(
                    f"firth=True replaces the penalty, but alpha={alpha!r}. Leave alpha unset."
                )
            if parameters.get("monotone") is not None:
                raise FoldwiseError(
                    "firth=True does not support monotone. Remove one of them: a small alpha also "
                    "keeps the estimates finite."
                )
            alpha, is_cv = 0, False
        alphas = None
        if not is_cv:
            alphas = _parse_values("alpha", alpha, '"cv", a non-negative number', Real, 0, math.inf)
        l1_ratios = _parse_values("l1_ratio", l1_ratio, "a number from 0 to 1", Real, 0, 1)
        expected = f"an integer from 1 to {MAX_DEGREE}"
        degrees = _parse_values("degree", degree, expected, Integral, 1, MAX_DEGREE)
        if parameters.get("formula") is not None and degrees != [1]:
            raise FoldwiseError(
                f"formula lists the terms, but degree={degree!r}. Leave degree at 1, and write "
                "poly(x, 2) or (a + b)**2 in the formula."
            )
        is_fixed = all(isinstance(value, Real) for value in (alpha, l1_ratio, degree))
        return cls(alphas, l1_ratios, list(map(int, degrees)), is_fixed)


def _parse_values(
    name: str, value: Any, expected: str, number_type: Any, low: float, high: float
) -> list[float]:
    """Return a scalar or a sequence as distinct, finite, ascending values in [low, high]."""
    values = list(value) if np.iterable(value) and not isinstance(value, str) else [value]
    if not values or not all(
        isinstance(v, number_type) and low <= v <= high and v < math.inf for v in values
    ):
        raise FoldwiseError(f"{name} must be {expected}, or a sequence of such numbers: {value!r}.")
    return sorted(set(map(float, values)))


def expand_penalty_factor(penalty_factor: Any, preprocessor: Preprocessor, design: Design) -> Array:
    """Return (terms,) factors from one per column of X. A product gets its columns' maximum."""
    factors, names = np.ones(design.column_count), preprocessor.names
    if penalty_factor is None:
        return factors
    if hasattr(penalty_factor, "keys"):
        if unknown := set(penalty_factor.keys()).difference(names):
            name = quote_text(min(unknown, key=str))
            raise FoldwiseError(f"penalty_factor names {name}, which is not a column of X.")
        by_column = [penalty_factor.get(name, 1) for name in names]
    else:
        by_column = list(penalty_factor) if np.iterable(penalty_factor) else []
    if len(by_column) != len(names) or not all(
        isinstance(factor, Real) and 0 <= float(factor) < math.inf for factor in by_column
    ):
        raise FoldwiseError(
            f"penalty_factor requires a non-negative number for each of the {len(names):,} "
            "columns of X, or a dict from column names to such numbers."
        )
    column_factors = design.compute_penalty_factors(by_column, preprocessor)
    factors[: len(column_factors)] = column_factors
    if not factors[design.named_column_count :].all():
        raise FoldwiseError(
            "penalty_factor is 0 for a text column, whose n-grams would then fit noise. Use a "
            "positive factor."
        )
    if not factors.any():
        raise FoldwiseError("Every penalty_factor is zero. For no penalty, use alpha=0.")
    return factors


def expand_groups(group_lasso: Any, preprocessor: Preprocessor, design: Design) -> Array | None:
    """Return the (1 + terms,) index of each term's group, or None for `group_lasso=False`.

    With a label for each column of X, terms whose source columns have the same labels form a group.
    """
    names = preprocessor.names
    if isinstance(group_lasso, bool | np.bool_):
        if not group_lasso:
            return None
        groups = design.get_groups(preprocessor)[1]
    else:
        is_sequence = np.iterable(group_lasso) and not isinstance(group_lasso, str | Mapping | set)
        labels = list(group_lasso) if is_sequence else []
        if len(labels) != len(names) or not all(
            isinstance(label, str | Real) and label == label for label in labels
        ):
            raise FoldwiseError(
                "group_lasso must be True, False, or a sequence with a group label (a number or a "
                f"string) for each of the {len(names):,} columns of X, not "
                f"{quote_text(group_lasso)}."
            )
        indices: dict[frozenset[Hashable], int] = {}
        keys = (
            frozenset(labels[i] for i in sources) for sources in design.get_sources(preprocessor)
        )
        groups = np.array([indices.setdefault(key, len(indices)) for key in keys], np.intp)
    # A design without source columns has one column of zeros.
    return np.pad(1 + groups, (1, design.column_count - len(groups)))


def expand_monotone(
    monotone: Any, preprocessor: Preprocessor, design: Design, class_count: int
) -> Array | None:
    """Return (1 + terms,) sign constraints, or None if there are none.

    A sign makes the model monotone only in a column that enters it linearly and on its own.
    """
    if not (feature_signs := parse_monotone(monotone, preprocessor, class_count)).any():
        return None
    signs_by_name = dict(zip(preprocessor.number_names, feature_signs.tolist(), strict=True))
    constrained = set(np.compress(feature_signs, preprocessor.number_sources).tolist())
    signs = np.zeros(1 + design.column_count)
    terms = zip(design.get_names(preprocessor), design.get_sources(preprocessor), strict=True)
    for index, (name, sources) in enumerate(terms, 1):
        for source in constrained.intersection(sources):
            if len(sources) > 1 or name not in signs_by_name:
                raise FoldwiseError(
                    f"monotone requires {quote_text(preprocessor.names[source])} to enter the "
                    f"model linearly, but it is part of the term {quote_text(name)}. Use degree=1 "
                    "and no such term, or AdditiveRegressor or AdditiveClassifier for a monotone "
                    "curve."
                )
            signs[index] = signs_by_name[name]
    return signs
