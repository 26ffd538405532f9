"""Features whose numbers stay in a partition's table columns until a pass reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import Features


class NumberSource(NamedTuple):
    """One numeric feature."""

    values: Array  # of all the partition's rows
    fill_value: float | None = None  # replaces NaN; None if there is no NaN


@dataclass(frozen=True, eq=False)
class FeatureSources:
    """The stored form of features. It shares the table's arrays, so they are not spilled again."""

    others: Features  # with no numbers
    numbers: Sequence[NumberSource]
    rows: Array  # indices into each source

    def take(self, rows: Array | slice) -> Self:
        return replace(self, others=self.others.take(rows), rows=self.rows[rows])

    def gather_numbers(self) -> Array:
        """Return the column-major (rows, features) matrix."""
        numbers = np.empty((len(self.numbers), len(self.rows)))
        for out, (values, fill_value) in zip(numbers, self.numbers, strict=True):
            values.take(self.rows, out=out, mode="clip")  # the default mode buffers `out`
            if fill_value is not None:
                np.copyto(out, fill_value, where=np.isnan(out))
        return numbers.T


class DeferredFeatures(Features):
    """Gathers `numbers` on first access. A pass that reads no numbers, or few rows, is cheap."""

    _sources: FeatureSources

    @classmethod
    def from_sources(cls, sources: FeatureSources) -> Self:
        features = cls.__new__(cls)
        vars(features).update(vars(sources.others), _sources=sources)
        del vars(features)["numbers"]
        return features

    @cached_property
    def numbers(self) -> Array:
        return self._sources.gather_numbers()

    def take(self, rows: Array | slice) -> Self:
        if "numbers" in vars(self):
            return super().take(rows)
        return self.from_sources(self._sources.take(rows))
