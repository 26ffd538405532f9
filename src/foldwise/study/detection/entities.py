"""Find an entity, such as a customer, that has several rows.

A candidate is a partition of the rows by a key column or, with no key, by a few input columns.
It is an entity if something marks it as one (its name, or columns that are constant for each and
tell them apart), and if rows of one entity have more similar targets than other rows.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foldwise.data.column import Array, Column, ColumnType
from foldwise.data.hashing import hash_rows
from foldwise.data.inference.identifiers import is_identifier_name, split_words
from foldwise.data.sampling import RUN_LENGTH
from foldwise.metrics.interval import Floats
from foldwise.study.detection.residuals import ScreeningModel

MIN_ENTITY_COUNT, MIN_SUBJECT_COUNT = 20, 10
MIN_EFFECTIVE_COUNT = 5  # Kish's, so that one value does not hold most rows
MIN_REPEAT_FRACTION, MIN_UNMARKED_REPEAT_FRACTION = 0.05, 1 / 3
# A value with more rows is a category, which a model can learn. The second limit is for groups
# that several constant columns describe.
MAX_MEDIAN_SIZE, MAX_DESCRIBED_MEDIAN_SIZE = 50, 500
CONSTANT_KAPPA, NEARLY_CONSTANT_KAPPA = 0.95, 0.4
MIN_CORRELATION = 0.1
KEY_Z_THRESHOLD, INPUT_Z_THRESHOLD = 3.0, 4.0
_MAX_INPUT_SEEDS, _MAX_REFINED_SEEDS, _MAX_REFINEMENTS = 8, 3, 3
_MAX_AGREEMENT_PAIRS, _MAX_COMPARED_COLUMNS = 4096, 64
_CODE_WORDS, _MAX_UNMARKED_SIZE = {"zip", "zipcode", "postal", "postcode", "code"}, 10
_SUBJECT_NAME = re.compile(
    "(patient|subject|customer|cust|client|user|participant|person|household|account|student"
    "|member|respondent|employee|individual|e?mail)(id|no|nr|num|number|key|code|name|address)?"
)


@dataclass(frozen=True)
class Entity:
    key: str | None  # a column that only names the entity, and so is no input
    columns: tuple[str, ...]  # with no key, the inputs that identify it
    aliases: tuple[str, ...]  # other labels that name it


def find_entity(
    model: ScreeningModel, columns: Sequence[Column], sampled_fraction: float
) -> Entity | None:
    """`columns` are rows of `sample_runs`, which are `sampled_fraction` of the table's."""
    search = _Search(
        model, [c for c in columns if c.kind is not ColumnType.empty], sampled_fraction
    )
    return next(filter(None, map(search.test_partition, search.iter_partitions())), None)


def is_subject_name(name: str) -> bool:
    return bool(_SUBJECT_NAME.fullmatch("".join(split_words(name))))


class _Correlation(NamedTuple):
    within: float  # between two rows of one group
    adjacent: float  # between rows of adjacent groups
    z: float  # of `within`

    @property
    def exceeds_adjacent(self) -> bool:
        """A smooth effect of the columns correlates adjacent groups too, and so does not count."""
        excess = self.within - max(self.adjacent, 0)
        return self.z > INPUT_Z_THRESHOLD and excess >= max(MIN_CORRELATION, self.within / 2)


