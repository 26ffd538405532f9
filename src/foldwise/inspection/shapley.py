"""Shapley values of a raw score, with the input columns as the players.

The value of a coalition S is v(S) = Σ_b weight(b)·score(x in the columns of S, b in the others),
over the background rows b. Of k columns, column i gets

    φᵢ = Σ |S|!·(k − 1 − |S|)!/k! · (v(S ∪ {i}) − v(S)), over all S without i,

which is also the mean change in v when i joins, over all orders in which the columns can join.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from typing import NamedTuple

import numpy as np
from scipy import sparse

from foldwise.data.column import Array
from foldwise.data.features import Documents, Features
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.score_components import (
    FunctionComponent,
    ProductComponent,
    ScoreComponent,
)

_BATCH_CELLS = 1 << 19


class Coalitions(NamedTuple):
    """A batch of mixed rows, each of x in some columns and of one background row in the others."""

    background_rows: Array  # (coalitions,)
    is_member: Array  # (players, coalitions)
    coefficients: Array  # (players, coalitions) of each mixed row's score, in each player's value


class Plan(NamedTuple):
    """Shapley values as a linear function of scores. Each player's coefficients sum to 0.

    So with the score of x subtracted from every score, the full coalition needs no coefficient.
    """

    empty_coefficients: Array  # (players, background rows) of the background's own scores
    batches: Iterator[Coalitions]  # the coalitions that are neither empty nor full


def list_coalitions(player_count: int) -> tuple[Array, Array]:
    """Return the (players, 2^players) memberships, and the coefficients of v(S) in each φᵢ."""
    is_member = (np.arange(1 << player_count) >> np.arange(player_count)[:, None]) & 1 == 1
    factors = np.array(
        [1 / (player_count * comb(player_count - 1, s)) for s in range(player_count)]
    )
    other_counts = is_member.sum(axis=0) - is_member
    return is_member, np.where(is_member, 1, -1) * factors[other_counts]


def plan_enumeration(player_count: int, weights: Array, batch_size: int) -> Plan:
    """Every coalition with every background row, which is exact."""
    is_member, coefficients = list_coalitions(player_count)

    def iter_batches() -> Iterator[Coalitions]:
        for rows, indices in _iter_grid(len(weights), (1 << player_count) - 2, batch_size):
            yield Coalitions(
                rows, is_member[:, 1 + indices], coefficients[:, 1 + indices] * weights[rows]
            )

    return Plan(coefficients[:, :1] * weights, iter_batches())


def plan_permutations(player_count: int, weights: Array, pair_count: int, batch_size: int) -> Plan:
    """`pair_count` random orders for each background row, and the reverse of each.

    An order and its reverse are exact for interactions of two columns. Each background row has its
    own orders, so that the errors of the higher interactions are independent and average out.
    A pair gives an interaction of three columns only to the outer two, so orders are also rotated.
    """
    rotation_count = min(pair_count, 3)
    shape = player_count, -(-pair_count // rotation_count), 1, len(weights)
    ranks = np.random.RandomState(0).random_sample(shape).argsort(axis=0)
    shifts = np.arange(rotation_count)[:, None] * player_count // rotation_count
    ranks = (ranks + shifts).reshape(player_count, -1)[
        :, : pair_count * len(weights)
    ] % player_count
    ranks = np.hstack([ranks, player_count - 1 - ranks])  # (players, orders) when each one joins
    order_weights = weights / (2 * pair_count)

    def iter_batches() -> Iterator[Coalitions]:
        for orders, steps in _iter_grid(ranks.shape[1], player_count - 1, batch_size):
            rows, delays = orders % len(weights), ranks[:, orders] - steps
            signs = (delays == 0).astype(np.float64) - (delays == 1)
            yield Coalitions(rows, delays <= 0, signs * order_weights[rows])

    first_counts = (ranks == 0).reshape(player_count, -1, len(weights)).sum(axis=1)
    return Plan(-first_counts * order_weights, iter_batches())


@dataclass(frozen=True, eq=False)
class ShapleyGame:
    """The rows to explain and their background. A row's values do not depend on the other rows."""

    preprocessor: Preprocessor
    features: Features
    output_weights: Array  # (outputs, rows) the combination of outputs that each row explains
    background: Features
    background_weights: Array  # (background rows,)
    evaluation_count: int  # of a function for each row, beyond which it is sampled

    def add_values(self, component: ScoreComponent, out: Array) -> None:
        """Add the Shapley values of `component` to the (columns, rows) `out`."""
        if isinstance(component, ProductComponent):
            self._add_product_values(component, out)
        else:
            out[list(component.sources)] += self._compute_function_values(component)

    def _add_product_values(self, component: ProductComponent, out: Array) -> None:
        """A product's v(S) is Π (x's factors in S) · the background's mean of Π (the others)."""
        sources, factors = component.sources, component.compute_factors(self.background)
        is_member, coefficients = list_coalitions(len(sources))
        means = [factors[~mask].prod(axis=0) @ self.background_weights for mask in is_member.T]
        entries = np.ones(sources.size), (sources.ravel(), np.arange(sources.size))
        sum_by_column = sparse.csr_array(entries, (len(out), sources.size))
        for rows in self._iter_row_slices(sources.shape[1] * len(means)):
            factors = component.compute_factors(self.features.take(rows))
            values = [
                factors[mask].prod(axis=0) * mean[:, None]
                for mask, mean in zip(is_member.T, means, strict=True)
            ]
            shares = np.tensordot(coefficients, values, axes=1)
            shares *= component.coefficients.T @ self.output_weights[:, rows]
            out[:, rows] += sum_by_column @ shares.reshape(sources.size, -1)

    def _compute_function_values(self, component: FunctionComponent) -> Array:
        """Return (sources, rows)."""
        sources = np.array(component.sources)
        players = [_find_players(sources, columns) for columns in self._feature_sources]
        background, weights = self._merge_background_rows(players[0][0], players[1][0])
        plan = self._create_plan(len(sources), weights)
        scores = (component.compute_scores(self.features) * self.output_weights).sum(axis=0)
        empty_values = plan.empty_coefficients @ component.compute_scores(background).T
        values = empty_values @ self.output_weights
        values -= np.outer(plan.empty_coefficients.sum(axis=1), scores)
        for batch in plan.batches:
            references = background.take(batch.background_rows)
            for rows in self._iter_row_slices(references.row_count * self._width):
                features = self.features.take(rows).to_dense()
                mixed = _score_mixed_rows(component, features, references, batch.is_member, players)
                mixed = np.einsum("orc,or->cr", mixed, self.output_weights[:, rows])
                values[:, rows] += batch.coefficients @ (mixed - scores[rows])
        return values

    def _create_plan(self, player_count: int, weights: Array) -> Plan:
        batch_size = 1 + _BATCH_CELLS // self._width
        order_length = max(1, player_count - 1)
        pair_count = max(1, self.evaluation_count // (2 * order_length * len(weights)))
        if (1 << player_count) - 2 <= max(2, self.evaluation_count // len(weights)):
            return plan_enumeration(player_count, weights, batch_size)
        return plan_permutations(player_count, weights, pair_count, batch_size)

    def _merge_background_rows(
        self, number_indices: Array, code_indices: Array
    ) -> tuple[Features, Array]:
        """Return the background rows that differ in these features, and their total weights."""
        numbers, codes = self.background.numbers, self.background.codes
        keys = np.hstack([numbers[:, number_indices], codes[:, code_indices]])
        _, rows, inverse = np.unique(keys, return_index=True, return_inverse=True, axis=0)
        return self.background.take(rows), np.bincount(inverse, self.background_weights)

    def _iter_row_slices(self, cells_per_row: int) -> Iterator[slice]:
        size = 1 + _BATCH_CELLS // cells_per_row
        return (slice(start, start + size) for start in range(0, self.features.row_count, size))

    @cached_property
    def _feature_sources(self) -> list[Array]:
        """The column of each numeric feature, of each categorical one, and of each text."""
        numbers, codes = self.preprocessor.number_sources, self.preprocessor.category_sources
        return [np.array(s, np.intp) for s in (numbers, codes, self.preprocessor.text_sources)]

    @cached_property
    def _width(self) -> int:
        return sum(map(len, self._feature_sources)) + len(self.output_weights)


def _iter_grid(row_count: int, column_count: int, size: int) -> Iterator[tuple[Array, Array]]:
    """Yield the row and column indices of every cell of a grid, `size` cells at a time."""
    for start in range(0, cell_count := row_count * column_count, size):
        yield np.divmod(np.arange(start, min(start + size, cell_count)), column_count)


def _find_players(sources: Array, feature_sources: Array) -> tuple[Array, Array]:
    """Return the indices of the features of the ascending `sources`, and the player of each."""
    indices = np.flatnonzero(np.isin(feature_sources, sources))
    return indices, sources.searchsorted(feature_sources[indices])


def _stack_text_indices(features: Features) -> Array:
    """Return the (rows, text columns) index of each text."""
    indices = np.array([indices for _, indices in features.texts], np.intp)
    return indices.reshape(len(features.texts), features.row_count).T


def _score_mixed_rows(
    component: FunctionComponent,
    features: Features,
    references: Features,
    is_member: Array,
    players: list[tuple[Array, Array]],
) -> Array:
    """Return the (outputs, rows, coalitions) scores. `references` has one row for each coalition.

    Only the features of the `players` are filled in, as the component reads no others.
    """
    shape = features.row_count, references.row_count
    pairs = [(features.numbers, references.numbers), (features.codes, references.codes)]
    pairs.append((_stack_text_indices(features), _stack_text_indices(references)))
    blocks = [
        np.where(is_member[owners, None], own.T[indices, :, None], other.T[indices, None]).reshape(
            len(indices), shape[0] * shape[1]
        )
        for (own, other), (indices, owners) in zip(pairs, players, strict=True)
    ]
    # A column that joins with the background's own value, as categories often do, changes nothing.
    is_new = np.r_[True, np.any([(b[:, 1:] != b[:, :-1]).any(axis=0) for b in blocks], axis=0)]
    arrays = [np.zeros((other.shape[1], is_new.sum()), other.dtype) for _, other in pairs]
    for array, block, (indices, _) in zip(arrays, blocks, players, strict=True):
        array[indices] = block.compress(is_new, axis=1)
    numbers, codes, text_indices = arrays
    # The background has only the average text, so every other index is into those of `features`.
    texts = tuple(map(Documents, (matrix for matrix, _ in features.texts), text_indices))
    mixed = replace(features, numbers=numbers.T, codes=codes.T, texts=texts)
    scores = component.compute_scores(mixed)
    return scores.take(is_new.cumsum() - 1, axis=1).reshape(-1, *shape)
