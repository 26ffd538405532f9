"""The terms of a fitted formula as columns of the design matrix."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby, product
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import Features
from foldwise.preprocessing.formula.bases import PiecewisePolynomial
from foldwise.preprocessing.formula.expressions import Expression
from foldwise.preprocessing.indicators import Indicators
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.score_components import FunctionComponent, ScoreComponent
from foldwise.preprocessing.terms.base import Term, TermOptions, build_csr, concatenate_blocks

_MAX_SPARSE_DENSITY = 0.1
_SPARSE_CHUNK_ENTRIES = 1 << 20


@dataclass(frozen=True, eq=False)
class Transform:
    """An expression, and optionally the basis that expands it to several variables."""

    expression: Expression
    basis: PiecewisePolynomial | None

    def evaluate(self, numbers: Array, columns: tuple[str, ...]) -> Array:
        """Return the (variables, rows) values. The arguments are those of `Expression.evaluate`."""
        values = self.expression.evaluate(numbers, columns)
        return self.basis.evaluate(values) if self.basis else values


@dataclass(frozen=True)
class Factor:
    """A fitted operand of a formula.

    Attributes
    ----------
    name : str
        Its text in the formula.
    labels : tuple of str
        The levels of a categorical factor, and otherwise the name of each of its variables.
    sources : tuple of int
        The indices in `Preprocessor.names` of the columns that it reads.
    is_categorical : bool
    index : int
        The index of its categorical feature, or else that of its first variable.
    reference : int or None
        The index of the label that a reduced coding omits. None if it does not span the intercept.
    """

    name: str
    labels: tuple[str, ...]
    sources: tuple[int, ...]
    is_categorical: bool
    index: int
    reference: int | None = None

    def list_label_indices(self, is_reduced: bool) -> list[int]:
        """Return the indices of the labels that have a column."""
        return [i for i in range(len(self.labels)) if not (is_reduced and i == self.reference)]

    def get_names(self, is_reduced: bool) -> list[str]:
        """Return the name of each column, as in statsmodels."""
        labels = [self.labels[index] for index in self.list_label_indices(is_reduced)]
        if not self.is_categorical:
            return labels
        return [f"{self.name}[{'T.' * is_reduced}{label}]" for label in labels]


@dataclass(frozen=True)
class Product:
    """Every product of one column from each of some factors. The first factor varies fastest.

    Attributes
    ----------
    term : str
        The formula term that it belongs to. Without its main effects, an interaction has several.
    factors : tuple of int
        Indices into `FormulaTerm.factors`.
    is_reduced : tuple of bool
        Whether each factor omits its reference.
    """

    term: str
    factors: tuple[int, ...]
    is_reduced: tuple[bool, ...]


@dataclass(frozen=True, eq=False)
class FormulaTerm(Term):
    """All terms of a formula. They form one block, so that each factor is evaluated only once.

    A column is a product of variables, minus its origin. The variables are the numeric features,
    then the results of `transforms`, and then an indicator for each level.

    Attributes
    ----------
    feature_columns : tuple of str
        The source column of each numeric feature.
    frequencies : tuple of ndarray of shape (levels,)
        The training frequencies of each categorical feature, which encode an unseen level.
    transforms : tuple of Transform
    factors : tuple of Factor
    products : tuple of Product
    origin : ndarray of shape (column_count,)
        As in `NumericTerm`. It is 0 for a column with a categorical factor, to keep that sparse.
    has_intercept : bool
        Whether the coding assumes that the model has an intercept.
    """

    feature_columns: tuple[str, ...]
    frequencies: tuple[Array, ...]
    transforms: tuple[Transform, ...]
    factors: tuple[Factor, ...]
    products: tuple[Product, ...]
    origin: Array
    has_intercept: bool

    @classmethod
    def fit(cls, features: Features, weights: Array | None, options: TermOptions) -> None:
        """It never joins the default terms. `formula.fitting.fit_design` creates it."""

    @property
    def column_count(self) -> int:
        return len(self.origin)

    @cached_property
    def max_row_nonzeros(self) -> int:
        return sum(
            math.prod(
                1 if factor.is_categorical else len(factor.labels) - is_reduced
                for factor, is_reduced in self.iter_factors(item)
            )
            for item in self.products
        )

    @cached_property
    def is_dense(self) -> Array:
        """The (column_count,) mask of the columns that have no categorical factor."""
        factors = (self.iter_factors(item) for item in self.products)
        return self._repeat([not any(f.is_categorical for f, _ in pairs) for pairs in factors])

    @property
    def reference_levels(self) -> dict[str, str]:
        """The reference level of each categorical factor that omits it, by the factor's name."""
        return {
            factor.name: factor.labels[factor.reference or 0]
            for item in self.products
            for factor, is_reduced in self.iter_factors(item)
            if is_reduced and factor.is_categorical
        }

    def check_domain(self, features: Features) -> None:
        """Raise FoldwiseError if a transform is not finite in a row."""
        for transform in self.transforms:
            transform.expression.check_domain(features.numbers.T, self.feature_columns)

    def expand(self, numbers: Array, codes: Array) -> list[Array]:
        indicators = [self._indicators.expand(codes)] if self.frequencies else []
        variables = concatenate_blocks([*self._compute_numeric_variables(numbers), *indicators])
        blocks, start = [], 0
        for first, *others in self._variable_indices:
            block = np.take(variables, first, axis=0)
            for indices in others:
                block = block * np.take(variables, indices, axis=0)
            origin, start = self.origin[start : start + len(first)], start + len(first)
            blocks.append(block - origin[:, None] if origin.any() else block)
        return blocks

    def get_names(self, preprocessor: Preprocessor) -> list[str]:
        return [
            ":".join(names)
            for item in self.products
            for names in _combine([f.get_names(reduced) for f, reduced in self.iter_factors(item)])
        ]

    def get_sources(self, preprocessor: Preprocessor) -> list[tuple[int, ...]]:
        return [
            tuple(index for factor, _ in self.iter_factors(item) for index in factor.sources)
            for item, column_count in zip(self.products, self.column_counts, strict=True)
            for _ in range(column_count)
        ]

    def get_group_names(self, preprocessor: Preprocessor) -> list[str]:
        return self._repeat(np.array([item.term for item in self.products], object)).tolist()

    def write_nonzeros(self, features: Features, values: Array, indices: Array, start: int) -> None:
        """A row at a reference level has an explicit zero, so that all rows have equal lengths."""
        blocks = self._compute_numeric_variables(features.numbers.T.astype(np.float64, copy=False))
        variables = concatenate_blocks(blocks or [np.empty((0, 0))])
        entry_count = column_count = 0
        for item in self.products:
            entries, columns, stride = np.ones((1, 1)), np.full((1, 1), column_count), 1
            for factor, is_reduced in self.iter_factors(item):
                labels = np.array(factor.list_label_indices(is_reduced))
                if factor.is_categorical:
                    codes = features.codes[None, :, factor.index]
                    positions = np.minimum(labels.searchsorted(codes), len(labels) - 1)
                    multipliers = labels[positions] == codes
                else:
                    positions = np.arange(len(labels))[:, None]
                    multipliers = variables[factor.index + labels]
                entries = np.concatenate(multipliers[:, None] * entries)
                columns = np.concatenate(positions[:, None] * stride + columns)
                stride *= len(labels)
            span = slice(entry_count, entry_count + len(entries))
            values[:, span], indices[:, span] = (
                (entries - self.origin[columns]).T,
                start + columns.T,
            )
            entry_count, column_count = span.stop, column_count + stride

    def compute_scores(self, features: Features, coefficients: Array) -> Array:
        """With many levels, only the rows that have an unseen one are expanded densely."""
        if self.max_row_nonzeros > _MAX_SPARSE_DENSITY * self.column_count:
            return super().compute_scores(features, coefficients)
        scores = np.empty((len(coefficients), features.row_count))
        has_unseen = (features.codes < 0).any(axis=1)
        scores[:, has_unseen] = super().compute_scores(features.take(has_unseen), coefficients)
        seen_rows, size = (
            np.flatnonzero(~has_unseen),
            _SPARSE_CHUNK_ENTRIES // self.max_row_nonzeros,
        )
        for start in range(0, len(seen_rows), size):
            rows = seen_rows[start : start + size]
            scores[:, rows] = (build_csr([self], features.take(rows)) @ coefficients.T).T
        return scores

    def split_scores(self, coefficients: Array, preprocessor: Preprocessor) -> list[ScoreComponent]:
        components, stop = list[ScoreComponent](), 0
        for item, column_count in zip(self.products, self.column_counts, strict=True):
            span = slice(stop, stop := stop + column_count)
            sources = {index for factor, _ in self.iter_factors(item) for index in factor.sources}
            term = replace(self, products=(item,), origin=self.origin[span])
            if sources and column_count:
                compute_scores = partial(term.compute_scores, coefficients=coefficients[:, span])
                components.append(FunctionComponent(tuple(sorted(sources)), compute_scores))
        return components

    def to_input_units(self, coefficients: Array) -> tuple[Array, Array]:
        return -(coefficients @ self.origin)[:, None], coefficients

    @np.errstate(all="ignore")  # `check_domain` reports what is not finite
    def _compute_numeric_variables(self, numbers: Array) -> list[Array]:
        transformed = [item.evaluate(numbers, self.feature_columns) for item in self.transforms]
        return [numbers, *transformed] if self.feature_columns else []

    def iter_factors(self, item: Product) -> Iterator[tuple[Factor, bool]]:
        """Yield each factor of `item`, and whether it omits its reference."""
        return zip((self.factors[index] for index in item.factors), item.is_reduced, strict=True)

    def _repeat(self, product_values: Any) -> Array:
        """Repeat one value per product for each of its columns."""
        return np.repeat(product_values, self.column_counts)

    @cached_property
    def column_counts(self) -> list[int]:
        """The number of columns of each of `products`."""
        return [
            math.prod(len(factor.labels) - reduced for factor, reduced in self.iter_factors(item))
            for item in self.products
        ]

    @cached_property
    def _indicators(self) -> Indicators:
        return Indicators(self.frequencies)

    @cached_property
    def _variable_indices(self) -> list[Array]:
        """For each run of columns with k factors, the (k, columns) indices of their variables."""
        widths = (item.basis.function_count if item.basis else 1 for item in self.transforms)
        starts = np.cumsum([len(self.feature_columns) + sum(widths), *map(len, self.frequencies)])

        def list_variables(factor: Factor, is_reduced: bool) -> list[int]:
            start = starts[factor.index] if factor.is_categorical else factor.index
            return [start + index for index in factor.list_label_indices(is_reduced)]

        columns = (
            column
            for item in self.products
            for column in _combine([list_variables(*pair) for pair in self.iter_factors(item)])
        )
        return [np.array(list(run), np.intp).T.copy() for _, run in groupby(columns, len)]


def _combine[Item](choices: list[list[Item]]) -> list[tuple[Item, ...]]:
    """Return the Cartesian product, with the first list varying fastest."""
    return [items[::-1] for items in product(*reversed(choices))]
