"""The runtime class behind each record of a model file."""

from collections.abc import Callable
from typing import Any, NamedTuple

from foldwise.data.column import ColumnFormat, ColumnType
from foldwise.estimators.base import TableEstimator
from foldwise.estimators.extrapolation import InputEffects
from foldwise.estimators.intervals import Intervals, ScaleFactor
from foldwise.estimators.metadata import ModelMetadata
from foldwise.inspection.background import Background
from foldwise.metrics.asymmetric_conformal import AsymmetricConformal
from foldwise.metrics.conformal import Conformal
from foldwise.metrics.interval import Interval
from foldwise.preprocessing.arrays import make_default_names
from foldwise.preprocessing.encoders import CategoryEncoder, NumberEncoder
from foldwise.preprocessing.integer_codes import IntegerCodeEncoder
from foldwise.preprocessing.matrix_encoders import MatrixEncoders
from foldwise.preprocessing.offsets import OffsetSource
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.ranges import TrainingRanges
from foldwise.preprocessing.text import TextEncoder
from foldwise.store.schemas import model as schema
from foldwise.store.schemas.record import Binding, Bindings, Record
from foldwise.store.schemas.table import ColumnFormatRecord


class Learner(NamedTuple):
    """The estimators that store their fitted values in one record."""

    classifier: type[TableEstimator]
    regressor: type[TableEstimator]
    record: type[Record]
    bindings: Bindings


def _import_baseline() -> Learner:
    from foldwise.estimators.baseline import BaselineClassifier, BaselineRegressor

    return Learner(BaselineClassifier, BaselineRegressor, schema.BaselineRecord, {})


def _import_linear() -> Learner:
    from foldwise.estimators.linear import LinearClassifier, LinearRegressor
    from foldwise.linear.inference.covariance import Inference
    from foldwise.linear.inference.goodness_of_fit import GoodnessOfFit
    from foldwise.linear.path import RegularizationPath
    from foldwise.linear.standardization import Standardization
    from foldwise.store.design_bindings import DESIGN_BINDINGS

    bindings: Bindings = {
        **DESIGN_BINDINGS,
        schema.PathRecord: Binding(RegularizationPath),
        schema.InferenceRecord: Binding(Inference),
        schema.GoodnessOfFitRecord: Binding(GoodnessOfFit),
        schema.StandardizationRecord: Binding(Standardization),
    }
    return Learner(LinearClassifier, LinearRegressor, schema.LinearRecord, bindings)


def _import_additive() -> Learner:
    from foldwise.additive.axes import LevelAxis, SplineAxis
    from foldwise.additive.effects import TermStatistics
    from foldwise.additive.model import AdditiveModel, AdditiveTerm
    from foldwise.estimators.additive import AdditiveClassifier, AdditiveRegressor
    from foldwise.store.schemas import additive

    bindings: Bindings = {
        additive.SplineAxisRecord: Binding(SplineAxis),
        additive.LevelAxisRecord: Binding(LevelAxis),
        additive.AdditiveTermRecord: Binding(AdditiveTerm),
        additive.AdditiveModelRecord: Binding(AdditiveModel),
        additive.TermStatisticsRecord: Binding(TermStatistics),
    }
    return Learner(AdditiveClassifier, AdditiveRegressor, additive.AdditiveRecord, bindings)


def _import_trees() -> Learner:
    from foldwise.estimators.trees import BoostedTreesClassifier, BoostedTreesRegressor
    from foldwise.store.schemas import trees
    from foldwise.trees.forest import Forest
    from foldwise.trees.inputs import InputMap
    from foldwise.trees.levels import LevelTables
    from foldwise.trees.linear_maps import LinearMap
    from foldwise.trees.model import BoostedForest, TreeModel
    from foldwise.trees.pairs import PairInputs

    bindings: Bindings = {
        trees.ForestRecord: Binding(Forest),
        trees.LevelTablesRecord: Binding(LevelTables),
        trees.PairInputsRecord: Binding(PairInputs),
        trees.LinearMapRecord: Binding(LinearMap),
        trees.InputMapRecord: Binding(InputMap),
        trees.BoostedForestRecord: Binding(BoostedForest),
        trees.TreeModelRecord: Binding(TreeModel),
    }
    return Learner(BoostedTreesClassifier, BoostedTreesRegressor, trees.TreesRecord, bindings)


