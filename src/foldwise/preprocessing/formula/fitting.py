"""Fit a formula's design: knots, means, reference levels and the coding of each term."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import Features
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text
from foldwise.preprocessing.design import Design
from foldwise.preprocessing.formula.coding import iter_subspaces, merge_subspaces
from foldwise.preprocessing.formula.expressions import FITTED_OPERATIONS, Expression
from foldwise.preprocessing.formula.factors import Categorical, FactorSpec
from foldwise.preprocessing.formula.parser import parse_formula
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.ranges import select_sample_indices
from foldwise.preprocessing.scaling import compute_origin
from foldwise.preprocessing.terms import NumericTerm
from foldwise.preprocessing.terms.formula import Factor, FormulaTerm, Product, Transform

MAX_COLUMNS = 20_000
_ORIGIN_ROW_COUNT = 64


def fit_design(
    formula: str,
    preprocessor: Preprocessor,
    features: Features,
    weights: Array | None,
    fit_intercept: bool = True,
) -> Design:
    """Return the design of `formula`. `preprocessor` is from `inputs.fit_preprocessor`.

    It has an intercept unless `formula` or `fit_intercept` removes that.
    """
    parsed = parse_formula(formula, preprocessor.names, preprocessor.dropped_columns)
    has_intercept = parsed.has_intercept and fit_intercept
    if has_intercept and not parsed.terms:
        return Design.fit(features, weights)
    fitter = _FactorFitter(preprocessor, features, weights)
    indices = {spec: index for index, spec in enumerate(parsed.factors)}
    factors = [*map(fitter.fit_factor, indices), *fitter.iter_missing_indicators()]
    terms = [tuple(indices[spec] for spec in term) for term in parsed.terms]
    terms += [(index,) for index in range(len(indices), len(factors))]
    products, column_count = _code_terms(terms, factors, has_intercept)
    if not column_count:
        raise FoldwiseError(
            f"The formula {quote_text(formula)} gives no column. Add a column with two or more "
            'values, or write "1" for the intercept alone.'
        )
    term = FormulaTerm(
        fitter.feature_columns,
        features.frequencies,
        tuple(fitter.transforms),
        tuple(factors),
        tuple(products),
        np.zeros(column_count),
        has_intercept,
    )
    if has_intercept:
        rows = np.flatnonzero(fitter.has_weight)
        sample = features.take(rows[select_sample_indices(len(rows), _ORIGIN_ROW_COUNT)])
        columns = term.expand_columns(sample, np.flatnonzero(term.is_dense), None)
        term.origin[term.is_dense] = compute_origin(columns.T, None)
    return Design(NumericTerm(np.zeros(0)), (term,))


def _code_terms(
    terms: Sequence[tuple[int, ...]], factors: Sequence[Factor], has_intercept: bool
) -> tuple[list[Product], int]:
    """Return the products of the `terms`, which hold indices into `factors`, and their width."""
    products, column_count = [], 0
    spanned = {frozenset[int]()} if has_intercept else set()
    for term in terms:
        numeric = frozenset(index for index in term if factors[index].reference is None)
        subspaces = [
            subspace
            for subspace in iter_subspaces([index for index in term if index not in numeric])
            if numeric.union(subspace) not in spanned
        ]
        spanned.update(numeric.union(subspace) for subspace in subspaces)
        name = ":".join(factors[index].name for index in term)
        for coding in merge_subspaces(subspaces):
            members = tuple(index for index in term if index in numeric or index in coding)
            is_reduced = tuple(coding.get(index, False) for index in members)
            if width := math.prod(len(factors[i].labels) - coding.get(i, 0) for i in members):
                products.append(Product(name, members, is_reduced))
                column_count += width
        if max(column_count, len(spanned) - 1) > MAX_COLUMNS:
            raise _create_width_error(name)
    return products, column_count


def _create_width_error(term: str) -> FoldwiseError:
    return FoldwiseError(
        f"With the term {quote_text(term)}, the formula has over {MAX_COLUMNS:,} columns, which is "
        "the limit. Use fewer interactions, levels or knots."
    )


class _FactorFitter:
    """Fits factors to the training rows, and collects their `transforms`."""

    def __init__(self, preprocessor: Preprocessor, features: Features, weights: Array | None):
        self.feature_columns = tuple(preprocessor.names[i] for i in preprocessor.number_sources)
        self.has_weight = np.ones(features.row_count, bool) if weights is None else weights > 0
        self.transforms: list[Transform] = []
        self._preprocessor, self._numbers = preprocessor, features.numbers.T
        self._number_encoders = {encoder.name: encoder for encoder in preprocessor.number_encoders}
        self._sources = {name: index for index, name in enumerate(preprocessor.names)}
        self._variable_count = len(self.feature_columns)

    def fit_factor(self, spec: FactorSpec) -> Factor:
        sources = tuple(self._sources[name] for name in spec.expression.columns)
        encoder = self._number_encoders.get(spec.expression.column)
        if isinstance(spec.encoding, Categorical):
            return self._fit_categorical(spec, sources, spec.encoding.reference)
        if spec.is_plain_column and encoder is None:
            return self._fit_categorical(spec, sources, None)
        if spec.is_plain_column and encoder:
            labels = encoder.names[: -1 if "is missing" in encoder.derived_features else None]
            labels = [spec.text] if labels == [encoder.name] else labels
            index = self.feature_columns.index(encoder.name)
            return Factor(spec.text, tuple(labels), sources, False, index)
        expression = self._fit_expression(spec.expression)
        values, labels, basis = self._compute_training_values(expression), [spec.text], None
        if spec.encoding:
            try:
                basis = spec.encoding.fit(values)
            except FoldwiseError as error:
                raise FoldwiseError(f"Cannot fit {quote_text(spec.text)}. {error}") from None
            first = spec.encoding.first_label
            labels = [f"{spec.text}[{first + index}]" for index in range(basis.function_count)]
        self.transforms.append(Transform(expression, basis))
        index, self._variable_count = self._variable_count, self._variable_count + len(labels)
        if self._variable_count - len(self.feature_columns) > MAX_COLUMNS:
            raise _create_width_error(spec.text)
        reference = 0 if spec.encoding and spec.encoding.spans_intercept else None
        return Factor(spec.text, tuple(labels), sources, False, index, reference)

    def iter_missing_indicators(self) -> Iterator[Factor]:
        for name, encoder in self._number_encoders.items():
            if "is missing" in encoder.derived_features:
                index = self.feature_columns.index(name) + len(encoder.derived_features) - 1
                label = encoder.names[-1]
                yield Factor(label, (label,), (self._sources[name],), False, index)

    def _fit_categorical(
        self, spec: FactorSpec, sources: tuple[int, ...], reference: str | None
    ) -> Factor:
        index = self._preprocessor.category_names.index(spec.expression.column)
        encoder = self._preprocessor.category_encoders[index]
        code = 0 if reference is None else encoder.get_code(reference)
        if code < 0:
            raise FoldwiseError(
                f"The reference level {quote_text(reference)} of {quote_text(spec.text)} is not in "
                f"the training rows. Use one of {format_list([*map(quote_text, encoder.levels)])}."
            )
        return Factor(spec.text, encoder.levels, sources, True, index, code)

    def _fit_expression(self, expression: Expression) -> Expression:
        """Replace center(x) by x − mean, and scale(x) by (x − mean) / standard deviation."""
        operands = tuple(map(self._fit_expression, expression.operands))
        if expression.operation not in FITTED_OPERATIONS:
            return replace(expression, operands=operands)
        values, text = self._compute_training_values(operands[0]), expression.text
        mean = Expression("constant", constant=float(values.mean()))
        centered = Expression("subtract", (operands[0], mean), text=text)
        if expression.operation == "center" or not np.ptp(values):
            return centered
        std = Expression("constant", constant=float(values.std(ddof=expression.constant)))
        return Expression("divide", (centered, std), text=text)

    def _compute_training_values(self, expression: Expression) -> Array:
        """Check all rows, and return the values of those with a weight and no imputed cell."""
        values = expression.check_domain(self._numbers, self.feature_columns)[0]
        is_observed = self.has_weight.copy()
        for name in expression.columns:
            if (encoder := self._number_encoders[name]).missing_fraction:
                is_observed &= self._numbers[self.feature_columns.index(name)] != encoder.means[0]
        return values[is_observed if is_observed.any() else self.has_weight]
