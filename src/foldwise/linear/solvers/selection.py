"""The choice of operator and solver for a problem. It affects the speed and not the optimum.

| Solver                    | Family        | Penalty | Selected for                            |
| ridge, leave_one_out      | least squares | smooth  | few terms; the latter for cv="loo"      |
| gram_coordinate_descent   | least squares | L1 + G  | few terms                               |
| newton_cholesky           | any           | smooth  | few terms and few rows                  |
| subsampled_hessian        | any           | L1 + G  | few terms                               |
| block_diagonal_hessian    | any           | L1      | one dense fit of 1,200 to 4,000 terms   |
| kernel                    | any           | smooth  | more terms than rows, and few rows      |
| diagonal_hessian          | any           | smooth  | many terms otherwise                    |
| sparse_coordinate_descent | any           | L1      | many terms, sparse, and many rows       |
| working_set               | any           | L1      | many terms otherwise                    |
| block_coordinate_descent  | any           | G       | many terms, in memory                   |
| proximal_gradient         | any           | any     | all other cases                         |

L1 is the elastic net with any sign constraints, and G is the group lasso.
Modules that import Numba are imported only when their solver is selected.
"""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from foldwise.compute import Backend
from foldwise.data.column import Array
from foldwise.data.features import Features, is_sparse
from foldwise.errors import FitError, FoldwiseError
from foldwise.linear.basis import OrthonormalBasis
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.operators.compiled import CompiledOperator
from foldwise.linear.operators.dense import DenseOperator
from foldwise.linear.operators.partitioned import PartitionedOperator
from foldwise.linear.operators.sparse import SparseOperator
from foldwise.linear.options import OperatorName, SolverName, SolverOptions
from foldwise.linear.penalties import ElasticNet, GroupLasso, L1L2Penalty, Penalty
from foldwise.linear.problem import MAX_CELLS, Problem, make_empty_folds
from foldwise.linear.solvers.base import AlphaGrid, Solution, Solver
from foldwise.linear.solvers.constrained import ConstrainedSolver
from foldwise.linear.solvers.firth import FirthSolver
from foldwise.linear.solvers.hessians.diagonal import DiagonalHessian
from foldwise.linear.solvers.hessians.kernel import KernelHessian
from foldwise.linear.solvers.hessians.subsampled import BlockDiagonalHessian, SubsampledHessian
from foldwise.linear.solvers.iterative import NullModel
from foldwise.linear.solvers.leave_one_out import LeaveOneOutSolver
from foldwise.linear.solvers.maximum_likelihood import (
    MaximumLikelihoodSolver,
    UnpenalizedLbfgs,
    UnpenalizedSolver,
)
from foldwise.linear.solvers.moments import Moments
from foldwise.linear.solvers.newton_cholesky import NewtonCholeskySolver
from foldwise.linear.solvers.proximal_gradient import ProximalGradientSolver
from foldwise.linear.solvers.quasi_newton import HessianFactory, ProximalQuasiNewtonSolver
from foldwise.linear.solvers.ridge import RidgeSolver
from foldwise.linear.solvers.separation import REMEDY
from foldwise.preprocessing.design import Design

MAX_GRAM_TERMS = 4000  # in a terms × terms matrix

_SMALL_TERM_COUNT, _BLOCK_DIAGONAL_THRESHOLD = 256, 1200  # terms
_MAX_CUBE_PER_CELL = 10_000  # terms³ / cells at which factorizing costs as much as it saves
_MAX_NEWTON_COST = 4_000_000  # multiply-adds per step
_MAX_DENSE_CELLS, _MAX_DENSE_SCORES = 1 << 19, 1 << 15
_MAX_WIDE_DENSE_CELLS, _MIN_TERMS_PER_SCORE = 1 << 22, 16
_MAX_SPARSE_DENSITY = 0.2
_MAX_KERNEL_ROWS, _MAX_KERNEL_CELLS = 3000, 100_000_000

_OPERATORS = {cls.name: cls for cls in (DenseOperator, SparseOperator, CompiledOperator)}


