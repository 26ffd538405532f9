"""Saving and loading estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from foldwise.data.column import State
from foldwise.errors import FoldwiseError
from foldwise.estimators.base import TableEstimator
from foldwise.formatting import quote_text
from foldwise.model_selection.protocols import get_selected_estimator
from foldwise.nn.built_in import BASE_CLASSES
from foldwise.store.layers import deserialize_components, serialize_components
from foldwise.store.model_bindings import LEARNERS, SHARED_BINDINGS, Learner
from foldwise.store.schemas.model import (
    ClassTargetRecord,
    EnsembleRecord,
    MemberRecord,
    ModelRecord,
    NumericTargetRecord,
)
from foldwise.store.schemas.record import Record, decode, encode
from foldwise.store.states import FilePath, read_state, write_state

if TYPE_CHECKING:
    from foldwise.model_selection.search import Search


def save(model: "TableEstimator | Search", path: FilePath) -> None:
    """Write a fitted estimator, with its preprocessing, to one safetensors file.

    The write is atomic, and the same model always gives the same bytes.

    Parameters
    ----------
    model : estimator or Search
        A fitted foldwise estimator, or a fitted `Search`. Of that, and of an
        `AutoClassifier` or `AutoRegressor`, the `best_estimator_` is saved.
    path : str or path-like
        The file to write. An existing file is replaced.

    Raises
    ------
    FoldwiseError
        If `model` is not a foldwise estimator, or `path` cannot be written.
    sklearn.exceptions.NotFittedError
        If `model` is not fitted.
    """
    content = _encode_estimator(get_fitted_estimator(model))
    write_state(encode(content, ModelRecord, SHARED_BINDINGS), path, content="model")


def _encode_estimator(estimator: TableEstimator) -> State:
    """Return its state, in which the parts that depend on its class are encoded."""
    name, state = type(estimator).__name__, estimator.get_state()
    _, learner, target_record = _resolve_class_name(name)
    learner_state = serialize_components(encode(state["learner"], learner.record, learner.bindings))
    if learner.record is EnsembleRecord:
        members = map(_encode_estimator, map(get_fitted_estimator, learner_state["members"]))
        learner_state["members"] = [encode(member, MemberRecord, {}) for member in members]
    return state | {
        "class_name": name,
        "parameters": serialize_components(_encode_parameters(estimator)),
        "target": encode(state["target"], target_record, SHARED_BINDINGS),
        "learner": learner_state,
    }


def _decode_estimator(content: State, layers: Sequence[type]) -> TableEstimator:
    """The inverse of `_encode_estimator`."""
    estimator, learner, target_record = _resolve_class_name(content["class_name"])
    state = decode(
        deserialize_components(content["learner"], layers), learner.record, learner.bindings
    )
    if learner.record is EnsembleRecord:
        members = (content | decode(member, MemberRecord, {}) for member in state["members"])
        state["members"] = [_decode_estimator(member, layers) for member in members]
    target = decode(content["target"], target_record, SHARED_BINDINGS)
    parameters = _decode_parameters(deserialize_components(content["parameters"], layers))
    return estimator(**parameters).set_state(content | {"target": target, "learner": state})


def _resolve_class_name(class_name: str) -> tuple[type[TableEstimator], Learner, type[Record]]:
    """Return the class, its learner and its target's record. Raise KeyError for any other name."""
    if class_name.endswith("Classifier"):
        learner = LEARNERS[class_name.removesuffix("Classifier")]()
        return learner.classifier, learner, ClassTargetRecord
    learner = LEARNERS[class_name.removesuffix("Regressor")]()
    return learner.regressor, learner, NumericTargetRecord


def get_fitted_estimator(model: object) -> TableEstimator:
    """Return `model` or its `best_estimator_`. Raise unless that is a fitted foldwise estimator."""
    model = get_selected_estimator(model)
    if not _is_built_in_estimator(model):
        raise FoldwiseError(
            f"A {type(model).__name__} cannot be saved or exported. model must be a fitted "
            "estimator of foldwise, or a Search over one."
        )
    model.check_is_fitted()
    return model


def _is_built_in_estimator(value: object) -> TypeGuard[TableEstimator]:
    return isinstance(value, TableEstimator) and type(value).__module__.startswith("foldwise.")


def load(path: FilePath, layers: Sequence[type] = ()) -> TableEstimator:
    """Read an estimator that `save` wrote. No code from the file is executed.

    Parameters
    ----------
    path : str or path-like
        The model file, in the current format or an earlier one.
    layers : sequence of type, default=()
        The classes of the custom layers, activations and optimizers that the model uses.

    Returns
    -------
    estimator
        A fitted estimator of the saved class, with the same predictions.

    Raises
    ------
    FoldwiseError
        If the file is absent, damaged, not a model or of a newer format, or if it needs a class
        that is not in `layers`.
    """
    state = read_state(path, content="model")
    try:
        return _decode_estimator(decode(state, ModelRecord, SHARED_BINDINGS), layers)
    except FoldwiseError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise FoldwiseError(
            f"{quote_text(path, None)} holds a model that this version does not know "
            f"({quote_text(error)}). Upgrade foldwise, or fit again."
        ) from None


def _encode_parameters(estimator: Any) -> State:
    return {f.name: _encode_parameter(getattr(estimator, f.name)) for f in fields(estimator)}


def _decode_parameters(parameters: State) -> State:
    return {name: _decode_parameter(value) for name, value in parameters.items()}


def _encode_parameter(value: Any) -> Any:
    """Return a serializable value. An object such as a splitter becomes its class name."""
    if _is_built_in_estimator(value):
        return {"estimator": type(value).__name__, "parameters": _encode_parameters(value)}
    if isinstance(value, np.dtype) or value is np.float32 or value is np.float64:
        return np.dtype(value).name
    if isinstance(value, list | tuple | range):
        return [_encode_parameter(item) for item in value]
    if isinstance(value, Mapping):  # whose keys need not be valid keys of a state
        return {"pairs": _encode_parameter(list(value.items()))}
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biuf":
        return _encode_parameter(value.tolist())
    if value is None or isinstance(value, (str, int, float, np.ndarray, np.generic, *BASE_CLASSES)):
        return value
    return f"<{type(value).__name__}>"


def _decode_parameter(value: Any) -> Any:
    if isinstance(value, dict) and "estimator" in value:
        return _resolve_class_name(value["estimator"])[0](**_decode_parameters(value["parameters"]))
    if isinstance(value, dict):
        return dict(_decode_parameter(value["pairs"]))
    return tuple(map(_decode_parameter, value)) if isinstance(value, list) else value
