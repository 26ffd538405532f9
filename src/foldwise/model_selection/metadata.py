"""Pass row metadata, such as weights and groups, to the parts of any scikit-learn estimator."""

from collections.abc import Collection, Mapping
from typing import Any

from sklearn import config_context, get_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from foldwise.errors import FoldwiseError

# These change the model. The others, groups and time, only guide internal cross-validation.
_REQUIRED_NAMES = ("sample_weight", "exposure", "offset")
_ENSEMBLES = StackingClassifier, StackingRegressor, VotingClassifier, VotingRegressor


def fit_with_metadata(estimator: Any, X: Any, y: Any, metadata: Mapping[str, Any]) -> Any:
    """Fit `estimator`. Each item that is not None goes to every part that accepts it.

    If metadata routing is enabled and the parts have requests, those decide instead.
    """
    given = {name: values for name, values in metadata.items() if values is not None}
    required = given.keys() & _REQUIRED_NAMES
    if (requested := _find_requested_names(estimator, given)) and requested >= required:
        return estimator.fit(X, y, **{name: given[name] for name in requested})
    for name in sorted(required):
        if not _list_fit_keywords(final := get_final_estimator(estimator), name):
            hint = ", or request it by metadata routing" * isinstance(final, _ENSEMBLES)
            raise FoldwiseError(
                f"{type(final).__name__}.fit takes no {name}. Pass {name}=None{hint}."
            )
    keywords = {key: given[name] for name in given for key in _list_fit_keywords(estimator, name)}
    with config_context(enable_metadata_routing=False if keywords else None):
        return estimator.fit(X, y, **keywords)


def get_final_estimator(estimator: Any) -> Any:
    """Return the estimator that predicts for a pipeline or a search."""
    if isinstance(estimator, Pipeline):
        return get_final_estimator(estimator[-1])
    if isinstance(estimator, BaseSearchCV) or hasattr(estimator, "searched_estimator"):
        return get_final_estimator(estimator.estimator)
    return estimator


def _find_requested_names(estimator: Any, names: Collection[str]) -> set[str]:
    if not (names and get_config()["enable_metadata_routing"]):
        return set()
    try:
        routing = get_routing_for_object(estimator)
    except NotImplementedError:  # as for AdaBoost
        return set()
    return routing.consumes("fit", names) if isinstance(routing, MetadataRouter) else set()


def _list_fit_keywords(estimator: Any, name: str) -> list[str]:
    """Return the keywords of `fit` that, without routing, reach each part that accepts `name`."""
    if isinstance(estimator, Pipeline):
        return [
            f"{step_name}__{keyword}"
            for step_name, step in estimator.steps
            if hasattr(step, "fit")
            for keyword in _list_fit_keywords(step, name)
        ]
    if isinstance(estimator, BaseSearchCV):  # it keeps `groups` for its splitter
        keywords = _list_fit_keywords(estimator.estimator, name)
        return sorted({name, *keywords}) if name == "groups" else keywords
    if isinstance(estimator, TransformedTargetRegressor):
        if name in ("exposure", "offset"):  # they would apply to the transformed target
            return []
        if estimator.regressor is None:  # a LinearRegression
            return [name] * (name == "sample_weight")
        final_keywords = _list_fit_keywords(get_final_estimator(estimator.regressor), name)
        return final_keywords and _list_fit_keywords(estimator.regressor, name)
    if isinstance(estimator, _ENSEMBLES):  # they pass on only the weights, under that name
        members = [member for _, member in estimator.estimators if member != "drop"]
        is_accepted = all(name in _list_fit_keywords(member, name) for member in members)
        return [name] * (name == "sample_weight" and is_accepted)
    return [name] * has_fit_parameter(estimator, name)