class SolverReport(NamedTuple):
    """What ran in a fit."""

    solvers: frozenset[SolverName]  # that produced the solution at any α
    operator: OperatorName
    gradient_pass_count: int


class SolverFactory:
    """Creates the solvers of one problem, and caches what they share."""

    def __init__(self, problem: Problem, backend: Backend) -> None:
        self.problem, self._backend = problem, backend
        self._is_least_squares = problem.family.is_least_squares
        self._used_solvers: set[SolverName] = set()

    def create_solver(self, penalty: Penalty) -> Solver:
        """Return a solver for any α ≥ 0."""
        folds = self.problem.folds
        if folds.is_leave_one_out and self._is_least_squares and penalty.is_smooth:
            factory = self._factory_without_folds
            if factory._has_few_terms:
                self._used_solvers.add("leave_one_out")
                return LeaveOneOutSolver.for_tall_design(factory._moments, penalty, folds)
            if factory._has_few_rows:
                self._used_solvers.add("leave_one_out")
                solver, standardization = (
                    factory.create_solver(penalty),
                    factory._null_model.standardization,
                )
                return LeaveOneOutSolver.for_wide_design(solver, standardization, penalty, folds)
        return _DispatchingSolver(self, penalty)

    def create_report(self, solver: Solver) -> SolverReport:
        operator = solver.operator
        return SolverReport(
            frozenset(self._used_solvers), operator.name, operator.gradient_pass_count
        )

    def get_basis(self) -> OrthonormalBasis:
        """Return the basis of the unpenalized fit on all rows."""
        if self.problem.folds.is_leave_one_out:
            return self._factory_without_folds.get_basis()
        if isinstance(solver := self._unpenalized_solver, UnpenalizedSolver):
            return solver.basis
        moments = self._moments
        standardization, decompose_gram = (
            moments.standardization[-1],
            partial(moments.decompose_gram, -1),
        )
        return OrthonormalBasis(
            self.operator, standardization, -1, moments.grams[-1], decompose_gram
        )

    @cached_property
    def operator(self) -> DesignOperator:
        problem, backend = self.problem, self._backend
        problem.check_memory()
        cls = _OPERATORS[problem.options.operator or self._select_operator()]
        return (
            PartitionedOperator(problem, backend, cls)
            if problem.partitioned
            else cls(problem, backend)
        )

    def _select_operator(self) -> OperatorName:
        problem = self.problem
        row_count, term_count, is_on_cpu = problem.row_count, problem.term_count, problem.is_on_cpu
        cell_count = row_count * term_count
        score_count = (
            0 if self._is_least_squares else problem.fit_count * problem.family.output_count
        )
        if (
            is_on_cpu
            and cell_count <= _MAX_DENSE_CELLS
            and row_count * score_count <= _MAX_DENSE_SCORES
        ):
            return "dense"
        is_mostly_zero = problem.design.max_row_nonzeros < _MAX_SPARSE_DENSITY * term_count
        has_sparse_input = is_sparse(problem.features.numbers) or problem.design.text_term
        if (is_on_cpu and is_mostly_zero) or has_sparse_input:
            return "sparse"
        # With many terms a pass is mostly matrix products, which compiling does not speed up.
        is_wide = term_count > max(
            _SMALL_TERM_COUNT, _MIN_TERMS_PER_SCORE * score_count, row_count - 1
        )
        return (
            "dense" if is_on_cpu and is_wide and cell_count <= _MAX_WIDE_DENSE_CELLS else "compiled"
        )

    def _select_solver(self, penalty: Penalty) -> SolverName:
        if not isinstance(penalty, L1L2Penalty):
            return "proximal_gradient"
        if isinstance(penalty, GroupLasso):
            return self._select_group_solver(penalty)
        if self._has_few_terms:
            if self._is_single_large_fit:
                return "block_diagonal_hessian"
            if self._is_least_squares:
                return "ridge" if penalty.is_smooth else "gram_coordinate_descent"
            return (
                "newton_cholesky"
                if penalty.is_smooth and self._is_small_problem
                else "subsampled_hessian"
            )
        if penalty.is_smooth:
            return "kernel" if self._has_few_rows else "diagonal_hessian"
        if self.operator.is_sparse and self.problem.features.row_count > _MAX_KERNEL_ROWS:
            return "sparse_coordinate_descent"
        return "working_set"

    def _select_group_solver(self, penalty: GroupLasso) -> SolverName:
        problem = self.problem
        if self._has_few_terms and not self._is_single_large_fit:
            return "gram_coordinate_descent" if self._is_least_squares else "subsampled_hessian"
        block_cells = problem.family.output_count * np.square(np.bincount(penalty.groups)).sum()
        if problem.partitioned or problem.fit_count * block_cells > MAX_CELLS:
            return "proximal_gradient"
        return "block_coordinate_descent"

    def _create_penalized_solver(self, penalty: Penalty) -> Solver:
        if self.problem.family.is_classification:
            self._check_unpenalized_terms(penalty.signs)
        name = self.problem.options.solver or self._select_solver(penalty)
        if name == "proximal_gradient":
            return ProximalGradientSolver(self._null_model, penalty)
        if isinstance(penalty, GroupLasso):
            return self._create_group_solver(penalty, name)
        assert isinstance(penalty, L1L2Penalty)
        if name == "ridge":
            return RidgeSolver(self._moments, penalty)
        if name == "gram_coordinate_descent":
            from foldwise.linear.solvers.lasso import LassoSolver

            return LassoSolver(self._moments, penalty)
        if name == "newton_cholesky":
            return NewtonCholeskySolver(self._null_model, penalty)
        return ProximalQuasiNewtonSolver(self._null_model, penalty, _get_hessian_class(name))

    def _create_group_solver(self, penalty: GroupLasso, name: SolverName) -> Solver:
        from foldwise.linear.solvers.groups.hessians import GroupGramHessian
        from foldwise.linear.solvers.groups.least_squares import GroupLassoSolver
        from foldwise.linear.solvers.groups.newton import GroupNewtonSolver

        if name == "gram_coordinate_descent":
            return GroupLassoSolver(self._moments, penalty)
        if name == GroupGramHessian.name:
            return ProximalQuasiNewtonSolver(self._null_model, penalty, GroupGramHessian)
        return GroupNewtonSolver(self._null_model, penalty)

    def _create_unpenalized_solver(self, signs: Array | None) -> Solver:
        if signs is None:
            return self._unpenalized_solver
        basis = self.get_basis()
        if self._is_least_squares:
            from foldwise.linear.solvers.lasso import LassoSolver

            solver: Solver = LassoSolver(self._moments, ElasticNet(signs=signs))
        else:
            solver = UnpenalizedLbfgs(self._null_model, basis.null_space[:0], signs)
        return ConstrainedSolver(solver, basis, signs)

    @cached_property
    def _unpenalized_solver(self) -> Solver:
        problem = self.problem
        count = problem.term_count * (1 if self._is_least_squares else problem.family.output_count)
        if count > MAX_GRAM_TERMS:
            raise FoldwiseError(
                f"alpha=0 allows {MAX_GRAM_TERMS:,} coefficients, and this model has {count:,}. "
                "Use alpha > 0."
            )
        if not self._has_gram_capacity:
            raise FoldwiseError(
                f"alpha=0 with {problem.term_count:,} terms and {len(problem.folds):,} folds "
                "exceeds the memory limit. Use fewer folds."
            )
        if self._is_least_squares:
            return RidgeSolver(self._moments, ElasticNet())
        return (FirthSolver if problem.firth else MaximumLikelihoodSolver)(self.operator)

    @property
    def _has_gram_capacity(self) -> bool:
        problem = self.problem
        matrix_count = (
            3 * problem.fit_count if self._is_least_squares else problem.family.output_count
        )
        return matrix_count * problem.term_count**2 <= MAX_CELLS

    @property
    def _has_few_terms(self) -> bool:
        limit = min(MAX_GRAM_TERMS, self.problem.row_count)
        if self.operator.is_sparse:
            limit = min(limit, int((_MAX_CUBE_PER_CELL * self.operator.cell_count) ** (1 / 3)))
        return self.problem.term_count <= max(_SMALL_TERM_COUNT, limit) and self._has_gram_capacity

    @property
    def _has_few_rows(self) -> bool:
        problem, row_count = self.problem, self.problem.features.row_count
        max_cells = min(_MAX_KERNEL_CELLS, 20 * self.operator.cell_count)
        return (
            not problem.partitioned
            and row_count <= min(_MAX_KERNEL_ROWS, problem.term_count)
            and row_count * problem.term_count <= max_cells
            and problem.fit_count * (1 + problem.family.output_count) * row_count**2 <= MAX_CELLS
        )

    @property
    def _is_small_problem(self) -> bool:
        problem = self.problem
        size = problem.family.output_count * (1 + problem.term_count)
        cost = problem.fit_count * size**2 * (problem.row_count + size)
        return isinstance(self.operator, DenseOperator) and cost <= _MAX_NEWTON_COST

    @property
    def _is_single_large_fit(self) -> bool:
        problem = self.problem
        return (
            problem.fit_count == problem.family.output_count == 1
            and problem.term_count >= _BLOCK_DIAGONAL_THRESHOLD
            and problem.is_on_cpu
            and not (problem.partitioned or self.operator.is_sparse)
        )

    @cached_property
    def _moments(self) -> Moments:
        return Moments(self.operator)

    @cached_property
    def _null_model(self) -> NullModel:
        return NullModel.from_operator(self.operator)

    @cached_property
    def _factory_without_folds(self) -> "SolverFactory":
        problem = replace(self.problem, folds=make_empty_folds(self.problem.features.row_count))
        return SolverFactory(problem, self._backend)

    def _check_unpenalized_terms(self, signs: Array | None) -> None:
        """Raise FitError if the terms with penalty factor 0 separate the classes."""
        problem = self.problem
        if not len(terms := np.flatnonzero(problem.penalty_factors == 0)):
            return
        features = Features.from_numbers(problem.design.expand_columns(problem.features, terms).T)
        subproblem = replace(
            problem,
            design=Design.fit(features, problem.weights, intercept=problem.fit_intercept),
            features=features,
            term_names=[problem.term_names[term] for term in terms.tolist()],
            penalty_factors=problem.penalty_factors[terms],
            options=SolverOptions(),
        )
        signs = None if signs is None else signs[np.r_[0, 1 + terms]]
        try:
            SolverFactory(subproblem, self._backend)._create_unpenalized_solver(signs).solve(0)
        except FitError as error:
            raise FitError(str(error).replace(REMEDY, "Use a penalty_factor above 0.")) from None


