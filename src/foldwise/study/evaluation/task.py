"""What the metrics of a model need beside its predictions."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foldwise.data.column import Array, Column, recode
from foldwise.data.table import Table
from foldwise.metrics.interval import Floats
from foldwise.preprocessing.offsets import attach_offsets
from foldwise.report.results import StudyResult
from foldwise.study.splitting.roles import Roles

ROW_INDEX_COLUMN = "(row index)"


@dataclass(frozen=True)
class EvaluationTask:
    roles: Roles
    classes: list[str]  # in the model's order, which does not follow --positive
    positive_index: int
    cost: float | None  # of a false negative, if the mean cost is a metric
    has_threshold_metrics: bool  # recall and precision
    baseline_scores: list[float] | None
    allows_for_persistence: bool = True
    row_type: str = "test"  # or "new", for the notes
    matrix: Any = None  # sparse inputs, if the table has only their `ROW_INDEX_COLUMN`

    @classmethod
    def from_fit(cls, fit: StudyResult) -> Self:
        summary = fit.reading
        return cls(
            Roles.from_summary(summary),
            summary.classes[::-1] if summary.positive_first else summary.classes,
            0 if summary.positive_first else 1,
            None if summary.threshold_goal else summary.cost,
            summary.cost is not None,
            fit.baseline_scores,
            fit.allows_for_persistence,
        )

    def select_inputs(self, table: Table) -> Any:
        if self.matrix is None:
            return table.drop([self.roles.target])
        offsets = {role: table[name] for role, name in self.roles.offset_columns.items()}
        rows = table[ROW_INDEX_COLUMN].values.astype(np.intp)
        return attach_offsets(self.matrix[rows], **offsets)

    def repeat_baseline_scores(self, row_count: int) -> Floats:
        return np.repeat(np.array(self.baseline_scores)[:, None], row_count, axis=1)

    def encode_target(self, model: Any, column: Column) -> Array:
        """Return (rows,) numbers, or class indices with −1 for a class that training never saw."""
        if not self.classes:
            return model.encode_target(column)[0]
        labels, indices = column.as_labels(), {name: i for i, name in enumerate(self.classes)}
        mapping = [indices.get(name, -1) for name in labels.levels or ()]
        return recode(labels.values, mapping).astype(np.intp)

    def mark_positives(self, predicted: Array, target: Array) -> tuple[Array, Array]:
        """Return which of the predicted and of the true class indices are the positive class."""
        return predicted == self.positive_index, target == self.positive_index
