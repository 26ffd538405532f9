"""What a model records about its training table, so that it can be evaluated without it."""

from dataclasses import dataclass
from typing import Any, Self

from foldwise.data.column import Array, Column, ColumnFormat
from foldwise.metrics.interval import Interval
from foldwise.metrics.sampling_design import compute_rows_per_group
from foldwise.model_selection.splitting import encode_groups


@dataclass(frozen=True)
class ModelMetadata:
    """No prediction depends on it. Only a study sets the fields from `weight` on."""

    target: str | None = None
    target_format: ColumnFormat | None = None
    rows_per_group: float = 1.0  # the mean size of a training row's group
    positive_index: int = 1  # in `classes_`, of two classes
    cost: float | None = None  # of a false negative, if one set the threshold
    weight: str | None = None
    group_keys: tuple[str, ...] = ()
    time: str | None = None
    baseline_scores: list[float] | None = None
    validation_loss: Interval | None = None  # cross-validated, in the family's default metric

    @classmethod
    def from_fit_arguments(cls, y: Any, groups: Array | None) -> Self:
        name = getattr(y, "name", None)
        return cls(
            name if name and isinstance(name, str) else None,
            y.column_format if isinstance(y, Column) else None,
            compute_rows_per_group(None if groups is None else encode_groups(groups)),
        )
