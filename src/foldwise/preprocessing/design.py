"""The design matrix of a linear model, as a sequence of terms."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np
import scipy

from foldwise.data.column import Array
from foldwise.data.features import HIGH_CARDINALITY, Features, as_dense, is_sparse
from foldwise.errors import FoldwiseError
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.terms import DERIVED_TERMS, NumericTerm, Term, TermOptions
from foldwise.preprocessing.terms.base import build_csr, concatenate_blocks
from foldwise.preprocessing.terms.formula import FormulaTerm
from foldwise.preprocessing.terms.polynomial import count_monomials
from foldwise.preprocessing.terms.text import TextTerm

MAX_MONOMIALS = 20_000
MAX_DEGREE = 20

_CANDIDATE_DEGREES = (2, 3)
_MAX_CANDIDATE_COLUMNS = 500
_MAX_CANDIDATE_COEFFICIENTS = 5000


def list_polynomial_degrees(features: Features, output_count: int = 1) -> tuple[int, ...]:
    """Return the degrees above 1 whose designs are small enough for the polynomial candidate.

    `output_count` is the number of raw scores per row.
    """
    features = features.drop_auxiliary()
    if not (feature_count := features.numbers.shape[1]):
        return ()
    max_columns = min(_MAX_CANDIDATE_COLUMNS, _MAX_CANDIDATE_COEFFICIENTS // output_count)
    # The columns of a high-cardinality category are sparse, and cost about as much as one.
    level_count = sum(len(f) if len(f) <= HIGH_CARDINALITY else 1 for f in features.frequencies)
    max_monomials = max_columns - feature_count - level_count
    return tuple(
        degree
        for degree in _CANDIDATE_DEGREES
        if count_monomials(feature_count, degree) <= max_monomials
    )


def check_monomial_count(features: Features, degree: int) -> None:
    """Raise FoldwiseError if `degree` gives more than MAX_MONOMIALS polynomial columns."""
    feature_count = features.drop_auxiliary().numbers.shape[1]
    if (monomial_count := count_monomials(feature_count, degree)) > MAX_MONOMIALS:
        raise FoldwiseError(
            f"A model of degree={degree} on {feature_count:,} numeric features has "
            f"{monomial_count:,} products, and the limit is {MAX_MONOMIALS:,}. Use fewer columns "
            "or a lower degree."
        )


@dataclass(frozen=True, eq=False)
class Design:
    """The map from features to the design matrix, whose columns are those of its terms in order.

    The matrix has no intercept column. Coefficients have shape (outputs, 1 + columns), with the
    intercept first.

    Attributes
    ----------
    numeric_term : NumericTerm
        The first columns, of which there may be none. `to_input_units` moves the linear part of
        the other terms into their coefficients.
    derived_terms : tuple of Term
        The remaining columns.
    """

    numeric_term: NumericTerm
    derived_terms: tuple[Term, ...] = ()

    @classmethod
    def fit(
        cls,
        features: Features,
        weights: Array | None = None,
        degree: int = 1,
        *,
        clip: bool = False,
        intercept: bool = True,
    ) -> Self:
        """Fit every term that applies to `features`. `TermOptions` describes the options."""
        options, features = TermOptions(degree, clip, intercept), features.drop_auxiliary()
        term_types: list[type[Term]] = [*DERIVED_TERMS.values(), TextTerm]
        fitted = [term_type.fit(features, weights, options) for term_type in term_types]
        derived_terms = tuple(term for term in fitted if term is not None)
        return cls(NumericTerm.fit(features, weights, options), derived_terms)

    @cached_property
    def blocks(self) -> list[tuple[Term, slice]]:
        """Each term with the slice of its columns. An empty term is listed only if it is alone."""
        terms = [term for term in (self.numeric_term, *self.derived_terms) if term.column_count]
        blocks, start = [], 0
        for term in terms or [self.numeric_term]:
            blocks.append((term, slice(start, start + term.column_count)))
            start += term.column_count
        return blocks

    @cached_property
    def column_count(self) -> int:
        """The number of columns."""
        return sum(term.column_count for term, _ in self.blocks)

    @property
    def max_row_nonzeros(self) -> int:
        """The maximum number of nonzero entries in a training row."""
        return sum(term.max_row_nonzeros for term, _ in self.blocks)

    @property
    def is_identity(self) -> bool:
        """Whether the matrix equals `features.numbers`."""
        return len(self.blocks) == 1 and self.blocks[0][0].is_identity

    @property
    def formula_term(self) -> FormulaTerm | None:
        """The only term of a formula's design, whose categories already omit their references."""
        return next((term for term in self.derived_terms if isinstance(term, FormulaTerm)), None)

    @property
    def text_term(self) -> TextTerm | None:
        """The last term, if the design has text columns."""
        return next((term for term in self.derived_terms if isinstance(term, TextTerm)), None)

    @property
    def named_column_count(self) -> int:
        """The number of columns before the n-grams, which have only hashes."""
        return self.column_count - (self.text_term.column_count if self.text_term else 0)

    @property
    def is_standardized(self) -> Array:
        """The (columns,) mask of those whose penalty `standardize=True` scales by their sd."""
        return np.concatenate([term.is_standardized for term, _ in self.blocks])

    @property
    def origin(self) -> Array:
        """The (numeric features,) shift of the first columns."""
        return self.numeric_term.origin

    @property
    def level_frequencies(self) -> tuple[Array, ...]:
        """The (levels,) training frequencies of each categorical feature."""
        return tuple(levels for term, _ in self.blocks for levels in term.get_level_frequencies())

    def expand(self, numbers: Array, codes: Array) -> Array:
        """Return the (columns, rows) float64 matrix of (features, rows) `numbers` and `codes`.

        This method is traceable, and its result may be `numbers` itself.
        """
        if numbers.dtype != np.float64:
            numbers = numbers.astype(np.float64)
        return concatenate_blocks(
            [array for term, _ in self.blocks for array in term.expand(numbers, codes)]
        )

    def to_dense(self, features: Features) -> Array:
        """Return the dense (columns, rows) matrix, which may be a view of `features.numbers`."""
        if self.text_term:
            return self.expand_columns(features, np.arange(self.column_count))
        return self.expand(as_dense(features.numbers).T, features.codes.T)

    def expand_columns(
        self, features: Features, indices: Array, rows: Array | None = None
    ) -> Array:
        """Return a new (indices, rows) array of the columns at the ascending `indices`.

        `rows` selects rows of `features`, and None selects all.
        """
        arrays = []
        for term, columns in self.blocks:
            start, stop = indices.searchsorted([columns.start, columns.stop])
            if start < stop:
                term_indices = indices[start:stop] - columns.start
                arrays.append(term.expand_columns(features, term_indices, rows))
        row_count = features.row_count if rows is None else len(rows)
        return concatenate_blocks(arrays or [np.empty((0, row_count))])

    def to_sparse(self, features: Features) -> scipy.sparse.csr_array:
        """Return the (rows, columns) matrix. No code may be that of an unseen level."""
        if not (is_sparse(features.numbers) or self.text_term):
            return build_csr([term for term, _ in self.blocks], features)
        matrices = [term.expand_sparse(features) for term, _ in self.blocks]
        return scipy.sparse.hstack(matrices, "csr") if len(matrices) > 1 else matrices[0]

    def compute_scores(self, features: Features, coefficients: Array) -> Array:
        """Return the (outputs, rows) raw scores, without building the whole matrix."""
        slopes = coefficients[:, 1:]
        addends = (term.compute_scores(features, slopes[:, span]) for term, span in self.blocks)
        scores = reduce(operator.iadd, addends)
        scores += coefficients[:, :1]
        return scores

    def get_names(self, preprocessor: Preprocessor) -> list[str]:
        """Return the name of each column."""
        return [name for term, _ in self.blocks for name in term.get_names(preprocessor)]

    def get_sources(self, preprocessor: Preprocessor) -> list[tuple[int, ...]]:
        """Return, for each column, the indices in `preprocessor.names` of its source columns."""
        return [indices for term, _ in self.blocks for indices in term.get_sources(preprocessor)]

    def get_groups(self, preprocessor: Preprocessor) -> tuple[list[str], Array]:
        """Return the names of the groups of columns, and each column's index into those names.

        The group lasso selects a group as a whole. Its columns need not be adjacent.
        """
        names = [name for term, _ in self.blocks for name in term.get_group_names(preprocessor)]
        indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
        return list(indices), np.array([indices[name] for name in names], np.intp)

    def compute_penalty_factors(
        self, source_factors: Sequence[float], preprocessor: Preprocessor
    ) -> list[float]:
        """Return each column's multiplier of alpha, from one for each of `preprocessor.names`."""
        return [
            factor
            for term, _ in self.blocks
            for factor in term.compute_penalty_factors(source_factors, preprocessor)
        ]

    def to_input_units(self, coefficients: Array) -> Array:
        """Return the coefficients of the uncentered columns, which give the same scores."""
        converted = coefficients.copy()
        for term, columns in self.blocks:
            lower_order, slopes = term.to_input_units(coefficients[:, 1:][:, columns])
            converted[:, 1:][:, columns] = slopes
            converted[:, : lower_order.shape[1]] += lower_order
        return converted
