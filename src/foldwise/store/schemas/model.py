"""A model file. docs/model-format.md says what each key means."""

from typing import Any, Literal

from msgspec import field

from foldwise.store.schemas.design import DesignRecord
from foldwise.store.schemas.record import Record, Tensor
from foldwise.store.schemas.table import ColumnFormatRecord


class NumberEncoderRecord(Record):
    name: str
    kind: str
    derived_features: tuple[str, ...] = field(name="parts")
    means: tuple[float, ...]
    missing_fraction: float = field(name="missing_share")
    column_format: ColumnFormatRecord = field(name="spelling")


class CategoryEncoderRecord(Record):
    name: str
    frequent_labels: tuple[str, ...] = field(name="kept")
    rare_labels: tuple[str, ...] = field(name="pooled")
    had_missing: bool
    counts: tuple[int, ...]
    unseen_category_rate: float = field(name="novelty")
    kind: Literal["category", "number"] = "category"
    column_format: ColumnFormatRecord | None = None


class TextEncoderRecord(Record):
    name: str
    hashes: Tensor
    idf: Tensor
    projected_indices: Tensor
    projection: Tensor
    means: Tensor
    length_counts: Tensor
    missing_fraction: float
    column_format: ColumnFormatRecord


class IntegerCodeEncoderRecord(Record):
    name: str
    feature: int
    values: Tensor
    counts: Tensor


class MatrixRecord(Record):
    means: Tensor
    missing_fractions: Tensor | None = None


class RangesRecord(Record):
    row_count: int
    lows: Tensor
    highs: Tensor
    min_widths: Tensor
    sample_counts: Tensor
    quantiles: Tensor
    zero_counts: Tensor | None = None


class OffsetSourceRecord(Record):
    role: str
    encoder: NumberEncoderRecord | None
    ranges: RangesRecord | None = None
    mean_offset: float = 0.0


class PreprocessorRecord(Record):
    names: tuple[str, ...] = ()
    has_names: bool = False
    number_encoders: tuple[NumberEncoderRecord, ...] = field(default=(), name="numbers")
    category_encoders: tuple[CategoryEncoderRecord, ...] = field(default=(), name="categories")
    dropped_columns: list[tuple[str, str]] = field(default_factory=list, name="left_out")
    matrix: MatrixRecord | None = None  # replaces the fields above, for a numeric array
    ranges: RangesRecord | None = None
    offset_sources: tuple[OffsetSourceRecord, ...] = ()
    text_encoders: tuple[TextEncoderRecord, ...] = ()
    code_encoders: tuple[IntegerCodeEncoderRecord, ...] = ()


class BackgroundRecord(Record):
    numbers: Tensor
    level_strata: Tensor


class ClassTargetRecord(Record):
    classes: list[Any]
    dtype: str
    threshold: float


class ConformalRecord(Record):
    centers: Tensor = field(name="centres")
    spreads: Tensor
    ranks: Tensor
    scores: Tensor


class AsymmetricConformalRecord(Record):
    lower: ConformalRecord
    upper: ConformalRecord
    bin_scores: Tensor
    zero_fractions: Tensor
    is_integer: bool


class ScaleFactorRecord(Record):
    name: str
    factors: Tensor
    centers: Tensor | None = field(default=None, name="centres")
    levels: list[str] | None = None


class InputEffectsRecord(Record):
    names: tuple[str, ...]
    values: Tensor


class IntervalsRecord(Record):
    conformal: ConformalRecord | None
    scale_factors: list[ScaleFactorRecord] = field(name="stretches")
    effects: InputEffectsRecord | None = None
    asymmetric: AsymmetricConformalRecord | None = None  # replaces `conformal` with the log link


class NumericTargetRecord(Record):
    outputs: int
    is_matrix: bool
    intervals: list[IntervalsRecord]
    family: str = "gaussian"  # of the fit, as `set_params` may have changed the parameter since
    shape: dict[str, float] = field(default_factory=dict)  # of the family


class BaselineRecord(Record):
    intercept: Tensor


class PathRecord(Record):
    alphas: Tensor
    fold_risks: Tensor


class StandardizationRecord(Record):
    center: Tensor = field(name="centres")
    scale: Tensor = field(name="units")
    std: Tensor = field(name="deviations")
    is_estimable: Tensor = field(name="free")


class GoodnessOfFitRecord(Record):
    deviance: Tensor
    null_deviance: Tensor
    dispersion: Tensor
    overdispersion_p_value: Tensor


class InferenceRecord(Record):
    standardization: StandardizationRecord = field(name="coordinates")
    directions: Tensor
    null_space: Tensor = field(name="aliased")
    covariances: dict[str, Tensor]
    observation_count: float = field(name="rows")
    cluster_count: int = field(name="clusters")
    log_likelihood: Tensor
    mean_squares: Tensor
    has_unequal_weights: bool = False
    frequency: "InferenceRecord | None" = None
    coefficients: Tensor | None = None
    checksums: list[int] = field(default_factory=list)
    goodness_of_fit: GoodnessOfFitRecord | None = None
    vanishing_scores: list[Tensor] = field(default_factory=list)


class LinearRecord(Record):
    design: DesignRecord
    coefficients: Tensor
    term_scales: Tensor
    alpha: float
    l1_ratio: float
    degree: int
    path: PathRecord | None
    inference: InferenceRecord | None


class InputScalingRecord(Record):
    columns: Tensor
    center: Tensor = field(name="centre")
    scale: Tensor
    clip: bool
    frequencies: list[Tensor] = field(name="shares")
    continuous_count: int = field(name="continuous")
    embedded_columns: list[int] = field(name="coded")


class TargetScalerRecord(Record):
    centers: Tensor = field(name="centres")
    scales: Tensor
    gradient_factors: Tensor | None = None


class TrainingStateRecord(Record):
    weights: Tensor
    optimizer_state: list[Tensor] = field(name="memory")
    target_scaler: TargetScalerRecord = field(name="units")
    seed: int
    epoch: int
    step: int


class CurveRecord(Record):
    epochs: Tensor
    training: Tensor
    validation: Tensor


class NetworkRecord(Record):
    input_scaling: InputScalingRecord = field(name="inputs")
    layers: list[Any]  # these and the optimiser are as `store/layers.py` describes them
    optimizer: Any
    has_weight_decay: Any = field(name="decays")
    training_state: TrainingStateRecord = field(name="position")
    curve: CurveRecord
    chosen_params: dict[str, int] = field(name="chosen")


class MemberRecord(Record):
    """An estimator within an ensemble, whose preprocessor it shares."""

    class_name: str = field(name="class")
    parameters: dict[str, Any]
    target: Any
    learner: Any


class EnsembleRecord(Record):
    names: list[str]
    members: list[Any]  # each a MemberRecord, whose class determines its parts
    weights: list[float]
    sharpness: float


class LossRecord(Record):
    estimate: float
    low: float
    high: float
    method: str


class MetadataRecord(Record):
    target: str | None
    target_format: ColumnFormatRecord | None
    rows_per_group: float
    positive_index: Literal[0, 1]
    cost: float | None
    weight: str | None
    group_keys: tuple[str, ...]
    time: str | None
    baseline_scores: list[float] | None
    validation_loss: LossRecord | None


class ModelRecord(Record):
    class_name: str = field(name="class")
    parameters: dict[str, Any]  # the constructor's, whose names are public
    encoding: PreprocessorRecord
    target: Any  # the class determines the records of these two
    learner: Any
    metadata: MetadataRecord | None = None
    background: BackgroundRecord | None = None
