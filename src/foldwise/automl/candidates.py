"""The models that a study compares. A new one subclasses `Candidate`, and joins CANDIDATES."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from foldwise.automl.config import SelectionConfig, parse_models
from foldwise.automl.cross_validation import CrossValidationData
from foldwise.data.dataset import Dataset
from foldwise.errors import FoldwiseError
from foldwise.estimators.additive import AdditiveClassifier, AdditiveRegressor
from foldwise.estimators.additive_settings import explain_oversize
from foldwise.estimators.baseline import BaselineClassifier, BaselineRegressor
from foldwise.estimators.ensemble import EnsembleClassifier, EnsembleRegressor
from foldwise.estimators.linear import LinearClassifier, LinearRegressor
from foldwise.estimators.mlp import MLPClassifier, MLPRegressor
from foldwise.estimators.mlp_portfolio import list_network_variants
from foldwise.estimators.randomized_trees import RandomizedTreesClassifier, RandomizedTreesRegressor
from foldwise.estimators.tree_portfolio import count_randomized_trees, list_tree_variants
from foldwise.estimators.trees import BoostedTreesClassifier, BoostedTreesRegressor
from foldwise.formatting import format_count, quote_text
from foldwise.inspection.curves import RiskCurve
from foldwise.metrics.definitions import Metric
from foldwise.metrics.interval import Floats
from foldwise.preprocessing.design import list_polynomial_degrees
from foldwise.report.wording import format_number

EXPENSIVE_COST = 10  # from this cost on, work that repeats a candidate's fit is reduced
_MAX_CURVE_ALPHAS = 12
_MAX_ROWS_PER_TERM = 100  # with more, dropping terms can gain at most half a per cent
_L1_RATIO = 0.9  # of the elastic net, for a target of variance 1


class Candidate(ABC):
    """One kind of model. It holds no state: `model` below is its estimator, once fitted."""

    name: ClassVar[str]
    # The standard errors by which it must lead the baseline. The more of its settings are chosen
    # on the same folds, the larger its lead on pure noise.
    selection_margin: ClassVar[float] = 1.0
    cost: ClassVar[float] = 1.0  # its rough fit time, relative to the linear model's
    priority: ClassVar[int] = 9  # under a time limit, the lowest is fitted first
    takes_alpha: ClassVar[bool] = False
    has_effects: ClassVar[bool] = False  # whether the report's effects are its coefficients
    takes_monotone: ClassVar[bool] = False

    def explain_inapplicable(
        self, data: CrossValidationData, config: SelectionConfig
    ) -> str | None:
        """Return why it does not apply to `data`, or None if it does."""
        return "it cannot hold --monotone." if config.monotone and not self.takes_monotone else None

    @abstractmethod
    def create_estimator(self, data: CrossValidationData, config: SelectionConfig) -> Any:
        """Return an unfitted foldwise estimator."""

    def list_variants(
        self, data: CrossValidationData, config: SelectionConfig
    ) -> dict[str, dict[str, Any]]:
        """Return the estimator's parameters by variant, most valuable first.

        One word of a variant's name, between any underscores, is the candidate's name.
        """
        return {self.name: {}}

    def list_extra_members(
        self, data: CrossValidationData, config: SelectionConfig
    ) -> dict[str, Any]:
        """Return estimators by variant name that only the ensemble may use."""
        return {}

    @abstractmethod
    def describe(self, model: Any) -> str:
        """Return in a few words what its cross-validation selected."""

    def clone_for_refit(self, model: Any) -> Any:
        """Return an unfitted copy with the selected settings, which needs no cross-validation."""
        return replace(model)

    def adapt_to_rows(self, model: Any, data: CrossValidationData) -> Any:
        """Return the unfitted `model`, or a copy that accepts the rows that a refit adds."""
        return model

    def get_risk_curve(self, model: Any, metric: Metric) -> RiskCurve | None:
        """Return the risk along a setting, if the fit has recorded that."""
        return None

    def get_training_risk(self, model: Any, metric: Metric) -> float | None:
        """Return the risk on training rows, if scoring `model` on them would not give it."""
        return None

    def plan_risk_curve(self, model: Any) -> tuple[Any, str, list[Any]] | None:
        """Return an estimator, a parameter and its values, for a curve that needs more fits."""
        return None


class BaselineCandidate(Candidate):
    name, selection_margin, cost, takes_monotone = "baseline", 0.0, 0.0, True
    priority = 0

    def create_estimator(self, data: CrossValidationData, config: SelectionConfig) -> Any:
        estimator = BaselineClassifier if data.is_classification else BaselineRegressor
        return estimator(cv=config.cv, random_state=config.seed, **data.family_options)

    def describe(self, model: Any) -> str:
        if hasattr(model, "classes_"):
            return "the frequency of each class"
        return "one rate for all rows" if model.encoding_.offset_sources else "the mean"


class LinearCandidate(Candidate):
    name, takes_alpha, has_effects, takes_monotone = "linear", True, True, True
    priority = 1

    def create_estimator(self, data: CrossValidationData, config: SelectionConfig) -> Any:
        estimator = LinearClassifier if data.is_classification else LinearRegressor
        return estimator(
            "cv" if config.alpha is None else config.alpha,
            formula=data.formula,
            monotone=config.monotone,
            device=config.device,
            **config.estimator_options,
            **data.family_options,
        )

    def list_variants(
        self, data: CrossValidationData, config: SelectionConfig
    ) -> dict[str, dict[str, Any]]:
        features = data.dataset.features
        term_count = features.numbers.shape[1] + sum(map(len, features.frequencies))
        is_narrow = data.dataset.row_count > _MAX_ROWS_PER_TERM * term_count
        # On n-grams the elastic net is slower than ridge, and less accurate.
        if is_narrow or features.texts or config.alpha is not None or data.formula is not None:
            return {"linear_ridge": {}}
        # The L1 term grows with the target's scale, and the L2 term with its square.
        scale = _compute_target_std(data.dataset) if data.dataset.family.is_least_squares else 1.0
        l1_ratio = float(_L1_RATIO * scale / (_L1_RATIO * scale + 1 - _L1_RATIO))
        return {"linear_ridge": {}, "linear_elastic_net": {"l1_ratio": l1_ratio}}

    def describe(self, model: Any) -> str:
        return f"{'elastic net, ' * bool(model.l1_ratio_)}penalty {format_number(model.alpha_, 2)}"

    def clone_for_refit(self, model: Any) -> Any:
        return replace(model, alpha=model.alpha_, degree=model.degree_)

    def get_risk_curve(self, model: Any, metric: Metric) -> RiskCurve | None:
        if len((path := model.path_).alphas) < 2:
            return None
        is_fitted = np.isfinite(path.risks)
        alphas, risks = (
            path.alphas[is_fitted][::-1],
            _convert_losses(path.risks[is_fitted][::-1], metric),
        )
        text = f"The {self.name} model does best at a penalty of {format_number(model.alpha_, 2)}."
        return RiskCurve(
            "alpha", metric.name, alphas.tolist(), [], risks, chosen=model.alpha_, reading=text
        )

    def plan_risk_curve(self, model: Any) -> tuple[Any, str, list[Any]] | None:
        if len(alphas := model.path_.alphas) < 2:
            return None
        values = {*alphas[:: -(-len(alphas) // _MAX_CURVE_ALPHAS)].tolist(), model.alpha_}
        return self.clone_for_refit(model), "alpha", sorted(values)


class PolynomialCandidate(LinearCandidate):
    name, selection_margin, cost, has_effects = "polynomial", 1.5, 3.0, False
    takes_monotone, priority = False, 5

    def explain_inapplicable(
        self, data: CrossValidationData, config: SelectionConfig
    ) -> str | None:
        if not _list_degrees(data):
            return "it needs number columns, and not too many."
        return super().explain_inapplicable(data, config)

    def create_estimator(self, data: CrossValidationData, config: SelectionConfig) -> Any:
        return replace(
            super().create_estimator(data, config),
            degree=_list_degrees(data),
            clip=True,
            formula=None,
        )

    def list_variants(
        self, data: CrossValidationData, config: SelectionConfig
    ) -> dict[str, dict[str, Any]]:
        return {self.name: {}}

    def describe(self, model: Any) -> str:
        return f"degree {model.degree_}, {super().describe(model)}"

    def get_risk_curve(self, model: Any, metric: Metric) -> RiskCurve | None:
        return None

    def plan_risk_curve(self, model: Any) -> tuple[Any, str, list[Any]] | None:
        return model, "degree", [1, *np.ravel(model.degree).tolist()]


class AdditiveCandidate(Candidate):
    name, selection_margin, cost, takes_monotone = "additive", 1.5, 5.0, True
    priority = 3

    def explain_inapplicable(
        self, data: CrossValidationData, config: SelectionConfig
    ) -> str | None:
        return explain_oversize(
            data.dataset.features, data.dataset.family.output_count, len(data.dataset.get_folds())
        )

    def create_estimator(self, data: CrossValidationData, config: SelectionConfig) -> Any:
        estimator = AdditiveClassifier if data.is_classification else AdditiveRegressor
        options = config.estimator_options | dict(data.family_options)
        return estimator(monotone=config.monotone, **options)

    def describe(self, model: Any) -> str:
        return f"splines, {format_count(len(model.interactions_), 'interaction')}"

    def clone_for_refit(self, model: Any) -> Any:
        return replace(model, **model.chosen_params_)


class TreesCandidate(Candidate):
    name, selection_margin, cost, takes_monotone = "trees", 2.0, 15.0, True
    priority = 2

    def explain_inapplicable(
        self, data: CrossValidationData, config: SelectionConfig
    ) -> str | None:
        return "it needs the table in memory." if data.dataset.partitioned else None

    def create_estimator(self, data: CrossValidationData, config: SelectionConfig) -> Any:
        estimator = BoostedTreesClassifier if data.is_classification else BoostedTreesRegressor
        options = config.estimator_options | dict(data.family_options)
        return estimator(monotone=config.monotone, **options)

    def list_variants(
        self, data: CrossValidationData, config: SelectionConfig
    ) -> dict[str, dict[str, Any]]:
        return list_tree_variants(config.preset, data.dataset)

    def list_extra_members(
        self, data: CrossValidationData, config: SelectionConfig
    ) -> dict[str, Any]:
        if config.monotone or not (count := count_randomized_trees(config.preset, data.dataset)):
            return {}
        estimator = (
            RandomizedTreesClassifier if data.is_classification else RandomizedTreesRegressor
        )
        return {
            "randomized_trees": estimator(count, **config.estimator_options, **data.family_options)
        }

    def describe(self, model: Any) -> str:
        return f"boosted trees, {format_count(model.rounds_, 'round')}"

    def clone_for_refit(self, model: Any) -> Any:
        return replace(model, **model.chosen_params_)


class NetworkCandidate(Candidate):
    name, selection_margin, cost, priority = "mlp", 2.0, 30.0, 4

    def create_estimator(self, data: CrossValidationData, config: SelectionConfig) -> Any:
        estimator = MLPClassifier if data.is_classification else MLPRegressor
        return estimator(device=config.device, **config.estimator_options, **data.family_options)

    def list_variants(
        self, data: CrossValidationData, config: SelectionConfig
    ) -> dict[str, dict[str, Any]]:
        return list_network_variants(config.preset, data.dataset)

    def describe(self, model: Any) -> str:
        return f"neural network, {format_count(model.epochs_, 'epoch')}"

    def clone_for_refit(self, model: Any) -> Any:
        return replace(model, **model.chosen_params_)

    def get_risk_curve(self, model: Any, metric: Metric) -> RiskCurve:
        curve, epochs = model.curve_, model.epochs_
        risks = _convert_losses(curve.training, metric), _convert_losses(curve.validation, metric)
        text = f"The network does best after {format_count(epochs, 'epoch')}."
        return RiskCurve(
            "epochs", metric.name, curve.epochs.tolist(), *risks, chosen=epochs, reading=text
        )

    def get_training_risk(self, model: Any, metric: Metric) -> float:
        """That of single networks, like the held-out risk. Their average would be lower."""
        curve = self.get_risk_curve(model, metric)
        return float(np.interp(model.epochs_, curve.values, curve.training))


class EnsembleCandidate(Candidate):
    """Its estimator takes the other candidates' fitted variants as its members."""

    name, selection_margin, cost, takes_monotone = "ensemble", 2.0, 60.0, True

    def create_estimator(self, data: CrossValidationData, config: SelectionConfig) -> Any:
        estimator = EnsembleClassifier if data.is_classification else EnsembleRegressor
        return estimator(cv=config.cv, random_state=config.seed, **data.family_options)

    def describe(self, model: Any) -> str:
        return f"weighted average of {format_count(len(model.members_), 'model')}"

    def clone_for_refit(self, model: Any) -> Any:
        members = [
            (name, _get_variant_candidate(name).clone_for_refit(member))
            for name, member in model.members_.items()
        ]
        calibration = {"temperature": model.temperature_} if hasattr(model, "classes_") else {}
        return replace(model, members=members, weights=[*model.weights_.values()], **calibration)

    def adapt_to_rows(self, model: Any, data: CrossValidationData) -> Any:
        if data.is_classification or data.min_target > 0:
            return model
        # A member's log link was chosen for a positive target.
        members = [(name, replace(member, family=model.family)) for name, member in model.members]
        return replace(model, members=members)


