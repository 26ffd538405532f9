"""Map features to a network's inputs: scaled numbers, one-hot categories, then category codes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from foldwise.compute import Array
from foldwise.compute.row_blocks import scan_row_blocks
from foldwise.data.features import Features
from foldwise.preprocessing.indicators import Indicators
from foldwise.preprocessing.scaling import compute_median_and_spread, soft_clip

_MAX_ONE_HOT_LEVELS = 8  # if embeddings are available


@dataclass(frozen=True, eq=False)
class InputScaling:
    columns: Array  # indices of the numeric columns in use, in input order
    center: Array  # (columns,)
    scale: Array  # (columns,)
    clip: bool
    frequencies: Sequence[Array]  # per categorical column, the relative frequency of each level
    continuous_count: int = 0  # of leading inputs that have more than two distinct values
    embedded_columns: Sequence[int] = ()  # categorical columns that stay codes, for an embedding

    @classmethod
    def create_identity(cls, features: Features) -> Self:
        count = features.numbers.shape[1]
        return cls(np.arange(count), np.zeros(count), np.ones(count), False, features.frequencies)

    @classmethod
    def fit_standard(cls, features: Features) -> Self:
        """Scale by mean and standard deviation. A constant column is only centered."""
        numbers = features.numbers
        origin, (sums, squares) = numbers[0].astype(float), np.zeros((2, numbers.shape[1]))

        def add_moments(sums: Array, squares: Array, block: Array) -> tuple[Array, Array]:
            # Each sum has its own expression, as a shared one would be stored and loaded again.
            deviations, negated = block - origin[:, None], origin[:, None] - block
            return sums + deviations.sum(axis=1), squares + (negated**2).sum(axis=1)

        scan_row_blocks(add_moments, state=[sums, squares], feeds=[numbers.T])
        mean = sums / len(numbers)
        scale = np.sqrt(np.maximum(squares / len(numbers) - mean**2, 0))
        identity = cls.create_identity(features)
        return replace(identity, center=origin + mean, scale=np.where(scale > 0, scale, 1.0))

    @classmethod
    def fit_robust(cls, features: Features) -> Self:
        """Scale by median and robust spread, and then clip smoothly."""
        center, scale = compute_median_and_spread(features.numbers)
        return replace(cls.create_identity(features), center=center, scale=scale, clip=True)

    def arrange_for_embeddings(self, features: Features) -> Self:
        """Put continuous columns first, drop constant ones, and keep large categories as codes."""
        numbers = features.numbers
        low, high = numbers.min(axis=0), numbers.max(axis=0)
        is_continuous = ((numbers > low) & (numbers < high)).any(axis=0)
        is_binary = (low < high) & ~is_continuous
        columns = np.concatenate([np.flatnonzero(is_continuous), np.flatnonzero(is_binary)])
        level_counts = enumerate(map(len, self.frequencies))
        return replace(
            self,
            columns=columns,
            center=self.center[columns],
            scale=self.scale[columns],
            continuous_count=int(is_continuous.sum()),
            embedded_columns=[i for i, count in level_counts if count > _MAX_ONE_HOT_LEVELS],
        )

    @cached_property
    def width(self) -> int:
        """The number of inputs. With no usable column, there is one input of zeros."""
        return max(1, len(self.columns) + len(self._indicators) + len(self.embedded_columns))

    def transform_block(self, numbers: Array, codes: Array) -> Array:
        """Map (columns, rows) numbers and codes to float64 (width, rows). It is traceable."""
        blocks = []
        if len(self.columns):
            if not self._is_column_prefix or len(self.columns) < len(numbers):
                numbers = np.take(numbers, self.columns, axis=0)
            scaled = (numbers - self.center[:, None]) * (1 / self.scale[:, None])
            blocks.append(soft_clip(scaled) if self.clip else scaled)
        if len(self._indicators):
            blocks.append(self._indicators.expand(codes))
        if len(self.embedded_columns):
            embedded = np.take(codes, np.array(self.embedded_columns), axis=0)
            blocks.append(embedded.astype(np.float64))
        if not blocks:
            return np.zeros((1, numbers.shape[1]))
        return np.concatenate(blocks) if blocks[1:] else blocks[0]

    def transform(self, features: Features, dtype: DTypeLike) -> Array:
        """Return the (rows, width) inputs."""
        inputs = np.empty((features.row_count, self.width), dtype)
        # Other transformations would compile several kernels, to save little of a longer fit.
        is_affine = self._is_column_prefix and not (self.clip or self.frequencies)
        scan_row_blocks(
            self._transform_step,
            feeds=[features.numbers.T, features.codes.T],
            outputs=[inputs.T],
            allows_compiling=is_affine,
        )
        return inputs

    def _transform_step(self, numbers: Array, codes: Array) -> tuple[Array]:
        return (self.transform_block(numbers, codes),)

    @cached_property
    def _is_column_prefix(self) -> bool:
        return bool((self.columns == np.arange(len(self.columns))).all())

    @cached_property
    def _indicators(self) -> Indicators:
        return Indicators(self.frequencies, skipped=self.embedded_columns)
