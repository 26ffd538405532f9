"""Residuals of a small linear screening model, which the tests of dependence compare."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.data.column import Array, Column
from foldwise.metrics.interval import Floats

MAX_CLASS_INDICATORS = 3
MAX_TERMS = 64
MIN_ROWS_PER_TERM = 10
TAIL_FRACTION = 0.005  # values beyond these quantiles are clipped


@dataclass(frozen=True, eq=False)
class ScreeningModel:
    target: Column
    inputs: Sequence[Column]

    @cached_property
    def responses(self) -> Floats:
        """(responses, rows), standardised: the number, or indicators of the largest classes."""
        if self.target.levels is None:
            return standardize(self.target.values[None])
        counts = self.target.count_levels()
        count = min(np.count_nonzero(counts) - 1, MAX_CLASS_INDICATORS)
        most_frequent = np.argsort(-counts, kind="stable")[:count]
        return standardize(1.0 * (self.target.values == most_frequent[:, None]))

    def compute_residuals(self, excluded: Collection[str], extra_terms: Floats) -> Floats:
        """(responses, rows), given the inputs but `excluded`, and (terms, rows) `extra_terms`."""
        residuals = []
        for response, (names, terms) in zip(self.responses, self._terms, strict=True):
            is_used = np.array([name not in excluded for name in names], bool)
            residuals.append(regress_out(response, np.vstack([terms[is_used], extra_terms])))
        return np.array(residuals)

    @cached_property
    def _terms(self) -> list[tuple[list[str], Floats]]:
        """For each response, the inputs most correlated with it. A label stands as its mean."""
        max_count = len(self.target) // MIN_ROWS_PER_TERM
        numbers = [column for column in self.inputs if column.levels is None]
        labels = [c for c in self.inputs if c.levels is not None and len(c.levels) <= max_count]
        names = [column.name for column in (*numbers, *labels)]
        scaled = standardize(np.reshape([c.values for c in numbers], (-1, len(self.target))))
        selections = []
        for response in self.responses:
            means = [average_by_code(column.values + 1, response) for column in labels]
            terms = np.vstack([scaled, *means])
            scores = abs(terms @ response) / np.maximum(terms.std(axis=1), 1e-12)
            best = np.argsort(-scores, kind="stable")[: min(MAX_TERMS, max_count)]
            selections.append(([names[index] for index in best], terms[best]))
        return selections


def average_by_code(codes: Array, values: Floats) -> Floats:
    """(rows,) the mean of the values that share each row's code."""
    return np.bincount(codes, values)[codes] / np.bincount(codes)[codes]


def regress_out(response: Floats, terms: Floats) -> Floats:
    """(rows,) least-squares residuals on (terms, rows) and an intercept."""
    terms, response = terms - terms.mean(axis=1, keepdims=True), response - response.mean()
    gram = terms @ terms.T + 1e-9 * len(response) * np.eye(len(terms))
    return response - np.linalg.solve(gram, terms @ response) @ terms


def standardize(values: Floats) -> Floats:
    """Give each row of `values` mean 0 and variance 1. NaN becomes 0, and extremes are clipped."""
    scaled = np.zeros(values.shape)
    for output, row in zip(scaled, values, strict=True):
        present = np.sort(row[np.isfinite(row)])
        if len(present) and present[0] < present[-1]:
            tail = int(TAIL_FRACTION * len(present))
            tail = tail if present[tail] < present[-1 - tail] else 0  # a rare value is no outlier
            low, high = present[tail], present[-1 - tail]
            output[:] = (np.clip(row, low, high) - low) / (high - low)
            output -= np.nanmean(output)
            output[np.isnan(output)] = 0
            output /= output.std()
    return scaled


def rank_with_ties(values: Array) -> Floats:
    """(rows,) ranks from 0 to 1. Equal values share their mean rank."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[codes] / len(values)