def _import_randomized_trees() -> Learner:
    from foldwise.estimators.randomized_trees import (
        RandomizedTreesClassifier,
        RandomizedTreesRegressor,
    )
    from foldwise.store.schemas.trees import RandomizedTreesRecord

    classes = RandomizedTreesClassifier, RandomizedTreesRegressor
    return Learner(*classes, RandomizedTreesRecord, _import_trees().bindings)


def _import_network() -> Learner:
    from foldwise.estimators.mlp import MLPClassifier, MLPRegressor
    from foldwise.nn.inputs import InputScaling
    from foldwise.nn.trainer import TrainingState
    from foldwise.nn.training import Curve
    from foldwise.nn.training_data import TargetScaler

    bindings: Bindings = {
        schema.InputScalingRecord: Binding(InputScaling),
        schema.TrainingStateRecord: Binding(TrainingState),
        schema.TargetScalerRecord: Binding(TargetScaler),
        schema.CurveRecord: Binding(Curve),
    }
    return Learner(MLPClassifier, MLPRegressor, schema.NetworkRecord, bindings)


def _import_ensemble() -> Learner:
    from foldwise.estimators.ensemble import EnsembleClassifier, EnsembleRegressor

    return Learner(EnsembleClassifier, EnsembleRegressor, schema.EnsembleRecord, {})


# By the class's name, less "Classifier" or "Regressor". A file can name nothing else to import,
# and a command imports only the one that it needs.
LEARNERS: dict[str, Callable[[], Learner]] = {
    "Additive": _import_additive,
    "Baseline": _import_baseline,
    "BoostedTrees": _import_trees,
    "Ensemble": _import_ensemble,
    "Linear": _import_linear,
    "MLP": _import_network,
    "RandomizedTrees": _import_randomized_trees,
}


def _build_preprocessor(
    matrix: dict[str, Any] | None, dropped_columns: list[tuple[str, str]], **fields: Any
) -> Preprocessor:
    if matrix:
        names = make_default_names(len(matrix["means"]))
        fields |= {"names": names, "number_encoders": MatrixEncoders(names, **matrix)}
    return Preprocessor(dropped_columns=dict(dropped_columns), **fields)


def _extract_preprocessor(encoding: Preprocessor) -> dict[str, Any]:
    is_matrix = isinstance(encoding.number_encoders, MatrixEncoders) and not encoding.has_names
    return {
        "names": () if is_matrix else encoding.names,
        "has_names": encoding.has_names,
        "number_encoders": () if is_matrix else encoding.number_encoders,
        "category_encoders": encoding.category_encoders,
        "dropped_columns": list(
            encoding.dropped_columns.items()
        ),  # a name with "/" or "$" is not a valid key
        "matrix": encoding.number_encoders if is_matrix else None,
        "ranges": encoding.ranges,
        "offset_sources": encoding.offset_sources,
        "text_encoders": encoding.text_encoders,
        "code_encoders": encoding.code_encoders,
    }


SHARED_BINDINGS: Bindings = {
    schema.PreprocessorRecord: Binding(_build_preprocessor, _extract_preprocessor),
    schema.NumberEncoderRecord: Binding(
        lambda kind, **rest: NumberEncoder(kind=ColumnType(kind), **rest)
    ),
    schema.CategoryEncoderRecord: Binding(
        lambda kind, column_format, **rest: CategoryEncoder(
            kind=ColumnType(kind),
            column_format=column_format or ColumnFormat(rules_version=1),
            **rest,
        )
    ),
    schema.TextEncoderRecord: Binding(TextEncoder),
    schema.IntegerCodeEncoderRecord: Binding(IntegerCodeEncoder),
    schema.MetadataRecord: Binding(ModelMetadata),
    schema.LossRecord: Binding(Interval),
    schema.OffsetSourceRecord: Binding(OffsetSource),
    schema.BackgroundRecord: Binding(Background),
    schema.RangesRecord: Binding(TrainingRanges),
    ColumnFormatRecord: Binding(ColumnFormat),
    schema.IntervalsRecord: Binding(Intervals),
    schema.ConformalRecord: Binding(Conformal),
    schema.AsymmetricConformalRecord: Binding(AsymmetricConformal),
    schema.ScaleFactorRecord: Binding(ScaleFactor),
    schema.InputEffectsRecord: Binding(InputEffects),
}