BASELINE, TREES, ENSEMBLE = BaselineCandidate(), TreesCandidate(), EnsembleCandidate()
# From simple to complex, which is the order of preference among equally good models.
CANDIDATES: list[Candidate] = [
    BASELINE,
    LinearCandidate(),
    PolynomialCandidate(),
    AdditiveCandidate(),
    TREES,
    NetworkCandidate(),
    ENSEMBLE,
]


class CandidatePlan(NamedTuple):
    selectable: list[Candidate]  # beside the baseline
    members: list[Candidate]  # those to fit, which an ensemble combines
    has_reference: bool  # whether trees are fitted only to be shown


def get_candidate(name: str) -> Candidate:
    for candidate in CANDIDATES:
        if candidate.name == name:
            return candidate
    names = ", ".join(candidate.name for candidate in CANDIDATES if candidate is not BASELINE)
    raise FoldwiseError(f"There is no model {quote_text(name)}. Choose among {names}.")


def _get_variant_candidate(name: str) -> Candidate:
    return next(candidate for candidate in CANDIDATES if candidate.name in name.split("_"))


def plan_candidates(config: SelectionConfig) -> CandidatePlan:
    """An ensemble that is named alone combines the preset's candidates."""
    requested = set(map(get_candidate, config.models)) - {BASELINE}
    members = requested - {ENSEMBLE}
    if requested == {ENSEMBLE}:
        members = set(map(get_candidate, parse_models(None, config.preset))) - {ENSEMBLE}
    elif config.trees and ENSEMBLE in requested:
        requested, members = requested | {TREES}, members | {TREES}
    if config.trees is False:
        if requested == {TREES}:
            raise FoldwiseError("--no-trees leaves none of the --models. Remove one of the two.")
        requested, members = requested - {TREES}, members - {TREES}
    if config.alpha is not None and not any(candidate.takes_alpha for candidate in members):
        names = " or ".join(candidate.name for candidate in CANDIDATES if candidate.takes_alpha)
        raise FoldwiseError(f"--alpha needs {names} among the --models.")
    is_long_fit = any(candidate.cost >= EXPENSIVE_COST for candidate in members)
    return CandidatePlan(
        [candidate for candidate in CANDIDATES if candidate in requested],
        [candidate for candidate in CANDIDATES if candidate in members],
        TREES not in members and (is_long_fit if config.trees is None else config.trees),
    )


def _compute_target_std(dataset: Dataset) -> float:
    """Return that of all rows, so that a streamed table gets the same variants."""
    origin = dataset.target.mean()  # of the sample, which avoids cancellation
    count, total, squares = dataset.map_reduce(
        lambda rows: np.array([np.sum((rows.target - origin) ** power) for power in range(3)])
    )
    return float(np.sqrt(max(squares / count - (total / count) ** 2, 0)))


def _list_degrees(data: CrossValidationData) -> tuple[int, ...]:
    return list_polynomial_degrees(data.dataset.features, data.dataset.family.output_count)


def _convert_losses(family_losses: Floats, metric: Metric) -> list[float]:
    """Return mean losses of a family in the metric's units. A regression's is half its deviance."""
    scale = 2 if metric.prediction_type == "values" else 1
    return [metric.transform_loss(max(scale * loss, 0)) for loss in family_losses.tolist()]