def _get_hessian_class(name: SolverName) -> HessianFactory:
    for cls in (SubsampledHessian, BlockDiagonalHessian, DiagonalHessian, KernelHessian):
        if cls.name == name:
            return cls
    from foldwise.linear.solvers.hessians.sparse_coordinate_descent import SparseCoordinateDescent
    from foldwise.linear.solvers.hessians.working_set import WorkingSetHessian

    return WorkingSetHessian if name == WorkingSetHessian.name else SparseCoordinateDescent


class _DispatchingSolver(Solver):
    """Uses the unpenalized solver at α = 0, and creates each solver on first use."""

    def __init__(self, factory: SolverFactory, penalty: Penalty) -> None:
        self.operator, self._factory, self._penalty = factory.operator, factory, penalty

    @cached_property
    def _penalized_solver(self) -> Solver:
        return self._factory._create_penalized_solver(self._penalty)

    @cached_property
    def _unpenalized_solver(self) -> Solver:
        return self._factory._create_unpenalized_solver(self._penalty.signs)

    def create_grid(self) -> AlphaGrid:
        return self._penalized_solver.create_grid()

    def solve(self, alpha: float, final: bool = False) -> Solution:
        solver = self._penalized_solver if alpha else self._unpenalized_solver
        solution = solver.solve(alpha, final)
        self._factory._used_solvers.add(solution.solver_name)
        return solution
