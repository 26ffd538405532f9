"""The operator for partitions on disk or on a cluster. Only the sums are transferred."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np

from foldwise.compute import Array, Backend, open_backend
from foldwise.data.partitioned_dataset import DatasetPartition, split_by_partition
from foldwise.linear.operators.base import DesignOperator, Shapes
from foldwise.linear.operators.block_functions import Arrays, BlockFunction
from foldwise.linear.operators.dense import DenseOperator
from foldwise.linear.problem import Problem, subtract_center

_MAX_DENSE_CELLS = 1 << 20  # in the selected rows of a partition; tracing would take longer


class PartitionedOperator(DesignOperator):
    """Each partition gets an operator of the class that the dataset would get in memory."""

    max_sample_size = 1 << 21

    def __init__(
        self, problem: Problem, backend: Backend, local_class: type[DesignOperator]
    ) -> None:
        super().__init__(problem, backend)
        assert problem.partitioned
        self._dataset, self._local_class = problem.partitioned, local_class
        self.name, self.is_sparse = local_class.name, local_class.is_sparse
        cells_per_row = problem.design.max_row_nonzeros if self.is_sparse else self._term_count
        self.cell_count = problem.row_count * cells_per_row
        # Each partition's operator is created in a worker thread, which must not import.
        if self.is_sparse:
            import_module("foldwise.linear.operators.categorical_matrix")

    def map_reduce[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self._dataset.partitions.map_reduce(
            partial(self._task.run_on_all_rows, function, arguments)
        )

    def get_weights(self, rows: Array) -> Array:
        dataset = self._dataset
        if dataset.max_weight == 1 and (dataset.block_weights == dataset.block_row_counts).all():
            return np.ones(len(rows))
        return self._concatenate_results(DesignOperator.get_weights, rows)

    def compute_scores(self, rows: Array, coefficients: Array) -> Array:
        return self._concatenate_results(DesignOperator.compute_scores, rows, coefficients)

    def compute_hessian_weights(
        self, rows: Array, coefficients: Array, multipliers: Array
    ) -> Array:
        method = DesignOperator.compute_hessian_weights
        return self._concatenate_results(method, rows, coefficients, multipliers)

    def _sum_all_rows(self, function: BlockFunction, shapes: Shapes, constants: Arrays) -> Arrays:
        return self.map_reduce(_sum_all_local_rows, function, shapes, constants)

    def _sum_rows(
        self,
        function: BlockFunction,
        shapes: Shapes,
        rows: Array,
        weights: Array,
        constants: Arrays,
    ) -> Arrays:
        sums = self._reduce_rows(_sum_local_rows, (function, shapes, constants), rows, weights)
        return sums or [np.zeros(shape) for shape in shapes]

    def _map_rows(
        self, function: BlockFunction, width: int, rows: Array, per_row: Arrays, constants: Arrays
    ) -> Array:
        raise AssertionError("The callers of _map_rows run on each partition's own operator.")

    def _concatenate_results(
        self, method: Callable[..., Array], rows: Array, *arguments: Any
    ) -> Array:
        return np.hstack(self._reduce_rows(_call_local_method, (method, arguments), rows))

    def _reduce_rows(self, function: Callable[..., Any], arguments: Any, *per_row: Array) -> Any:
        """`per_row` starts with the row indices, and is split among the partitions."""
        task = partial(self._task.run_on_rows, function, arguments)
        return self._dataset.partitions.map_reduce(
            task, *split_by_partition(self._dataset.starts, *per_row)
        )

    @cached_property
    def _task(self) -> "_PartitionTask":
        problem, no_rows = self.problem, np.arange(0)
        template = replace(
            problem,
            term_names=(),
            features=problem.features.take(no_rows),
            target=problem.target[:, no_rows],
            weights=problem.weights[no_rows],
            folds=replace(problem.folds, block_indices=problem.folds.block_indices[no_rows]),
            fit_intercept=False,  # so that a partition does not compute its own target_center
            partitioned=None,
            groups=None,
            dataset_id=uuid.uuid4().hex,
        )
        return _PartitionTask(template, problem.target_center, self._local_class)


@dataclass(frozen=True, eq=False)
class _PartitionTask:
    """What a worker needs to create the operator of a partition."""

    template: Problem  # with no rows
    target_center: Array
    operator_class: type[DesignOperator]

    def run_on_all_rows(
        self,
        function: Callable[..., Any],
        arguments: Any,
        partition: DatasetPartition,
        *per_row: Array,
    ) -> Any:
        """Return function(operator, *arguments, *per_row)."""
        template, weights = self.template, partition.weights
        problem = replace(
            template,
            features=partition.features,
            target=subtract_center(partition.target, self.target_center),
            weights=np.ones(len(partition.block_indices))
            if weights is None
            else weights / template.weight_scale,
            folds=replace(template.folds, block_indices=partition.block_indices),
            groups=partition.groups,
        )
        with open_backend(1) as backend:
            return function(self.operator_class(problem, backend), *arguments, *per_row)

    def run_on_rows(
        self,
        function: Callable[..., Any],
        arguments: Any,
        partition: DatasetPartition,
        rows: Array,
        *per_row: Array,
    ) -> Any:
        """Return function(operator, *arguments, row indices, *per_row), or None for no rows."""
        if not len(rows):
            return None
        task = self
        if (
            len(rows) * self.template.term_count <= _MAX_DENSE_CELLS
            and not self.operator_class.is_sparse
        ):
            task = replace(self, operator_class=DenseOperator)
        return task.run_on_all_rows(
            function, arguments, partition.take(rows), np.arange(len(rows)), *per_row
        )


# `map_reduce` adds tuples element-wise and concatenates lists.


def _sum_all_local_rows(
    operator: DesignOperator, function: BlockFunction, shapes: Shapes, constants: Arrays
) -> Arrays:
    return tuple(operator._sum_all_rows(function, shapes, constants))


def _sum_local_rows(
    operator: DesignOperator,
    function: BlockFunction,
    shapes: Shapes,
    constants: Arrays,
    rows: Array,
    weights: Array,
) -> Arrays:
    return tuple(operator._sum_rows(function, shapes, rows, weights, constants))


def _call_local_method(
    operator: DesignOperator, method: Callable[..., Array], arguments: Any, rows: Array
) -> list[Array]:
    return [method(operator, rows, *arguments)]
