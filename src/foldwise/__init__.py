"""The right model for a table, and an honest statement of how it will do on new rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Names load on first use, so that `foldwise --help` imports no numerical library.
_MODULES_BY_NAME = {
    "AdditiveClassifier": "estimators.additive",
    "AdditiveRegressor": "estimators.additive",
    "BoostedTreesClassifier": "estimators.trees",
    "BoostedTreesRegressor": "estimators.trees",
    "AutoClassifier": "automl.estimators",
    "AutoRegressor": "automl.estimators",
    "EnsembleClassifier": "estimators.ensemble",
    "EnsembleRegressor": "estimators.ensemble",
    "FitError": "errors",
    "FoldwiseError": "errors",
    "FoldwiseWarning": "errors",
    "LinearClassifier": "estimators.linear",
    "LinearRegressor": "estimators.linear",
    "MLPClassifier": "estimators.mlp",
    "MLPRegressor": "estimators.mlp",
    "ProbabilityLoss": "model_selection.loss_choice",
    "Search": "model_selection.search",
    "Study": "study.workflow",
    "bias_variance": "inspection.functions",
    "calibration": "inspection.functions",
    "compare": "model_selection.risk",
    "detect_drift": "study.evaluation.functions",
    "estimate_risk": "model_selection.risk",
    "evaluate_model": "study.evaluation.functions",
    "explain_predictions": "inspection.explanations",
    "likelihood_ratio_test": "estimators.likelihood_ratio",
    "learning_curve": "inspection.functions",
    "permutation_importance": "inspection.functions",
    "risk_curve": "inspection.functions",
    "export_onnx": "store",
    "export_sql": "store",
    "load": "store",
    "save": "store",
    "read_table": "data.readers.read",
}

__all__ = [
    "AdditiveClassifier",
    "AdditiveRegressor",
    "AutoClassifier",
    "AutoRegressor",
    "BoostedTreesClassifier",
    "BoostedTreesRegressor",
    "EnsembleClassifier",
    "EnsembleRegressor",
    "FitError",
    "FoldwiseError",
    "FoldwiseWarning",
    "LinearClassifier",
    "LinearRegressor",
    "MLPClassifier",
    "MLPRegressor",
    "ProbabilityLoss",
    "Search",
    "Study",
    "bias_variance",
    "bounds",
    "calibration",
    "compare",
    "detect_drift",
    "estimate_risk",
    "evaluate_model",
    "explain_predictions",
    "export_onnx",
    "export_sql",
    "learning_curve",
    "likelihood_ratio_test",
    "load",
    "nn",
    "permutation_importance",
    "read_table",
    "risk_curve",
    "save",
]

if TYPE_CHECKING:
    from foldwise import bounds, nn
    from foldwise.automl.estimators import AutoClassifier, AutoRegressor
    from foldwise.data.readers.read import read_table
    from foldwise.errors import FitError, FoldwiseError, FoldwiseWarning
    from foldwise.estimators.additive import AdditiveClassifier, AdditiveRegressor
    from foldwise.estimators.ensemble import EnsembleClassifier, EnsembleRegressor
    from foldwise.estimators.likelihood_ratio import likelihood_ratio_test
    from foldwise.estimators.linear import LinearClassifier, LinearRegressor
    from foldwise.estimators.mlp import MLPClassifier, MLPRegressor
    from foldwise.estimators.trees import BoostedTreesClassifier, BoostedTreesRegressor
    from foldwise.inspection.explanations import explain_predictions
    from foldwise.inspection.functions import (
        bias_variance,
        calibration,
        learning_curve,
        permutation_importance,
        risk_curve,
    )
    from foldwise.model_selection.loss_choice import ProbabilityLoss
    from foldwise.model_selection.risk import compare, estimate_risk
    from foldwise.model_selection.search import Search
    from foldwise.store import export_onnx, export_sql, load, save
    from foldwise.study.evaluation.functions import detect_drift, evaluate_model
    from foldwise.study.workflow import Study


def __getattr__(name: str) -> Any:
    if name in ("bounds", "nn"):
        return import_module(f"foldwise.{name}")
    if name in _MODULES_BY_NAME:
        module_name = _MODULES_BY_NAME[name]
        if "estimators" in module_name:
            import_module("sklearn.base")  # a user's subclass can call its methods through super()
        return getattr(import_module(f"foldwise.{module_name}"), name)
    raise AttributeError(f"module 'foldwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
