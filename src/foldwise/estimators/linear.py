"""Generalized linear models as estimators. docs/linear.md describes them."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import product
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

import numpy as np

from foldwise.compute import Backend, open_backend
from foldwise.data.column import Array, State
from foldwise.data.dataset import Dataset
from foldwise.data.features import HIGH_CARDINALITY, Features, is_sparse
from foldwise.data.folds import Folds, OutOfFoldScores
from foldwise.data.table import Table
from foldwise.errors import FitError, FoldwiseError
from foldwise.estimators.base import Floats, TableEstimator
from foldwise.estimators.classifier import TableClassifier
from foldwise.estimators.importances import CoefficientsAttribute, compute_column_importances
from foldwise.estimators.linear_settings import (
    GroupLabels,
    HyperparameterGrid,
    PenaltyFactor,
    expand_groups,
    expand_monotone,
    expand_penalty_factor,
)
from foldwise.estimators.monotone import Monotone
from foldwise.estimators.regressor import TableRegressor
from foldwise.formatting import format_list, quote_text
from foldwise.linear.inference.covariance import Inference, compute_inference, supports_inference
from foldwise.linear.options import SolverOptions
from foldwise.linear.path import RegularizationPath, report_failures, select_best_path_and_alpha
from foldwise.linear.penalties import ElasticNet, create_penalty
from foldwise.linear.problem import Problem, make_empty_folds
from foldwise.linear.solvers.base import Solution, Solver
from foldwise.preprocessing.design import Design, check_monomial_count
from foldwise.preprocessing.formula.fitting import fit_design
from foldwise.preprocessing.formula.inputs import fit_preprocessor, read_training_data
from foldwise.preprocessing.input_validation import MatrixLike, validate_inputs
from foldwise.preprocessing.offsets import OffsetInputs
from foldwise.preprocessing.preprocessor import Preprocessor, Usage
from foldwise.preprocessing.score_components import ScoreComponent

if TYPE_CHECKING:
    from foldwise.linear.inference.summary import ErrorType, Summary
    from foldwise.linear.solvers.selection import SolverFactory, SolverReport


def _create_solver_factory(problem: Problem, backend: Backend) -> "SolverFactory":
    from foldwise.linear.solvers.selection import SolverFactory  # `predict` needs no solver

    return SolverFactory(problem, backend)


class _Trial(NamedTuple):
    """One combination of degree and l1_ratio, with its solver for any α."""

    degree: int
    l1_ratio: float
    factory: "SolverFactory"
    solver: Solver


class _PathCandidate(NamedTuple):
    l1_ratio: float
    alpha: float
    key: int  # its index among the candidates of a search


@dataclass(eq=False, repr=False)
class _Parameters(TableEstimator):
    alpha: Literal["cv"] | float | Sequence[float] | Floats = "cv"
    _: KW_ONLY
    formula: str | None = None
    l1_ratio: float | Sequence[float] | Floats = 0.0
    degree: int | Sequence[int] = 1
    clip: bool = False
    fit_intercept: bool = True
    standardize: bool = True
    penalty_factor: PenaltyFactor = None
    group_lasso: GroupLabels = False
    monotone: Monotone = None
    one_standard_error: bool = False
    cv: Any = 5
    random_state: Any = 0
    n_jobs: int | None = None
    device: str = "cpu"


class _Linear(_Parameters):
    exports_to_sql = _accepts_sparse = _has_exact_optimum = True
    _solver_options = SolverOptions()
    _solver_report: "SolverReport"  # of the selected trial of the last fit

    alpha_: float
    l1_ratio_: float
    degree_: int
    path_: RegularizationPath | None
    terms_: Array
    term_scales_: Floats
    coef_ = CoefficientsAttribute()
    _inference: Inference | None

    @property
    def feature_importances_(self) -> Floats:
        """For each column of X, the Euclidean norm of its terms' standardized coefficients."""
        self.check_is_fitted()
        return compute_column_importances(self)

    def summary(
        self,
        errors: "ErrorType | None" = None,
        *,
        level: float = 0.95,
        reference: Mapping[str, Hashable] | None = None,
        reference_class: Hashable | None = None,
        frequency_weights: bool = False,
        dispersion: Literal["pearson"] | float | None = None,
    ) -> "Summary":
        """Return the estimates, standard errors, intervals and p-values of an unpenalized fit.

        Parameters
        ----------
        errors : {"classical", "robust", "clustered"}, optional
            The type of standard errors. The default is "clustered" if `fit` had `groups`, "robust"
            for classes or counts with unequal weights, and otherwise "classical".
        level : float, default=0.95
            The confidence level of the intervals.
        reference : dict of str to level, optional
            The reference level of categorical columns. The default is an ordered category's first
            declared level, and otherwise the first in sorted order.
        reference_class : class label, optional
            The denominator of a classifier's odds. The default is `classes_[0]`.
        frequency_weights : bool, default=False
            Whether a row of weight w counts as w observations, instead of one.
        dispersion : "pearson" or float, optional
            The factor on the classical covariance of a family with the log link. The default is
            Pearson's estimate for gamma, Tweedie and overdispersed Poisson counts, and otherwise 1.

        Returns
        -------
        Summary
            The table, with arrays of shape (n_terms,) or (n_equations, n_terms).

        Raises
        ------
        FoldwiseError
            If the fit had `alpha_` > 0, class weights, or an active `monotone` constraint.

        Examples
        --------
        >>> import foldwise as fw
        >>> X, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], [9, 3, 5, 10]
        >>> model = fw.LinearClassifier(alpha=0).fit(X, y, sample_weight=counts)
        >>> model.summary(frequency_weights=True).odds_ratios.round(3).tolist()
        [0.333, 6.0]
        """
        from foldwise.estimators.linear_summary import build_summary

        self.check_is_fitted()
        if self.alpha_:
            raise FoldwiseError(
                f"The penalty (alpha={self.alpha_:.3g}) biases the estimates, so they have no "
                "standard errors. Fit with alpha=0."
            )
        if not supports_inference(self.family_):
            raise FoldwiseError(
                f"summary() does not support the {type(self.family_).__name__} family. Use coef_."
            )
        if self._inference is None and (terms := self._list_terms_at_bound()):
            raise FoldwiseError(
                f"monotone holds the coefficient of {format_list(list(map(quote_text, terms)))} at "
                "0. On such a boundary the estimates are not normal, so they have no valid "
                "standard errors. Fit with monotone=None."
            )
        if self._inference is None:
            raise FoldwiseError(
                "This fit has no standard errors. Class weights do not count rows, so use "
                "class_weight=None. If it is a streamed fit from a format-1 file, fit it again."
            )
        return build_summary(
            self, errors, level, reference, reference_class, frequency_weights, dispersion
        )

    @property
    def _allows_inference(self) -> bool:
        is_free = self.alpha_ == 0 and not self._list_terms_at_bound()
        return is_free and supports_inference(self.family_)

    @property
    def _estimates_theta(self) -> bool:
        return "theta" in self.family_.shape and getattr(self, "theta", None) is None

    def _fit_with_offset(self, data: Dataset) -> OutOfFoldScores | None:
        held_out = super()._fit_with_offset(data)
        if self._estimates_theta and self._allows_inference:  # once, after the iterations over θ
            data = self._bind_offset(replace(data, family=self.family_))
            folds = make_empty_folds(data.features.row_count)
            with open_backend(self.n_jobs, self._select_device(data.features)) as backend:
                factory = self._create_factory(data, self.degree_, folds, backend)
                self._inference = self._compute_inference(factory, backend)
        if self._inference and self._inference.vanishing_scores:
            from foldwise.estimators.linear_coefficients import warn_of_infinite_estimates

            warn_of_infinite_estimates(self)
        return held_out

    def _read_training_data(
        self, X: Any, y: Any, offset_columns: list[str]
    ) -> tuple[Table | Array, tuple[str, ...] | None, Any]:
        if self.formula is None:
            return super()._read_training_data(X, y, offset_columns)
        return read_training_data(self.formula, X, y, offset_columns)

    def _fit_preprocessor(
        self, inputs: Table | Array, names: tuple[str, ...] | None
    ) -> tuple[Preprocessor, Features]:
        if self.formula is None:
            return super()._fit_preprocessor(inputs, names)
        preprocessor = fit_preprocessor(self.formula, inputs, names)
        return preprocessor, preprocessor.without_drift_checks.transform(inputs)

    @property
    def _usage(self) -> Usage:
        return "unpenalized" if isinstance(self.alpha, Real) and self.alpha == 0 else "linear"

    def _select_device(self, features: Features) -> str:
        """Only the CPU has sparse products, which n-grams and many levels need."""
        level_count = max(map(len, features.frequencies), default=0)
        needs_cpu = features.texts or (level_count > HIGH_CARDINALITY and self.formula is None)
        return "cpu" if needs_cpu and self.device.startswith("cuda") else self.device

    def _fit(self, data: Dataset) -> OutOfFoldScores | None:
        grid, weighted = (
            HyperparameterGrid.from_parameters(vars(self)),
            self._apply_class_weights(data),
        )
        check_monomial_count(data.features, grid.degrees[-1])
        has_folds = data.requires_held_out or not grid.is_fixed
        with open_backend(self.n_jobs, self._select_device(data.features)) as backend:
            if has_folds:
                trial, self.path_, alpha = self._cross_validate(weighted, grid, backend)
            else:
                assert grid.alphas
                (alpha,), (l1_ratio,), (degree,) = grid.alphas, grid.l1_ratios, grid.degrees
                folds = make_empty_folds(data.features.row_count)
                factory = self._create_factory(weighted, degree, folds, backend)
                trial = _Trial(degree, l1_ratio, factory, self._create_solver(factory, l1_ratio))
                self.path_ = None
            solution = trial.solver.solve(alpha, final=True)
            self._solver_report = trial.factory.create_report(trial.solver)
            self.alpha_, self.l1_ratio_, self.degree_ = alpha, trial.l1_ratio, trial.degree
            design = trial.factory.problem.design
            self._set_coefficients(design, solution.coefficients[-1].copy(), solution.term_stds)
            self._inference = None
            if weighted is data and self._allows_inference and not self._estimates_theta:
                self._inference = self._compute_inference(trial.factory, backend)
            # A regressor fits its prediction intervals to the out-of-fold scores.
            needs_scores = has_folds and (
                data.requires_held_out or isinstance(self, TableRegressor)
            )
            held_out = _compute_held_out(trial.solver, [solution])[0] if needs_scores else None
        data.progress(1.0)
        return held_out

    def _compute_inference(self, factory: "SolverFactory", backend: Backend) -> Inference:
        inference = compute_inference(factory.get_basis(), self._coefficients)
        problem = factory.problem
        if not (problem.firth and inference.frequency):
            return inference
        # Firth's penalty does not scale with the weights, so the estimates depend on their sum.
        scale = (
            problem.weight_scale
            * inference.observation_count
            / inference.frequency.observation_count
        )
        problem = replace(problem, weight_scale=scale, folds=make_empty_folds(problem.row_count))
        factory = _create_solver_factory(problem, backend)
        coefficients = factory.create_solver(ElasticNet()).solve(0, final=True).coefficients[-1]
        normalized = compute_inference(factory.get_basis(), coefficients)
        return replace(normalized, coefficients=coefficients, frequency=inference.frequency)

    def _cross_validate(
        self, data: Dataset, grid: HyperparameterGrid, backend: Backend
    ) -> tuple[_Trial, RegularizationPath, float]:
        """Compute a path for each degree and l1_ratio. Return the selected trial, path and α."""
        trials, paths, failures = list[_Trial](), list[RegularizationPath](), dict[str, FitError]()
        factories = {
            d: self._create_factory(data, d, data.get_folds(), backend) for d in grid.degrees
        }
        combinations = list(product(grid.degrees, grid.l1_ratios))
        for index, (degree, l1_ratio) in enumerate(combinations):

            def report_progress(fraction: float, finished_count: int = index) -> None:
                data.progress((finished_count + fraction) / len(combinations))

            try:
                solver = self._create_solver(factories[degree], l1_ratio)
                paths.append(RegularizationPath.from_solver(solver, grid.alphas, report_progress))
                trials.append(_Trial(degree, l1_ratio, factories[degree], solver))
            except FitError as error:
                suffix = f", l1_ratio={l1_ratio:g}" if len(grid.l1_ratios) > 1 else ""
                failures[f"degree={degree}{suffix}"] = error
        report_failures(failures, bool(paths))
        degrees = [trial.degree for trial in trials]
        index, alpha_index = select_best_path_and_alpha(paths, degrees, self.one_standard_error)
        return trials[index], paths[index], float(paths[index].alphas[alpha_index])

    def _score_candidates(
        self, data: Dataset, candidates: Sequence[dict[str, Any]]
    ) -> list[OutOfFoldScores | FitError]:
        """Candidates that differ only in α and l1_ratio share their passes and warm starts."""
        results: dict[int, OutOfFoldScores | FitError] = {}
        groups: list[tuple[dict[str, Any], list[_PathCandidate]]] = []
        for index, candidate in enumerate(candidates):
            grid = HyperparameterGrid.from_parameters(vars(copy(self).set_params(**candidate)))
            if not (grid.is_fixed and grid.alphas):
                data_without_progress = replace(data, progress=lambda fraction: None)
                (results[index],) = super()._score_candidates(data_without_progress, [candidate])
                continue
            shared_parameters = {
                k: v for k, v in candidate.items() if k not in ("alpha", "l1_ratio")
            }
            group = next(
                (
                    group
                    for other, group in groups
                    if _are_same_parameters(other, shared_parameters)
                ),
                None,
            )
            if group is None:
                groups.append((shared_parameters, group := []))
            group.append(_PathCandidate(grid.l1_ratios[0], grid.alphas[0], index))
        for shared_parameters, group in groups:
            results |= (
                copy(self).set_params(**shared_parameters)._score_path_candidates(data, group)
            )
            data.progress(len(results) / len(candidates))
        return [results[index] for index in range(len(candidates))]

    def _score_path_candidates(
        self, data: Dataset, candidates: list[_PathCandidate]
    ) -> dict[int, OutOfFoldScores | FitError]:
        """Return each candidate's out-of-fold scores or its error, by key."""
        results: dict[int, OutOfFoldScores | FitError] = {}
        check_monomial_count(
            data.features, degree := cast(int, self.degree)
        )  # as the grid is fixed
        with open_backend(self.n_jobs, self._select_device(data.features)) as backend:
            factory = self._create_factory(
                self._apply_class_weights(data), degree, data.get_folds(), backend
            )
            for l1_ratio in {candidate.l1_ratio for candidate in candidates}:
                path = sorted((c for c in candidates if c.l1_ratio == l1_ratio), reverse=True)
                solver, solutions = self._create_solver(factory, l1_ratio), dict[int, Solution]()
                solver.precompute([candidate.alpha for candidate in path])
                for candidate in path:
                    try:
                        solutions[candidate.key] = solver.solve(candidate.alpha)
                    except FitError as error:
                        results[candidate.key] = error
                if solutions:
                    held_out = _compute_held_out(solver, [*solutions.values()])
                    results.update(zip(solutions, held_out, strict=True))
        return results

    def _create_solver(self, factory: "SolverFactory", l1_ratio: float) -> Solver:
        design = factory.problem.design
        groups = expand_groups(self.group_lasso, self.encoding_, design)
        signs = expand_monotone(self.monotone, self.encoding_, design, self.family_.class_count)
        parameters = {**vars(self), "l1_ratio": l1_ratio, "groups": groups, "signs": signs}
        return factory.create_solver(create_penalty(parameters))

    def _list_terms_at_bound(self) -> list[str]:
        """Return the terms whose coefficient `monotone` holds at 0."""
        class_count = self.family_.class_count
        signs = expand_monotone(self.monotone, self.encoding_, self._design, class_count)
        if signs is None:
            return []
        is_zero = (self._coefficients[:, 1:] == 0).any(axis=0) & (self._term_stds > 0)
        return list(self.terms_[np.flatnonzero(is_zero & (signs[1:] != 0))])

    def _create_factory(
        self, data: Dataset, degree: int, folds: Folds, backend: Backend
    ) -> "SolverFactory":
        device = self._select_device(data.features)
        data = data.map_features(partial(_select_features, self._usage))
        features, fit_intercept = _ensure_one_term(data.features), bool(self.fit_intercept)
        degree = degree if features is data.features else 1
        features = features.to_dense() if degree > 1 else features
        if device != "cpu" and is_sparse(features.numbers):
            raise FoldwiseError(
                'Sparse matrices are fitted on the CPU. Use device="cpu", or pass X.toarray().'
            )
        if self.formula is None:
            design = Design.fit(
                features, data.weights, degree, clip=self.clip, intercept=fit_intercept
            )
        else:
            design = fit_design(self.formula, self.encoding_, features, data.weights, fit_intercept)
            fit_intercept = not design.formula_term or design.formula_term.has_intercept
        # Large weights would overflow the sums.
        max_weight = 1.0 if data.weights is None else float(data.weights.max())
        max_weight = data.partitioned.max_weight if data.partitioned else max_weight
        problem = Problem(
            design=design,
            term_names=design.get_names(self.encoding_)[: design.named_column_count],
            features=features,
            target=data.target,
            weights=np.ones(features.row_count)
            if data.weights is None
            else data.weights / max_weight,
            weight_scale=max_weight,
            family=data.family,
            folds=folds,
            fit_intercept=fit_intercept,
            standardize=self.standardize,
            penalty_factors=expand_penalty_factor(self.penalty_factor, self.encoding_, design),
            firth=getattr(self, "firth", False),
            is_on_cpu=device == "cpu",
            options=self._solver_options,
            partitioned=data.partitioned,
            groups=data.groups,
        )
        return _create_solver_factory(problem, backend)

    def _set_coefficients(self, design: Design, coefficients: Floats, term_stds: Floats) -> None:
        """Predictions use the design's centered terms, which keep digits that `coef_` loses."""
        self._design, self._coefficients = design, coefficients
        self.terms_ = np.array(
            design.get_names(self.encoding_)[: design.named_column_count], object
        )
        self._term_stds, self.term_scales_ = term_stds, term_stds[: len(self.terms_)]
        unscaled = design.to_input_units(coefficients)[:, : 1 + len(self.terms_)]
        self.intercept_, self.coef_ = unscaled[:, 0], unscaled[:, 1:]

    def predict_raw_scores(self, X: MatrixLike) -> Floats:
        """Return the linear predictor.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_outputs, n_samples)
            Scores on the scale of the link: predictions, log odds or softmax scores.
        """
        self.check_is_fitted()
        if (
            self._design.formula_term
            or self.encoding_.offset_sources
            or isinstance(X, OffsetInputs)
        ):
            return super().predict_raw_scores(X)
        inputs = validate_inputs(X, self.encoding_)
        is_float_array = isinstance(inputs, np.ndarray) and inputs.dtype.kind == "f"
        if not (is_float_array and self.encoding_.is_identity and self.degree_ == 1):
            return super().predict_raw_scores(inputs)
        # A missing or infinite value makes its row's score non-finite, so X is checked only then.
        with np.errstate(invalid="ignore", over="ignore"):
            scores = self._compute_scores(features := self.encode_features(inputs, is_finite=True))
        if not np.isfinite(scores).all():
            return super().predict_raw_scores(inputs)
        self.encoding_.screen_ranges(features.numbers, scores)
        return scores

    def encode_features(self, X: MatrixLike, *, is_finite: bool = False) -> Features:
        features = super().encode_features(X, is_finite=is_finite)
        if formula_term := self._design.formula_term:
            formula_term.check_domain(features)
        return features

    def _compute_scores(self, features: Features) -> Floats:
        return _score_features(self._design, self._coefficients, features)

    def compute_block_scores(self, numbers: Array, codes: Array) -> Floats:
        terms = self._design.expand(numbers, codes)
        return self._coefficients[:, 1:] @ terms + self._coefficients[:, :1]

    @property
    def requires_background(self) -> bool:
        return self.degree_ > 1 or self._design.formula_term is not None

    def split_scores(self) -> list[ScoreComponent]:
        return [
            component
            for term, span in self._design.blocks
            for component in term.split_scores(self._coefficients[:, 1:][:, span], self.encoding_)
        ]

    def _get_state(self) -> State:
        return {
            "design": self._design,
            "coefficients": self._coefficients,
            "term_scales": self._term_stds,
            "alpha": self.alpha_,
            "l1_ratio": self.l1_ratio_,
            "degree": self.degree_,
            "path": self.path_,
            "inference": self._inference,
        }

    def _set_state(self, state: State) -> None:
        self.alpha_, self.l1_ratio_ = state["alpha"], state["l1_ratio"]
        self.degree_, self.path_, self._inference = (
            state["degree"],
            state["path"],
            state["inference"],
        )
        self._set_coefficients(state["design"], state["coefficients"], state["term_scales"])


