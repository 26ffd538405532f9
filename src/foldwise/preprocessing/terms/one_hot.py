"""The categorical features as columns of the design matrix."""

import operator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import HIGH_CARDINALITY, Features
from foldwise.preprocessing.indicators import Indicators
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.score_components import FunctionComponent, ScoreComponent
from foldwise.preprocessing.terms.base import Term, TermOptions


@dataclass(frozen=True, eq=False)
class OneHotTerm(Term):
    """One indicator column for each level of each categorical feature.

    Attributes
    ----------
    frequencies : tuple of ndarray of shape (levels,)
        The training frequencies of each feature's levels. They are the encoding of an unseen level
        (code −1), which therefore gets the feature's average effect.
    """

    frequencies: tuple[Array, ...]

    @classmethod
    def fit(cls, features: Features, weights: Array | None, options: TermOptions) -> Self | None:
        return cls(features.frequencies) if features.frequencies else None

    @property
    def column_count(self) -> int:
        return self._bounds[-1]

    @property
    def max_row_nonzeros(self) -> int:
        return len(self.frequencies)

    @property
    def is_standardized(self) -> Array:
        """High-cardinality levels share one penalty, which shrinks a level more if it is rarer."""
        level_counts = np.diff(self._bounds)
        return np.repeat(level_counts <= HIGH_CARDINALITY, level_counts)

    def get_level_frequencies(self) -> tuple[Array, ...]:
        return self.frequencies

    def expand(self, numbers: Array, codes: Array) -> list[Array]:
        return [self._indicators.expand(codes)]

    def get_names(self, preprocessor: Preprocessor) -> list[str]:
        encoders = preprocessor.category_encoders
        return [f"{encoder.name}[{level}]" for encoder in encoders for level in encoder.levels]

    def get_sources(self, preprocessor: Preprocessor) -> list[tuple[int, ...]]:
        features = zip(preprocessor.category_sources, self.frequencies, strict=False)
        return [(index,) for index, levels in features for _ in levels]

    def write_nonzeros(self, features: Features, values: Array, indices: Array, start: int) -> None:
        values[:] = 1
        indices[:] = features.codes + (start + np.array(self._bounds[:-1], np.int32))

    def compute_scores(self, features: Features, coefficients: Array) -> Array:
        """Look each level's coefficient up, which costs one addition per feature and row."""
        indices = range(len(self.frequencies))
        return reduce(
            operator.iadd, (self._look_up_effects(i, coefficients, features) for i in indices)
        )

    def split_scores(self, coefficients: Array, preprocessor: Preprocessor) -> list[ScoreComponent]:
        return [
            FunctionComponent((source,), partial(self._look_up_effects, index, coefficients))
            for index, source in enumerate(preprocessor.category_sources[: len(self.frequencies)])
        ]

    def _look_up_effects(self, index: int, coefficients: Array, features: Features) -> Array:
        effects = coefficients[:, self._bounds[index] : self._bounds[index + 1]]
        # Code −1 selects the last column of the table.
        table = np.column_stack([effects, effects @ self.frequencies[index]])
        return table.take(features.codes[:, index], axis=1)

    @cached_property
    def _bounds(self) -> list[int]:
        """The index of each feature's first column, followed by `column_count`."""
        return np.cumsum([0, *map(len, self.frequencies)]).tolist()

    @cached_property
    def _indicators(self) -> Indicators:
        return Indicators(self.frequencies)