@dataclass(frozen=True, eq=False)
class _Partition:
    """The rows that have a value in the first column, grouped by all of `columns`."""

    columns: tuple[Column, ...]
    order: Array  # row indices: by group, and at random within one
    starts: Array  # each group's offset in `order`

    @classmethod
    def from_columns(cls, *columns: Column) -> "_Partition":
        """Adjacent groups differ least in the first column."""
        rows = np.random.RandomState(0).permutation(np.flatnonzero(~columns[0].is_missing))
        order = rows[np.lexsort([column.values[rows] for column in columns])]
        hashes = hash_rows([column.values[order] for column in columns])
        return cls(columns, order, np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1]]))

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.starts, append=len(self.order))

    def sample_pairs(self) -> tuple[Array, Array]:
        """Return the row indices of random pairs that share a group."""
        has_successor = np.ones(len(self.order), bool)
        has_successor[self.starts - 1] = False
        offsets = np.flatnonzero(has_successor)
        offsets = offsets[:: 1 + len(offsets) // _MAX_AGREEMENT_PAIRS]
        return self.order[offsets], self.order[offsets + 1]

    def measure_correlation(self, values: Floats) -> _Correlation:
        """Of (rows,) values. Each pair of rows weighs 1 / size, so that no group dominates."""
        values, sizes = values[self.order] - values[self.order].mean(), self.sizes
        sums, squares, fourth_powers = (np.add.reduceat(values**k, self.starts) for k in (1, 2, 4))
        products = ((sums**2 - squares) / sizes).sum()
        # The variance of that sum if rows are independent, whatever their own variances.
        variance = 2 * ((squares**2 - fourth_powers) / sizes**2).sum()
        if variance <= 1e-20 * len(values):
            return _Correlation(0, 0, 0)
        within = products / (squares @ (1 - 1 / sizes))
        means, weights = sums / sizes, np.minimum(sizes[1:], sizes[:-1])
        adjacent = np.average(means[1:] * means[:-1], weights=weights) / values.var()
        return _Correlation(within, adjacent, products / variance**0.5)


@dataclass(frozen=True, eq=False)
class _Search:
    model: ScreeningModel
    columns: Sequence[Column]
    sampled_fraction: float

    def iter_partitions(self) -> Iterator[_Partition]:
        """By each column with enough repeats, keys first; then by combinations of inputs."""
        seeds = [
            c for c in self.columns if c.kind is not ColumnType.date and self._may_partition(c)
        ]
        seeds.sort(key=lambda column: -len(self._counts[column.name]))
        keys = sorted(filter(_is_key, seeds), key=lambda key: not is_subject_name(key.name))
        inputs = [column for column in seeds if not _is_key(column)][:_MAX_INPUT_SEEDS]
        yield from map(_Partition.from_columns, keys)
        partitions = [_Partition.from_columns(column) for column in inputs]
        yield from partitions
        for partition in partitions[:_MAX_REFINED_SEEDS]:
            for _ in range(_MAX_REFINEMENTS):
                kappas = self._measure_agreement(partition)
                kappas = {c: kappa for c, kappa in kappas.items() if kappa < CONSTANT_KAPPA}
                # κ over its standard error favours fine columns, which separate entities best.
                pair_count = min(len(partition.order) - len(partition.starts), _MAX_AGREEMENT_PAIRS)
                scores = {
                    c: kappa * (pair_count * (1 / self._match_probabilities[c.name] - 1)) ** 0.5
                    for c, kappa in kappas.items()
                }
                if max(scores.values(), default=0) < INPUT_Z_THRESHOLD:
                    break
                best = max(scores, key=scores.__getitem__)
                partition = _Partition.from_columns(*partition.columns, best)
                if kappas[best] >= NEARLY_CONSTANT_KAPPA or self._has_constant_column(partition):
                    yield partition

    def test_partition(self, partition: _Partition) -> Entity | None:
        seed, is_single_column = partition.columns[0], len(partition.columns) == 1
        is_subject = is_single_column and is_subject_name(seed.name)
        size = 1 if is_subject else self._estimate_median_size(partition)
        min_count = MIN_SUBJECT_COUNT if is_subject else MIN_ENTITY_COUNT
        if size > MAX_DESCRIBED_MEDIAN_SIZE or not self._has_repeats(partition.sizes, min_count):
            return None
        kappas, group_count = self._measure_agreement(partition), len(partition.starts)
        constants = [column for column, kappa in kappas.items() if kappa >= CONSTANT_KAPPA]
        aliases = [c for c in constants if _is_key(c) and self._count_values(c) > group_count / 2]
        attributes = [column for column in constants if column not in aliases]
        is_identified = _are_groups_identified(attributes, partition)
        is_described = is_identified and len(attributes) + (not _is_key(seed)) >= 2
        if size > min(MAX_MEDIAN_SIZE, group_count) and not (is_single_column and is_described):
            return None

        if is_single_column and (_is_key(seed) or (is_identified and _is_dense(seed))):
            is_unused = seed.kind in (ColumnType.identifier, ColumnType.text)
            has_many_groups = group_count >= max(50, 2 * np.median(partition.sizes))
            is_named = (
                is_subject or is_unused or (is_identifier_name(seed.name) and has_many_groups)
            )
            if (is_subject and is_identified) or (
                (is_named or is_identified) and self._has_similar_targets(partition)
            ):
                return Entity(seed.name, (), tuple(column.name for column in aliases))
            return None
        if is_single_column:
            is_code = bool(_CODE_WORDS & set(split_words(seed.name))) or size > _MAX_UNMARKED_SIZE
            is_measurement = _has_fractions(seed) or not is_code
            is_marked = not _is_dense(seed) and (bool(attributes) or is_measurement)
        else:
            is_marked = self._measure_lift(partition) >= 2
        # Without a constant column the evidence is weak, so a few repeats count as coincidence.
        if not (is_single_column and attributes):
            repeat_fraction = 1 - group_count / len(partition.order)
            is_marked &= repeat_fraction >= MIN_UNMARKED_REPEAT_FRACTION * self.sampled_fraction
        if not (is_marked and self._has_similar_targets(partition)):
            return None
        exact = [column for column in attributes if kappas[column] == 1]
        return Entity(None, tuple(c.name for c in (*partition.columns, *exact)), ())

    @cached_property
    def _counts(self) -> dict[str, Array]:
        """By column, the number of rows with each of its values."""
        present = {column.name: column.values[~column.is_missing] for column in self.columns}
        return {name: np.unique(values, return_counts=True)[1] for name, values in present.items()}

    @cached_property
    def _match_probabilities(self) -> dict[str, float]:
        """By column, the probability that two random rows agree. Missing cells agree too."""
        return {
            c.name: _compute_match_probability(np.append(self._counts[c.name], c.missing_count))
            for c in self.columns
        }

    @cached_property
    def _repeating_columns(self) -> list[Column]:
        """The finest of those that could be constant for an entity, without being so for most."""
        probabilities = self._match_probabilities
        columns = [c for c in self.columns if probabilities[c.name] < 0.9]
        columns = [c for c in columns if self._has_repeats(self._counts[c.name], 1, 1)]
        return sorted(columns, key=lambda c: probabilities[c.name])[:_MAX_COMPARED_COLUMNS]

    def _count_values(self, column: Column) -> int:
        return len(self._counts[column.name])

    def _may_partition(self, column: Column) -> bool:
        return self._has_repeats(self._counts[column.name], MIN_SUBJECT_COUNT)

    def _has_repeats(
        self, sizes: Array, min_count: int, min_effective_count: int = MIN_EFFECTIVE_COUNT
    ) -> bool:
        row_count = len(self.model.target)
        min_repeats = max(10, MIN_REPEAT_FRACTION * self.sampled_fraction * row_count)
        return bool(
            len(sizes) >= min_count
            and sizes.sum() - len(sizes) >= min_repeats
            and sizes.sum() ** 2 >= min_effective_count * (sizes @ sizes)
        )

    def _estimate_median_size(self, partition: _Partition) -> float:
        """Return the median number of a group's rows in the whole table."""
        sizes, runs = partition.sizes, partition.order // RUN_LENGTH
        # A group that spans runs is scattered over the table, so the sample holds only some of it.
        first, last = (f.reduceat(runs, partition.starts) for f in (np.minimum, np.maximum))
        scaled = 1 + (sizes - 1) / self.sampled_fraction
        return float(np.median(np.where(first < last, scaled, sizes)))

    def _measure_agreement(self, partition: _Partition) -> dict[Column, float]:
        """For each other column, Cohen's κ between rows of one group: 1 if constant in each."""
        (first, second), kappas = partition.sample_pairs(), {}
        for column in self._repeating_columns:
            match_probability = self._match_probabilities[column.name]
            if column not in partition.columns and len(first):
                a, b = column.values[first], column.values[second]
                mismatch = np.count_nonzero((a != b) & ((a == a) | (b == b))) / len(first)
                kappas[column] = float(1 - mismatch / (1 - match_probability))
        return kappas

    def _has_constant_column(self, partition: _Partition) -> bool:
        return max(self._measure_agreement(partition).values(), default=0) >= CONSTANT_KAPPA

    def _measure_lift(self, partition: _Partition) -> float:
        """How many times as often rows share a group as they would with independent columns."""
        expected = np.prod([self._match_probabilities[c.name] for c in partition.columns])
        return float(_compute_match_probability(partition.sizes) / expected)

    def _has_similar_targets(self, partition: _Partition) -> bool:
        seed, no_terms = partition.columns[0], np.empty((0, len(self.model.target)))
        if len(partition.columns) == 1 and _is_key(seed):  # whose order means nothing
            series = [*self.model.responses, *self.model.compute_residuals([seed.name], no_terms)]
            return any(
                partition.measure_correlation(values).z > KEY_Z_THRESHOLD for values in series
            )
        # It must hold whichever column the adjacent groups differ in.
        columns = partition.columns
        rotations = [columns[index:] + columns[:index] for index in range(1, len(columns))]
        return any(
            partition.measure_correlation(residuals).exceeds_adjacent
            and all(
                _Partition.from_columns(*values).measure_correlation(residuals).exceeds_adjacent
                for values in rotations
            )
            for residuals in self._residuals
        )

    @cached_property
    def _residuals(self) -> Floats:
        return self.model.compute_residuals([], np.empty((0, len(self.model.target))))


def _are_groups_identified(attributes: Sequence[Column], partition: _Partition) -> bool:
    """Whether these constant columns tell most groups apart. One code may be just another name."""
    if len(attributes) < 2 and all(map(_is_dense, attributes)):
        return False
    first_rows = partition.order[partition.starts]
    hashes = hash_rows([column.values[first_rows] for column in attributes])
    return len(np.unique(hashes)) >= len(first_rows) / 2


def _compute_match_probability(counts: Array) -> float:
    return float(counts @ (counts - 1) / max(counts.sum() * (counts.sum() - 1), 1))


def _is_key(column: Column) -> bool:
    """Whether its values are names, and not measurements."""
    is_named = is_identifier_name(column.name) or is_subject_name(column.name)
    return column.levels is not None or column.kind is ColumnType.identifier or is_named


def _is_dense(column: Column) -> bool:
    """Whether the values fill their grid, as codes and rounded measurements do."""
    gaps = np.diff(np.unique(column.values[~column.is_missing]))
    return column.levels is not None or not len(gaps) or bool(np.median(gaps) < 3 * gaps.min())


def _has_fractions(column: Column) -> bool:
    return bool((column.values % 1 > 0).any())