@dataclass(eq=False, repr=False)
class LinearRegressor(_Linear, TableRegressor):
    """Linear regression with a cross-validated elastic net penalty.

    With wⱼ = sdⱼ·coefⱼ, it minimizes

        weighted mean loss + α·Σ factorⱼ·(l1_ratio·|wⱼ| + (1 − l1_ratio)/2·wⱼ²),

    where the Gaussian family's loss is ½·(y − prediction)².

    Parameters
    ----------
    alpha : "cv", float or sequence of float, default="cv"
        The strength of the penalty; 0 is maximum likelihood. A sequence is cross-validated, and
        "cv" uses a grid that extends until it contains the best value.
    formula : str, optional
        The terms, as in "y ~ a*b + log(c) + bs(d, df=4)". With a left side, `fit` needs no y. By
        default each column of X is a term.
    l1_ratio : float or sequence of float, default=0.0
        0 is ridge and 1 is the lasso. A sequence is cross-validated.
    degree : int or sequence of int, default=1
        The degree of the polynomial in the numeric columns. A sequence is cross-validated.
    clip : bool, default=False
        Whether to softly clip the factors of polynomial terms, which limits the effect of outliers.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalized.
    standardize : bool, default=True
        If False, the penalty applies to the coefficients themselves: sdⱼ = 1. It always does
        for a text's n-grams, and for a category of over 256 levels.
    penalty_factor : sequence of float or dict of str to float, optional
        A factor for each column of X, by position or by name. 0 leaves a column unpenalized.
    group_lasso : bool or sequence of labels, default=False
        Whether to replace Σ factorⱼ·wⱼ²/2 by the sum over groups of √size·‖factor·w‖₂, so that
        each group is selected whole. With True, a group is the terms of one column, such as a
        category's levels, or one term of a formula. A sequence gives the group of each column of X.
    monotone : dict or sequence, optional
        "increasing" (1) or "decreasing" (−1) for numeric columns, by name or index, as in
        `{"age": "increasing"}`. It constrains the sign of their coefficients at any `alpha`.
    one_standard_error : bool, default=False
        Whether to select the lowest degree, and then the largest α, whose cross-validated loss is
        within one standard error of the least.
    cv : int, "loo", splitter or sequence of (train, validation) indices, default=5
        The folds.
    random_state : int or None, default=0
        The seed of the folds.
    n_jobs : int, optional
        The number of threads; by default, one per core. It does not affect the result.
    device : {"cpu", "cuda"}, default="cpu"
        Where the passes over the rows run. A sparse X requires "cpu".
    family : {"gaussian", "poisson", "negative_binomial", "gamma", "tweedie"}, default="gaussian"
        The distribution of the target. "gaussian" is least squares; the others have the log link.
    power : float or "cv", default=1.5
        The Tweedie variance power, between 1 and 2. "cv" selects it by out-of-fold likelihood.
    theta : float, optional
        The negative binomial's θ, in variance = μ + μ²/θ. By default it is estimated.
    exposure_weights : bool, default=False
        Whether a gamma or Tweedie target is a sum over its exposure, as a policy's claims are.
    non_negative : bool, default=False
        Whether to raise negative predictions and bounds to 0. The log link gives none.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,) or (n_targets, n_terms)
        The coefficients, in the units of X. It is a matrix if `y` was one.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0 with `fit_intercept=False`.
    terms_ : ndarray of str of shape (n_terms,)
        The name of each term. Every level has one, except the reference levels of a `formula`.
    term_scales_ : ndarray of shape (n_terms,)
        The weighted population standard deviation of each term.
    alpha_ : float
        The selected `alpha`.
    l1_ratio_ : float
        The selected `l1_ratio`.
    degree_ : int
        The selected `degree`.
    path_ : RegularizationPath or None
        The losses and coefficients at each α, for `degree_` and `l1_ratio_`. None if nothing was
        cross-validated.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str of shape (n_features_in_,)
        Their names. It is defined only if X had column names.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = fw.LinearRegressor(alpha=0.01, l1_ratio=1).fit(X, 2 * X[:, 0] + 1)
    >>> model.coef_.round(1).tolist(), round(float(model.intercept_), 1)
    ([2.0, 0.0, 0.0], 1.0)
    """

    def _set_coefficients(self, design: Design, coefficients: Floats, term_stds: Floats) -> None:
        super()._set_coefficients(design, coefficients, term_stds)
        if not self._y_is_matrix:
            self.intercept_, self.coef_ = self.intercept_[0], self.coef_[0]


