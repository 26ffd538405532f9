"""One importance for each input column of a linear model, for scikit-learn's selectors."""

import sys
from typing import Any

import numpy as np

from foldwise.data.column import Array


def compute_column_importances(model: Any) -> Array:
    """Return √Σ(sdⱼ·coefⱼ)² over the terms j of each column, and over the outputs."""
    slopes = model._design.to_input_units(model._coefficients)[:, 1:]
    squares = np.square(slopes * model._term_stds).sum(axis=0)
    totals = np.zeros(model.n_features_in_)
    for square, sources in zip(squares, model._design.get_sources(model.encoding_), strict=False):
        totals[list(sources)] += square
    return np.sqrt(totals)


class CoefficientsAttribute:
    """`coef_`, which has one entry for each term, except when a selector reads it.

    `RFE` and `SelectFromModel` prefer `coef_` to `feature_importances_`, and take its entry j for
    column j. No tag or method changes that, so only the caller can tell the two uses apart.
    """

    def __set__(self, model: Any, coefficients: Array) -> None:
        vars(model)["coef_"] = coefficients

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None or "coef_" not in vars(model):
            raise AttributeError("coef_ is set by fit.")
        caller = sys._getframe(1).f_globals.get("__name__", "")
        is_selector = caller.startswith("sklearn.feature_selection")
        if is_selector and tuple(model.terms_) != model.encoding_.names:
            return compute_column_importances(model)
        return vars(model)["coef_"]
