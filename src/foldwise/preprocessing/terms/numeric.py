"""The numeric features as columns of the design matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from foldwise.data.column import Array
from foldwise.data.features import Features, as_dense, is_sparse
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.scaling import compute_origin
from foldwise.preprocessing.score_components import ProductComponent, ScoreComponent
from foldwise.preprocessing.terms.base import Term, TermOptions, take_leading


@dataclass(frozen=True, eq=False)
class NumericTerm(Term):
    """One column, x − origin, for each numeric feature.

    Attributes
    ----------
    origin : ndarray of shape (numeric features,)
        The shift that preserves the significant digits of a feature far from zero, such as 2e14.
    """

    origin: Array

    @classmethod
    def fit(cls, features: Features, weights: Array | None, options: TermOptions) -> Self:
        if options.intercept:
            return cls(compute_origin(features.numbers, weights))
        return cls(np.zeros(features.numbers.shape[1]))

    @property
    def column_count(self) -> int:
        return len(self.origin)

    @cached_property
    def is_identity(self) -> bool:
        return not self.origin.any()

    def expand(self, numbers: Array, codes: Array) -> list[Array]:
        numbers = take_leading(numbers, self.column_count)
        # Without a shift, a matrix product reads the caller's array with no copy.
        return [numbers if self.is_identity else numbers - self.origin[:, None]]

    def get_names(self, preprocessor: Preprocessor) -> list[str]:
        return list(preprocessor.number_names[: self.column_count])

    def get_sources(self, preprocessor: Preprocessor) -> list[tuple[int, ...]]:
        return [(index,) for index in preprocessor.number_sources[: self.column_count]]

    def expand_columns(self, features: Features, indices: Array, rows: Array | None) -> Array:
        is_contiguous = indices[-1] - indices[0] == len(indices) - 1
        selection = slice(indices[0], indices[-1] + 1) if is_contiguous else indices
        numbers = features.numbers[:, selection]
        return (as_dense(numbers if rows is None else numbers[rows]) - self.origin[indices]).T

    def expand_sparse(self, features: Features) -> scipy.sparse.csr_array:
        if not is_sparse(features.numbers):
            return super().expand_sparse(features)
        if self.is_identity:
            return features.numbers
        ones = scipy.sparse.csr_array(np.ones((features.row_count, 1)))
        return features.numbers - ones @ scipy.sparse.csr_array([self.origin])

    def compute_scores(self, features: Features, coefficients: Array) -> Array:
        if is_sparse(features.numbers):
            return (self.expand_sparse(features) @ coefficients.T).T
        if self.is_identity and features.numbers.dtype == np.float64:
            return coefficients @ take_leading(features.numbers.T, self.column_count)
        return super().compute_scores(features, coefficients)

    def split_scores(self, coefficients: Array, preprocessor: Preprocessor) -> list[ScoreComponent]:
        def compute_factors(features: Features) -> Array:
            return self._expand_chunk(features, slice(None))[None]

        sources = np.array([preprocessor.number_sources[: self.column_count]])
        return [ProductComponent(sources, coefficients, compute_factors)]

    def to_input_units(self, coefficients: Array) -> tuple[Array, Array]:
        return -(coefficients @ self.origin)[:, None], coefficients