@dataclass(eq=False, repr=False)
class LinearClassifier(_Linear, TableClassifier):
    """Logistic or softmax regression with a cross-validated elastic net penalty.

    With wⱼ = sdⱼ·coefⱼ, it minimizes

        weighted mean log loss + α·Σ factorⱼ·(l1_ratio·|wⱼ| + (1 − l1_ratio)/2·wⱼ²).

    Parameters
    ----------
    alpha : "cv", float or sequence of float, default="cv"
        The strength of the penalty; 0 is maximum likelihood. A sequence is cross-validated, and
        "cv" uses a grid that extends until it contains the best value.
    formula : str, optional
        The terms, as in "y ~ a*b + log(c) + bs(d, df=4)". With a left side, `fit` needs no y. By
        default each column of X is a term.
    l1_ratio : float or sequence of float, default=0.0
        0 is ridge and 1 is the lasso. A sequence is cross-validated.
    degree : int or sequence of int, default=1
        The degree of the polynomial in the numeric columns. A sequence is cross-validated.
    clip : bool, default=False
        Whether to softly clip the factors of polynomial terms, which limits the effect of outliers.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalized.
    standardize : bool, default=True
        If False, the penalty applies to the coefficients themselves: sdⱼ = 1. It always does
        for a text's n-grams, and for a category of over 256 levels.
    penalty_factor : sequence of float or dict of str to float, optional
        A factor for each column of X, by position or by name. 0 leaves a column unpenalized.
    group_lasso : bool or sequence of labels, default=False
        Whether to replace Σ factorⱼ·wⱼ²/2 by the sum over groups of √size·‖factor·w‖₂, so that
        each group is selected whole. With True, a group is the terms of one column, such as a
        category's levels, or one term of a formula. A sequence gives the group of each column of X.
    monotone : dict or sequence, optional
        "increasing" (1) or "decreasing" (−1) for numeric columns, by name or index, as in
        `{"age": "increasing"}`. It constrains the sign of their coefficients at any `alpha`.
    one_standard_error : bool, default=False
        Whether to select the lowest degree, and then the largest α, whose cross-validated loss is
        within one standard error of the least.
    cv : int, "loo", splitter or sequence of (train, validation) indices, default=5
        The folds.
    random_state : int or None, default=0
        The seed of the folds.
    n_jobs : int, optional
        The number of threads; by default, one per core. It does not affect the result.
    device : {"cpu", "cuda"}, default="cpu"
        Where the passes over the rows run. A sparse X requires "cpu".
    firth : bool, default=False
        Whether to use Firth's correction instead of a penalty. Its estimates are finite even if the
        classes are separated.
    class_weight : "balanced" or dict of class label to float, optional
        Factors on the row weights, in the fit and in the selection of α.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    coef_ : ndarray of shape (1, n_terms) or (n_classes, n_terms)
        The coefficients, in the units of X. With two classes they give the log odds of
        `classes_[1]`. With more and `l1_ratio=0`, they sum to 0 over the classes.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts, or 0 with `fit_intercept=False`.
    threshold_ : float
        With two classes, the probability above which `predict` gives `classes_[1]`.
    terms_ : ndarray of str of shape (n_terms,)
        The name of each term. Every level has one, except the reference levels of a `formula`.
    term_scales_ : ndarray of shape (n_terms,)
        The weighted population standard deviation of each term.
    alpha_ : float
        The selected `alpha`.
    l1_ratio_ : float
        The selected `l1_ratio`.
    degree_ : int
        The selected `degree`.
    path_ : RegularizationPath or None
        The losses and coefficients at each α, for `degree_` and `l1_ratio_`. None if nothing was
        cross-validated.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str of shape (n_features_in_,)
        Their names. It is defined only if X had column names.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> model = fw.LinearClassifier().fit(X, np.where(X[:, 0] > 0, "yes", "no"))
    >>> model.predict([[1.0, 0.0], [-1.0, 0.0]]).tolist(), model.coef_.shape
    (['yes', 'no'], (1, 2))
    """

    _: KW_ONLY
    firth: bool = False
    class_weight: Literal["balanced"] | Mapping[Hashable, float] | None = None


