"""Products of two or more numeric features as columns of the design matrix."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations_with_replacement
from math import comb
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import Features, as_dense
from foldwise.data.sampling import sample_rows
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.scaling import soft_clip
from foldwise.preprocessing.score_components import ProductComponent, ScoreComponent
from foldwise.preprocessing.terms.base import Term, TermOptions, take_leading

Monomial = tuple[int, ...]  # the ascending feature indices of its factors: x₀²·x₂ is (0, 0, 2)


def count_monomials(feature_count: int, degree: int) -> int:
    """Return the number of monomials of total degree 2 to `degree`."""
    return comb(feature_count + degree, degree) - feature_count - 1


@dataclass(frozen=True, eq=False)
class PolynomialTerm(Term):
    """One column for each monomial of total degree 2 to `degree` in the numeric features.

    A factor is x − center or, with `scales`, soft_clip((x − center) / scale).

    Attributes
    ----------
    degree : int
        The highest total degree.
    centers : ndarray of shape (numeric features,)
        The training medians, or zeros for a model without an intercept.
    scales : ndarray of shape (numeric features,) or None
        The training interquartile ranges, or None if factors are not clipped.
    """

    degree: int
    centers: Array
    scales: Array | None

    @classmethod
    def fit(cls, features: Features, weights: Array | None, options: TermOptions) -> Self | None:
        if options.degree < 2 or not features.numbers.shape[1]:
            return None
        # A partitioned table keeps this same sample, so both kinds of input get equal quantiles.
        rows = sample_rows(features.row_count)
        if weights is not None and not weights[rows].any():
            rows = np.flatnonzero(weights)
        numbers, weights = features.numbers[rows], None if weights is None else weights[rows]
        centers, scales = np.zeros((2, numbers.shape[1]))
        for index, column in enumerate(numbers.T):
            low, median, high = np.quantile(
                column, [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf"
            ).astype(np.float64)
            # A product of centered factors contains a constant, which acts as an intercept.
            centers[index] = median if options.intercept else 0
            scales[index] = (
                high - low or np.sqrt(np.average((column - median) ** 2, weights=weights)) or 1
            )
        return cls(options.degree, centers, scales if options.clip else None)

    @property
    def column_count(self) -> int:
        return count_monomials(len(self.centers), self.degree)

    def expand(self, numbers: Array, codes: Array) -> list[Array]:
        factors = self._compute_factors(numbers)
        by_degree = [factors]
        for prefixes, last_factors in self._recurrences:
            lower = np.take(by_degree[-1], prefixes, axis=0)
            by_degree.append(lower * np.take(factors, last_factors, axis=0))
        return by_degree[1:]

    def get_names(self, preprocessor: Preprocessor) -> list[str]:
        template = "{}" if self.scales is None else "clip({})"
        factors = list(map(template.format, preprocessor.number_names))
        return [
            "*".join(
                f"{factors[index]}^{power}" if power > 1 else factors[index]
                for index, power in Counter(monomial).items()
            )
            for monomial in self._monomials
        ]

    def get_sources(self, preprocessor: Preprocessor) -> list[tuple[int, ...]]:
        sources = preprocessor.number_sources
        return [tuple(sources[index] for index in monomial) for monomial in self._monomials]

    def split_scores(self, coefficients: Array, preprocessor: Preprocessor) -> list[ScoreComponent]:
        """The factors of a monomial that come from one column, as in x₀², count as one."""
        monomial_sources, components = self.get_sources(preprocessor), list[ScoreComponent]()
        distinct_sources = [sorted(set(sources)) for sources in monomial_sources]

        def multiply_factors(indices: Array, features: Features) -> Array:
            factors = self._compute_factors(as_dense(features.numbers).T)
            return np.vstack([factors, np.ones(features.row_count)])[indices].prod(axis=0)

        shapes = list(zip(map(len, monomial_sources), map(len, distinct_sources), strict=True))
        for shape in sorted(set(shapes)):
            selected = [index for index, other in enumerate(shapes) if other == shape]
            sources = np.array([distinct_sources[index] for index in selected]).T
            features = np.array([self._monomials[index] for index in selected]).T[:, None]
            # (degree, sources, monomials). −1 selects the ones, for another column's factor.
            indices = np.where(
                np.take(preprocessor.number_sources, features) == sources, features, -1
            )
            compute_factors = partial(multiply_factors, indices)
            components.append(ProductComponent(sources, coefficients[:, selected], compute_factors))
        return components

    def to_input_units(self, coefficients: Array) -> tuple[Array, Array]:
        """Expand about 0 by Taylor's theorem: p(x − c) = Σₖ (−c·∇)ᵏ p(x) / k!.

        Clipped factors are not polynomial in x, so their coefficients are returned unchanged.
        """
        if self.scales is not None:
            return super().to_input_units(coefficients)
        basis = [(), *self._list_monomials(1), *self._monomials]
        indices = {monomial: index for index, monomial in enumerate(basis)}
        # Differentiation removes one factor at a time, which maps a monomial to a lower one.
        source, target, feature_index = np.array(
            [
                (indices[monomial], indices[monomial[:i] + monomial[i + 1 :]], factor)
                for monomial in basis
                for i, factor in enumerate(monomial)
            ]
        ).T
        lower_order_count, shifts = 1 + len(self.centers), -self.centers[feature_index]
        expanded = np.pad(coefficients, [(0, 0), (lower_order_count, 0)])
        for polynomial in expanded:
            addend = polynomial
            for order in range(1, self.degree + 1):
                addend = np.bincount(target, addend[source] * shifts / order, len(basis))
                polynomial += addend
        return expanded[:, :lower_order_count], expanded[:, lower_order_count:]

    def _compute_factors(self, numbers: Array) -> Array:
        numbers = take_leading(numbers, len(self.centers))
        factors = numbers - self.centers[:, None]
        return factors if self.scales is None else soft_clip(factors / self.scales[:, None])

    def _list_monomials(self, degree: int) -> list[Monomial]:
        return list(combinations_with_replacement(range(len(self.centers)), degree))

    @cached_property
    def _monomials(self) -> list[Monomial]:
        degrees = range(2, self.degree + 1)
        return [monomial for degree in degrees for monomial in self._list_monomials(degree)]

    @cached_property
    def _recurrences(self) -> list[Array]:
        """For each degree from 2, (2, monomials) indices: monomial = prefix · last factor."""
        recurrences = []
        for degree in range(2, self.degree + 1):
            lower = self._list_monomials(degree - 1)
            indices = {monomial: index for index, monomial in enumerate(lower)}
            pairs = [
                (indices[monomial[:-1]], monomial[-1]) for monomial in self._list_monomials(degree)
            ]
            recurrences.append(np.array(pairs).T.copy())
        return recurrences
