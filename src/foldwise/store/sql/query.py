"""The query of a whole model, from a table's columns to its predictions."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sqlglot import exp

from foldwise.errors import FoldwiseError
from foldwise.estimators.base import TableEstimator
from foldwise.estimators.classifier import TableClassifier
from foldwise.estimators.regressor import TableRegressor
from foldwise.preprocessing.encoders import UNSEEN_CODE
from foldwise.store.sql.expressions import Expression, Lookup, Operation, create_index, is_constant
from foldwise.store.sql.rendering import (
    REPEATING_FUNCTIONS,
    SOURCE_ALIAS,
    Tree,
    quote_name,
    render_constant,
    render_expression,
)
from foldwise.store.sql.tracer import RowTracer
from foldwise.store.traced_inputs import trace_features, trace_offset

MAX_COLUMNS = 1600  # of one step; PostgreSQL allows 1,664


class _TableInputs:
    def add_number(self, name: str, description: str) -> RowTracer:
        return RowTracer([Operation("number", attribute=(name,))], np.float64)

    def add_date(self, name: str) -> RowTracer:
        return RowTracer([Operation("date", attribute=(name,))], np.float64)

    def add_label(self, name: str, codes: Mapping[str, int]) -> RowTracer:
        keys = {label: code - UNSEEN_CODE for label, code in codes.items()}
        key = Operation("label", attribute=(name, keys, 0))
        return RowTracer([create_index(key, max(keys.values()) + 1, UNSEEN_CODE)], np.int64)


def build_query(model: TableEstimator, dialect: str, table: str, keep: Sequence[str]) -> str:
    inputs = _TableInputs()
    features = trace_features(inputs, model.encoding_)
    scores = trace_offset(inputs, model.encoding_, model.compute_block_scores(*features))
    scores = scores + np.asarray([[0.0]], like=features[0])  # an intercept alone is no tracer
    if isinstance(model, TableClassifier):
        outputs = _trace_classifier_outputs(model, scores)
    else:
        assert isinstance(model, TableRegressor)
        outputs = _trace_regressor_outputs(model, scores, features)
    columns = {
        f"{name} (input)" if name in outputs else name: Operation("column", attribute=(name,))
        for name in keep
    }
    for name, tracer in outputs.items():
        (value,) = tracer.elements.ravel()
        columns[name] = Operation("to_float", (value,)) if tracer.dtype.kind == "f" else value
    return (
        _QueryBuilder(columns, dialect).build(table).sql(dialect, copy=False, pretty=True) + ";\n"
    )


def _trace_classifier_outputs(model: TableClassifier, scores: Any) -> dict[str, Any]:
    labels = model.list_json_classes()
    classes, probabilities = np.asarray(labels, like=scores), model.compute_probabilities(scores)
    by_class = {f"p_{label}": probabilities[:, index] for index, label in enumerate(labels)}
    return {"prediction": np.take(classes, model.compute_class_indices(scores), axis=0), **by_class}


def _trace_regressor_outputs(model: TableRegressor, scores: Any, features: Any) -> dict[str, Any]:
    if len(scores) > 1:
        raise FoldwiseError("This model predicts several targets. Export it to ONNX.")
    outputs = {"prediction": model.compute_predictions(scores)}
    typical_row = model.encoding_.fill_values[:, None], np.zeros(features[1].shape, np.int32)
    if (
        model.has_intervals
        and np.isfinite(model.compute_interval(np.zeros((1, 1)), *typical_row)).all()
    ):
        outputs["low"], outputs["high"] = model.compute_interval(scores, *features)
    return outputs


class _QueryBuilder:
    """Each step of the query computes the shared expressions whose operands are ready."""

    def __init__(self, outputs: Mapping[str, Expression], dialect: str) -> None:
        self._outputs, self._dialect = outputs, dialect
        self._use_counts = Counter[Expression]()
        self._steps: dict[Expression, int] = {}  # of each named expression, counted from 1
        self._last_uses: dict[Expression, int] = {}  # the last step that reads it
        self._count_uses(outputs.values(), 1)
        self._step_count = 1 + max(map(self._schedule, outputs.values()))
        self._record_uses(outputs.values(), self._step_count)
        for expression, step in self._steps.items():
            self._record_uses(expression.operands, step)
        self._names = {expression: f"v{index}" for index, expression in enumerate(self._steps)}

    def build(self, table: str) -> exp.Select:
        """A dot in `table` separates a schema from the name."""
        names = zip(("this", "db", "catalog"), reversed(table.rsplit(".", 2)), strict=False)
        source = exp.Table(**{part: quote_name(name) for part, name in names}).as_(SOURCE_ALIAS)
        query = exp.Select()
        for step in range(1, self._step_count):
            select = exp.Select(expressions=self._list_columns(step)).from_(source, copy=False)
            if self._dialect != "duckdb":  # or the planner would copy each shared expression
                select.offset(0, copy=False)
            query.with_(name := f"foldwise_step_{step}", select, copy=False)
            source = exp.to_table(name)
        outputs = [
            exp.Alias(this=self._render(value), alias=quote_name(name))
            for name, value in self._outputs.items()
        ]
        return query.select(*outputs, copy=False).from_(source, copy=False)

    def _count_uses(self, expressions: Iterable[Expression], count: int) -> None:
        for expression in expressions:
            if not is_constant(expression):
                is_new = expression not in self._use_counts
                self._use_counts[expression] += count
                if is_new:
                    self._count_uses(expression.operands, 1 + _repeats_operands(expression))

    def _schedule(self, expression: Expression) -> int:
        """Return the step after which `expression` can be read, and name it if it is shared."""
        if is_constant(expression):
            return 0
        if expression in self._steps:
            return self._steps[expression]
        step = max(map(self._schedule, expression.operands), default=0)
        if self._use_counts[expression] > 1 or not expression.operands:
            step = self._steps[expression] = step + 1
        return step

    def _record_uses(self, expressions: Iterable[Expression], step: int) -> None:
        for expression in expressions:
            if is_constant(expression):
                continue
            if expression in self._steps:
                self._last_uses[expression] = max(self._last_uses.get(expression, 0), step)
            else:
                self._record_uses(expression.operands, step)

    def _list_columns(self, step: int) -> list[Tree]:
        columns = [
            exp.column(name)
            if self._steps[expression] < step
            else exp.Alias(this=self._define(expression), alias=exp.to_identifier(name))
            for expression, name in self._names.items()
            if self._steps[expression] <= step < self._last_uses[expression]
        ]
        if len(columns) > MAX_COLUMNS:
            raise FoldwiseError(
                f"The query needs {len(columns):,} columns in one step, and the limit is "
                f"{MAX_COLUMNS:,}. Export this model to ONNX."
            )
        return columns

    def _render(self, expression: Expression) -> Tree:
        if is_constant(expression):
            return render_constant(expression)
        name = self._names.get(expression)
        return exp.column(name) if name else self._define(expression)

    def _define(self, expression: Operation | Lookup) -> Tree:
        return render_expression(expression, self._render, self._dialect)


def _repeats_operands(expression: Operation | Lookup) -> bool:
    if isinstance(expression, Lookup):
        return len(expression.operands) > 1
    return expression.function in (*REPEATING_FUNCTIONS, "interval")
