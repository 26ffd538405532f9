"""Addends of a raw score that each read few input columns, so that explanations can be exact."""

from collections.abc import Callable
from typing import NamedTuple

from foldwise.data.column import Array
from foldwise.data.features import Features


class FunctionComponent(NamedTuple):
    """Any function of some columns. The features of the other columns must not affect it."""

    sources: tuple[int, ...]  # ascending indices in `Preprocessor.names`
    compute_scores: Callable[[Features], Array]  # returns (outputs, rows)


class ProductComponent(NamedTuple):
    """Σₘ coefficients[m]·Πᵢ factors[i, m], where each factor of a product reads another column."""

    sources: Array  # (factors, products) indices in `Preprocessor.names`
    coefficients: Array  # (outputs, products)
    compute_factors: Callable[[Features], Array]  # returns (factors, products, rows)


type ScoreComponent = FunctionComponent | ProductComponent
