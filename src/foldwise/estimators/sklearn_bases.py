"""scikit-learn's base classes for the estimators, without importing scikit-learn."""

# Importing scikit-learn would triple the time of a command such as `predict`, and a class cannot
# be registered as a virtual subclass of BaseEstimator. So the three classes below get their
# scikit-learn bases when anything imports `sklearn.base`, and a call that needs those bases imports
# it. No caller has to know which state the process is in.

import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self, cast

from numpy.typing import ArrayLike

from foldwise.preprocessing.input_validation import MatrixLike, VectorLike, align_inputs
from foldwise.preprocessing.offsets import OFFSET_REQUESTS

_BASE_MODULE = "sklearn.base"
_INHERITED_NAMES = {
    "get_metadata_routing",
    "get_params",
    "set_params",
    "_repr_html_",
    "_repr_mimebundle_",
}

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator as _BasePlaceholder
    from sklearn.utils import Tags
else:

    class _BasePlaceholder:
        """Imports scikit-learn on first use of a member of BaseEstimator, which replaces it."""

        def __getattr__(self, name):
            if name in _INHERITED_NAMES or (name.startswith("set_") and name.endswith("_request")):
                import_module(_BASE_MODULE)
            return object.__getattribute__(self, name)

        def __repr__(self):
            return import_module(_BASE_MODULE).BaseEstimator.__repr__(self)

        def __dir__(self):
            return import_module(_BASE_MODULE).BaseEstimator.__dir__(self)


class SklearnEstimator(_BasePlaceholder):
    """Inherits from BaseEstimator once scikit-learn is imported."""

    set_params: Callable[..., Self]
    _has_poor_score = False  # exempts a model from the accuracy checks of check_estimator

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Cached, as inspecting `__init__` for every candidate takes a fifth of a small search."""
        return super()._get_param_names()

    def __sklearn_tags__(self) -> "Tags":
        import_module(_BASE_MODULE)
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class SklearnClassifier(SklearnEstimator):
    """Inherits from ClassifierMixin once scikit-learn is imported."""

    def __sklearn_tags__(self) -> "Tags":
        import_module(_BASE_MODULE)
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self._has_poor_score
        return tags

    def score(self, X: MatrixLike, y: VectorLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the accuracy of `predict`.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The input rows.
        y : array-like of shape (rows,)
            The true classes.
        sample_weight : array-like of shape (rows,), optional
            The weight of each row.

        Returns
        -------
        float
            The weighted fraction of rows that are classified correctly.
        """
        X, y, sample_weight = align_inputs(X, y=y, sample_weight=sample_weight)
        return import_module(_BASE_MODULE).ClassifierMixin.score(self, X, y, sample_weight)


class SklearnRegressor(SklearnEstimator):
    """Inherits from RegressorMixin once scikit-learn is imported."""

    __metadata_request__fit = OFFSET_REQUESTS
    __metadata_request__predict = OFFSET_REQUESTS
    __metadata_request__score = OFFSET_REQUESTS

    family: str

    def __sklearn_tags__(self) -> "Tags":
        import_module(_BASE_MODULE)
        tags = super().__sklearn_tags__()
        # scikit-learn's check of several targets ignores positive_only, and passes negative ones.
        tags.target_tags.multi_output = self.family == "gaussian"
        tags.target_tags.positive_only = self.family != "gaussian"
        tags.regressor_tags.poor_score = self._has_poor_score
        return tags


def available_if[Method](
    predicate: Callable[[Any], bool], message: str
) -> Callable[[Method], Method]:
    """Like scikit-learn's decorator: an instance has the method only if `predicate(instance)`."""

    class ConditionalMethod:
        def __init__(self, method: Any) -> None:
            self._method = method

        def __get__(self, instance: object, owner: type | None = None) -> Any:
            if instance is not None and not predicate(instance):
                raise AttributeError(message)
            return self._method.__get__(instance, owner)

    return cast(Callable[[Method], Method], ConditionalMethod)


def _add_bases(base_module: ModuleType) -> None:
    SklearnEstimator.__bases__ = (base_module.BaseEstimator,)
    SklearnClassifier.__bases__ = (base_module.ClassifierMixin, SklearnEstimator)
    SklearnRegressor.__bases__ = (base_module.RegressorMixin, SklearnEstimator)
    _initialize_subclasses(SklearnEstimator)


def _initialize_subclasses(parent: type) -> None:
    """Run BaseEstimator's `__init_subclass__`, which generates `set_fit_request` and the like."""
    subclass: Any
    for subclass in parent.__subclasses__():
        super(SklearnEstimator, subclass).__init_subclass__()
        _initialize_subclasses(subclass)


class _ImportHook:
    """Calls `_add_bases` at the end of the import of `sklearn.base`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _BASE_MODULE:
            return None
        finders = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)))
        execute_module = spec.loader.exec_module

        def execute_and_add_bases(module: ModuleType) -> None:
            execute_module(module)
            _add_bases(module)

        spec.loader.exec_module = execute_and_add_bases
        return spec


if _BASE_MODULE in sys.modules:
    _add_bases(import_module(_BASE_MODULE))
else:
    sys.meta_path.insert(0, _ImportHook())
