"""Cross-validation along a decreasing grid of α."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from foldwise.data.column import Array
from foldwise.errors import FitError, FoldwiseError
from foldwise.formatting import warn
from foldwise.linear.solvers.base import AlphaGrid, Solver

_MAX_UPWARD_RATIO = 1e6  # of the largest α to `AlphaGrid.start`
_MIN_RELATIVE_GAIN = 1e-5  # that extends the grid


@dataclass(frozen=True)
class RegularizationPath:
    """The cross-validated loss and the coefficients at each α: a linear model's `path_`.

    The loss is the weighted mean of half the squared error, or of the log loss. An α whose fit
    failed has NaN in every array.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        The penalty strengths, in decreasing order.
    fold_risks : ndarray of shape (n_alphas, n_folds)
        The loss on each fold's validation rows. Folds with no validation weight are omitted.
    intercepts : ndarray of shape (n_alphas, n_outputs) or None
        The intercepts of the fit on all rows. None in a model that was loaded from a file.
    coefs : ndarray of shape (n_alphas, n_outputs, n_terms) or None
        The coefficients of that fit, in the units of X. None in a loaded model.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> path = fw.LinearRegressor(alpha=[0.01, 1]).fit(X, X[:, 0]).path_
    >>> path.alphas.tolist(), path.fold_risks.shape, path.coefs.shape, path.best
    ([1.0, 0.01], (2, 5), (2, 1, 3), 1)
    """

    alphas: NDArray[np.float64]
    fold_risks: NDArray[np.float64] = field(repr=False)
    intercepts: NDArray[np.float64] | None = field(default=None, repr=False)
    coefs: NDArray[np.float64] | None = field(default=None, repr=False)

    @property
    def risks(self) -> NDArray[np.float64]:
        """The mean of `fold_risks` over the folds, of shape (n_alphas,)."""
        return self.fold_risks.mean(axis=1)

    @property
    def std_errors(self) -> NDArray[np.float64]:
        """The standard errors of `risks`, sd / √n_folds, of shape (n_alphas,)."""
        fold_count = self.fold_risks.shape[1]
        return self.fold_risks.std(axis=1) / math.sqrt(max(fold_count - 1, 1))

    @property
    def best(self) -> int:
        """The index of the least risk. A tie goes to the larger α."""
        return int(np.nanargmin(self.risks))

    @classmethod
    def from_solver(
        cls,
        solver: Solver,
        alphas: Sequence[float] | None,
        report_progress: Callable[[float], None],
    ) -> Self:
        """Solve at all `alphas` or, if None, on a grid that extends until it contains the best."""
        results: dict[float, tuple[Array, Array]] = {}
        failures: dict[float, FitError] = {}

        def compute_risk(alpha: float) -> float:
            try:
                solution = solver.solve(alpha)
                if not len(losses := solution.fold_losses):
                    raise FoldwiseError("Every validation row has weight zero. Remove those rows.")
                if not math.isfinite(risk := losses.sum() / len(losses)):
                    raise FitError("A validation loss is not finite. Check for extreme values.")
                results[alpha] = losses, solution.coefficients[-1].copy()
            except FitError as error:
                risk, failures[alpha] = math.nan, error
            report_progress(min((len(results) + len(failures)) / (len(initial_alphas) + 1), 0.95))
            return risk

        if alphas is None:
            grid = solver.create_grid()
            initial_alphas = grid.list_alphas(grid.start, grid.default_stop)
            solver.precompute(initial_alphas)
            _search_grid(grid, compute_risk)
        else:
            initial_alphas = sorted(set(alphas), reverse=True)
            solver.precompute(initial_alphas)
            for alpha in initial_alphas:
                compute_risk(alpha)
        report_failures({f"alpha={a:.3g}": error for a, error in failures.items()}, bool(results))
        evaluated_alphas = sorted([*results, *failures], reverse=True)
        missing = [np.nan * array for array in next(iter(results.values()))]
        entries = (results.get(alpha, missing) for alpha in evaluated_alphas)
        fold_risks, coefficients = map(np.array, zip(*entries, strict=True))
        problem = solver.operator.problem
        unscaled = problem.design.to_input_units(np.concatenate(coefficients))
        unscaled = unscaled.reshape(coefficients.shape)[..., : 1 + len(problem.term_names)]
        return cls(np.array(evaluated_alphas), fold_risks, unscaled[..., 0], unscaled[..., 1:])


def select_best_path_and_alpha(
    paths: Sequence[RegularizationPath], degrees: Sequence[int], one_standard_error: bool
) -> tuple[int, int]:
    """Return the index of the path, and of the α within it, that has the least risk.

    The one-standard-error rule takes the lowest degree within one standard error of that risk and,
    on that degree's best path, the largest α within it.
    """
    min_risks = np.array([path.risks[path.best] for path in paths])
    best_path = paths[index := int(min_risks.argmin())]
    if not one_standard_error:
        return index, best_path.best
    limit = min_risks[index] + best_path.std_errors[best_path.best]
    eligible = np.flatnonzero(min_risks <= limit).tolist()
    index = min(eligible, key=lambda i: (degrees[i], min_risks[i]))
    return index, int(np.argmax(paths[index].risks <= limit))


def report_failures(failures: dict[str, FitError], any_succeeded: bool) -> None:
    """Warn about each failed candidate or, if none succeeded, raise the first failure."""
    for candidate, failure in failures.items():
        if not any_succeeded:
            raise failure
        warn(f"{candidate} failed. {failure}")


def _search_grid(grid: AlphaGrid, compute_risk: Callable[[float], float]) -> None:
    """Decrease α until the risk stops improving; then increase it, if the first was the best."""
    risks: list[float] = []
    min_risk, stalled_step_count = math.inf, 0
    for alpha in grid.list_alphas(grid.start, grid.min_alpha):
        risks.append(risk := compute_risk(alpha))
        has_improved = risk < min_risk * (1 - _MIN_RELATIVE_GAIN)
        stalled_step_count = 0 if has_improved else stalled_step_count + 1
        min_risk, decades = min(min_risk, risk), stalled_step_count / grid.steps_per_decade
        is_finished = alpha <= grid.default_stop * 1.001 and decades >= 1
        has_increased = risk / grid.early_stop_ratio > min_risk and decades >= 0.5
        if is_finished or has_increased or math.isnan(risk):
            break
    if risks[0] == min_risk:
        for alpha in grid.list_alphas(grid.start, _MAX_UPWARD_RATIO * grid.start)[1:]:
            if not (risk := compute_risk(alpha)) < min_risk * (1 - _MIN_RELATIVE_GAIN):
                break
            min_risk = risk