def _compute_held_out(solver: Solver, solutions: Sequence[Solution]) -> list[OutOfFoldScores]:
    problem = solver.operator.problem
    if problem.folds.is_leave_one_out:
        return solver.compute_held_out(solutions)
    scorers = [
        [partial(_score_features, problem.design, c) for c in solution.coefficients[:-1]]
        for solution in solutions
    ]
    if problem.partitioned:
        return [OutOfFoldScores.from_scorers(problem.folds, problem.features, s) for s in scorers]
    pairs = zip(solver.compute_held_out(solutions), scorers, strict=True)
    return [replace(held_out, scorers=fold_scorers) for held_out, fold_scorers in pairs]


def _are_same_parameters(a: dict[str, Any], b: dict[str, Any]) -> bool:
    """A grid repeats the same objects, so arrays are compared by identity."""
    return a.keys() == b.keys() and all(
        a[key] is b[key] or (np.isscalar(a[key]) and np.isscalar(b[key]) and a[key] == b[key])
        for key in a
    )


def _select_features(usage: Usage, features: Features) -> Features:
    """A study encodes its rows once for all learners."""
    features = features.drop_auxiliary()
    return replace(features, texts=()) if usage == "unpenalized" and features.texts else features


def _score_features(design: Design, coefficients: Floats, features: Features) -> Floats:
    return design.compute_scores(_ensure_one_term(features), coefficients)


def _ensure_one_term(features: Features) -> Features:
    """Give features with no column one column of zeros, as a matrix product needs at least one."""
    if features.numbers.shape[1] or features.frequencies or features.texts:
        return features
    return Features.from_numbers(np.zeros((features.row_count, 1)))
