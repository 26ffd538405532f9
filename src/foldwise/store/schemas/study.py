"""study.json. docs/commands.md says what each key means."""

from msgspec import field

from foldwise.store.schemas.record import Record


class IntervalRecord(Record):
    estimate: float | None  # JSON has no infinity, so that is null
    low: float | None
    high: float | None
    method: str
    exact: bool


class SplitManifestRecord(Record):
    fingerprint: str
    target: str
    group: str | None
    time: str | None
    test_size: float
    seed: int
    test_checksum: str = field(name="rows")
    group_columns: list[str] = field(default_factory=list)
    is_stratified: bool = False
    is_detected: bool = False


class DataSourceRecord(Record):
    path: str | None
    unused: list[str]
    kinds: dict[str, str] | None
    sheet: str | None
    encoding: str | None
    decimal: str | None
    date_order: str | None
    header: str | None = None
    delimiter: str | None = None
    na_values: list[str] = field(default_factory=list)
    table: str | None = None
    rules_version: int = 1


class ColumnSummaryRecord(Record):
    name: str
    kind: str
    missing: int
    role: str
    notes: list[str]


class DatasetSummaryRecord(Record):
    source: str
    target: str
    task: str
    task_reason: str | None = field(name="guess")
    classes: list[str]
    training_rows: int
    sealed_rows: int
    unlabelled_rows: int
    columns: list[ColumnSummaryRecord]
    notes: list[str]
    group: str | None
    time: str | None
    weight: str | None
    cost: float | None
    positive_first: bool
    group_columns: list[str] = field(default_factory=list)
    is_split_detected: bool = False
    is_stratified: bool = False
    split_reason: str | None = None
    exposure: str | None = None
    offset: str | None = None
    formula: str | None = None
    family: str | None = None
    family_shape: dict[str, float] = field(default_factory=dict)
    family_reason: str | None = None
    threshold_goal: str | None = None


class CandidateResultRecord(Record):
    name: str
    settings: str
    risk: IntervalRecord
    excess: IntervalRecord


class ModelComparisonRecord(Record):
    loss: str
    folds: int
    candidates: list[CandidateResultRecord] = field(name="rungs")
    not_fitted: dict[str, str]
    chosen: str
    best: str
    reference: CandidateResultRecord | None
    simplest: str | None = None
    ensemble_weights: dict[str, float] = field(default_factory=dict)


class EffectRecord(Record):
    term: str
    reference_level: str | None = field(name="against")
    coefficient: float
    scale: float
    target_class: str | None = field(name="toward")
    low: float | None
    high: float | None
    collinear_with: str | None = field(name="moves_with")
    is_mean_ratio: bool = False
    rows: int | None = None
    level: str | None = None


class ResidualsRecord(Record):
    predicted: list[float]
    actual: list[float]
    median_absolute_residual: float = field(name="median_miss")
    upper_decile_absolute_residual: float = field(name="large_miss")
    quintile_centers: list[float] = field(name="fifth_centres")
    quintile_absolute_residuals: list[float] = field(name="fifth_misses")


class ConfusionRecord(Record):
    classes: list[str]
    counts: list[list[int]]
    totals: list[int]
    accuracy: float


class RocRecord(Record):
    false_positive_rates: list[float] = field(name="false_alarms")
    true_positive_rates: list[float] = field(name="hits")
    area: float


class CalibrationRecord(Record):
    stated: list[float]
    observed: list[float]
    rows: list[int]


class RiskCurveRecord(Record):
    setting: str
    loss: str
    values: list[int | float]
    training: list[float]
    validation: list[float]
    low: list[float]
    high: list[float]
    chosen: int | float | None
    reading: str


class BiasVarianceRecord(Record):
    loss: str
    error: float
    bias: float
    variance: float
    noise: float | None
    resamples: int


class ImportanceRecord(Record):
    loss: str
    columns: list[str]
    rises: list[IntervalRecord]


class PartialDependenceRecord(Record):
    column: str
    component: str | None
    target_class: str | None
    grid: list[float]
    labels: list[str]
    predictions: list[float]
    rows: list[int]
    low: list[float]
    high: list[float]


class PredictionBinRecord(Record):
    fraction: float
    predicted: float
    actual: float


class PerformanceRecord(Record):
    rows: int
    metrics: dict[str, float]
    baseline: dict[str, float]
    bins: list[PredictionBinRecord]


class DiagnosticsRecord(Record):
    residuals: ResidualsRecord | None
    confusion: ConfusionRecord | None
    roc: RocRecord | None
    calibration: CalibrationRecord | None
    curves: list[RiskCurveRecord]
    training_risk: float | None
    learning: RiskCurveRecord | None
    bias_variance: BiasVarianceRecord | None
    importance: ImportanceRecord | None
    partial_dependence: list[PartialDependenceRecord] = field(default_factory=list)
    performance: PerformanceRecord | None = None


class StudyResultRecord(Record):
    model: str
    reading: DatasetSummaryRecord
    ladder: ModelComparisonRecord
    findings: list[str]
    effects: list[EffectRecord]
    diagnostics: DiagnosticsRecord
    command: str
    seed: int
    versions: dict[str, str]
    effects_note: str = ""
    baseline_scores: list[float] | None = None
    allows_for_persistence: bool = False


class TestResultRecord(Record):
    model: str
    candidate: str = field(name="rung")
    rows: int
    looks: int
    metrics: dict[str, IntervalRecord]
    notes: list[str]
    hoeffding: IntervalRecord | None
    baseline: dict[str, IntervalRecord] = field(default_factory=dict)
    performance: PerformanceRecord | None = None


class StudyManifestRecord(Record):
    split: SplitManifestRecord = field(name="seal")
    fits: list[StudyResultRecord]
    test_results: list[TestResultRecord] = field(name="looks")
    refits: dict[str, str]
    source: DataSourceRecord | None = field(name="origin")
    read_options: DataSourceRecord | None
