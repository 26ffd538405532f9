"""What a study found. `store/schemas/study.py` says how it is stored."""

from dataclasses import dataclass, field

from foldwise.inspection.curves import BiasVariance, Importance, RiskCurve
from foldwise.inspection.diagnostics import Calibration, Confusion, Residuals, Roc
from foldwise.inspection.partial_dependence import PartialDependence
from foldwise.inspection.performance import Performance
from foldwise.metrics.interval import Interval
from foldwise.report import wording
from foldwise.table_formats import Document, HtmlResult, render_html

# By section of the page, the fields of each rendered figure. A test does not change them.
Figures = dict[str, list[dict[str, str]]]


@dataclass(frozen=True)
class CandidateResult:
    """The cross-validated loss of one candidate model.

    Attributes
    ----------
    name : str
        The candidate, such as "linear".
    settings : str
        What its own cross-validation selected, in words.
    risk : Interval
        Its log loss, RMSE or mean deviance.
    excess : Interval
        Its risk minus the best candidate's, paired by row.
    """

    name: str
    settings: str
    risk: Interval
    excess: Interval


@dataclass(frozen=True)
class ModelComparison(HtmlResult):
    """The result of model selection. Index it by a candidate's name.

    Attributes
    ----------
    loss : str
        "log_loss", "rmse" or "deviance".
    folds : int
        The number of folds.
    candidates : list[CandidateResult]
        From simple to complex. The baseline is first.
    not_fitted : dict[str, str]
        By name, why a candidate failed or was skipped.
    chosen : str
        The name of the selected candidate.
    best : str
        The name of the candidate with the lowest loss.
    reference : CandidateResult or None
        Boosted trees, whether or not they were a candidate. Their excess is over the selected one.
    simplest : str or None
        The name of the simplest candidate within one standard error of the best. Format 1 has none.
    ensemble_weights : dict[str, float]
        The weight of each member of the ensemble, by name.
    """

    loss: str
    folds: int
    candidates: list[CandidateResult]
    not_fitted: dict[str, str]
    chosen: str
    best: str
    reference: CandidateResult | None = None
    simplest: str | None = None
    ensemble_weights: dict[str, float] = field(default_factory=dict)

    @property
    def separate_reference(self) -> CandidateResult | None:
        """`reference`, unless the trees are among the candidates."""
        names = [candidate.name for candidate in self.candidates]
        return self.reference if self.reference and self.reference.name not in names else None

    def __getitem__(self, name: str) -> CandidateResult:
        return {candidate.name: candidate for candidate in self.candidates}[name]

    def __repr__(self) -> str:
        return wording.format_document(self._build_document())

    def _build_document(self) -> Document:
        return wording.tabulate_comparison(self)


@dataclass(frozen=True)
class Effect:
    """One term of the linear candidate, on the scale of the family's link.

    Attributes
    ----------
    term : str
        The name of the term.
    reference_level : str or None
        For a level or another indicator, what it is compared with.
    coefficient : float
        Per unit of the term.
    scale : float
        The term's standard deviation.
    target_class : str or None
        The class whose odds the coefficient changes.
    low : float or None
        The lower limit of the coefficient's 95% interval, where one is valid.
    high : float or None
        Its upper limit.
    collinear_with : str or None
        For a collinear term, the term that it most depends on.
    is_mean_ratio : bool
        Whether the coefficient is the logarithm of a factor on the predicted mean.
    rows : int or None
        The number of training rows at a level, or with a value of a number. Format 1 has none.
    level : str or None
        For a date, whose terms are one effect, the date that is compared with `reference_level`.
    """

    term: str
    reference_level: str | None
    coefficient: float
    scale: float
    target_class: str | None
    low: float | None = None
    high: float | None = None
    collinear_with: str | None = None
    is_mean_ratio: bool = False
    rows: int | None = None
    level: str | None = None

    @property
    def size(self) -> float:
        return self.coefficient * self.scale


@dataclass(frozen=True)
class ColumnSummary:
    """How one column was read and used.

    Attributes
    ----------
    name : str
        The name of the column.
    kind : str
        Its type, such as "number".
    missing : int
        The number of missing cells among the training rows.
    role : str
        "target", "input", "group", "time", "weight", "exposure", "offset", or why it is dropped.
    notes : list[str]
        Remarks on its parsing and encoding.
    """

    name: str
    kind: str
    missing: int
    role: str
    notes: list[str]


@dataclass(frozen=True)
class DatasetSummary(HtmlResult):
    """How the table was read and split.

    Attributes
    ----------
    source : str
        The name of the file, or "a data frame".
    target : str
        The name of the target column.
    task : str
        "regression" or "classification".
    task_reason : str or None
        The evidence for the task, if it was inferred.
    classes : list[str]
        The class labels. Of two, the second is the positive class.
    training_rows : int
        The number of training rows.
    sealed_rows : int
        The number of test rows.
    unlabelled_rows : int
        The number of rows dropped for a missing target.
    columns : list[ColumnSummary]
        One entry for each column of the table.
    notes : list[str]
        Remarks on the table as a whole.
    group : str or None
        The name of the group column.
    time : str or None
        The name of the time column.
    weight : str or None
        The name of the weight column.
    cost : float or None
        The cost of a false negative, relative to a false positive.
    positive_first : bool
        Whether the model's `classes_` has the two classes in the reverse order.
    group_columns : list[str]
        With no `group`, rows that are equal in these columns form a group.
    is_split_detected : bool
        Whether the data, and no option, gave the groups or the time.
    is_stratified : bool
        Whether the test set was drawn by class.
    split_reason : str or None
        The evidence for the split, if it was not given.
    exposure : str or None
        The name of the exposure column.
    offset : str or None
        The name of the offset column.
    formula : str or None
        The terms of the linear model, if they were given.
    family : str or None
        The family of a regression, after the fit.
    family_shape : dict[str, float]
        Its `theta` or its `power`.
    family_reason : str or None
        The evidence for the family, if it was not given.
    threshold_goal : str or None
        What the threshold was set for, if not for a cost. `cost` is then the ratio that it implies.
    """

    source: str
    target: str
    task: str
    task_reason: str | None
    classes: list[str]
    training_rows: int
    sealed_rows: int
    unlabelled_rows: int
    columns: list[ColumnSummary]
    notes: list[str]
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    cost: float | None = None
    positive_first: bool = False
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

    @property
    def split(self) -> str:
        """Return "random", "copies", "groups", "time" or "time and groups"."""
        if self.target in self.group_columns:
            return "copies"
        has_groups = self.group is not None or bool(self.group_columns)
        if self.time is None:
            return "groups" if has_groups else "random"
        return "time and groups" if has_groups else "time"

    @property
    def threshold(self) -> float | None:
        """The probability of the positive class above which it is predicted, if a cost sets one."""
        return None if self.cost is None else 1 / (1 + self.cost)

    @property
    def dropped_columns(self) -> dict[str, str]:
        """Why, by the column's name."""
        used_roles = ("input", "target", "group", "time", "weight", "exposure", "offset")
        return {c.name: c.role for c in self.columns if c.role not in used_roles}

    def __repr__(self) -> str:
        return "\n".join(wording.describe_dataset(self))

    def _build_document(self) -> Document:
        heading, *notes = wording.describe_dataset(self)
        return Document(heading, [], notes)


@dataclass(frozen=True)
class Diagnostics:
    """Diagnostics of the selected candidate. Each is None where it does not apply.

    Attributes
    ----------
    residuals : Residuals or None
        Out-of-fold residuals, for regression.
    confusion : Confusion or None
        The out-of-fold confusion matrix.
    roc : Roc or None
        The out-of-fold ROC curve, for two classes.
    calibration : Calibration or None
        The calibration of the out-of-fold probabilities.
    curves : list[RiskCurve]
        The risk over each candidate's α, degree or epochs.
    training_risk : float or None
        The loss on the training rows.
    learning : RiskCurve or None
        The learning curve, which `Study.diagnose` adds.
    bias_variance : BiasVariance or None
        The decomposition of the error, which `Study.diagnose` adds.
    importance : Importance or None
        The permutation importance of up to 24 columns, on out-of-fold rows.
    partial_dependence : list[PartialDependence]
        The mean prediction along each of the most important columns.
    performance : Performance or None
        The out-of-fold metrics and deciles that open the report.
    """

    residuals: Residuals | None = None
    confusion: Confusion | None = None
    roc: Roc | None = None
    calibration: Calibration | None = None
    curves: list[RiskCurve] = field(default_factory=list)
    training_risk: float | None = None
    learning: RiskCurve | None = None
    bias_variance: BiasVariance | None = None
    importance: Importance | None = None
    partial_dependence: list[PartialDependence] = field(default_factory=list)
    performance: Performance | None = None

    def _repr_html_(self) -> str:
        parts = [
            self.performance,
            self.importance,
            *self.partial_dependence,
            self.confusion,
            self.calibration,
            self.learning,
            self.bias_variance,
        ]
        return "".join(part._repr_html_() for part in parts if part)


@dataclass(frozen=True)
class StudyResult:
    """The result of one fit. Nothing in it is measured on the test set.

    Attributes
    ----------
    model : str
        The SHA-256 of the model file.
    reading : DatasetSummary
        How the table was read and split.
    ladder : ModelComparison
        The comparison of the candidates.
    findings : list[str]
        Warnings about the data.
    effects : list[Effect]
        The linear candidate's largest effects, in descending order.
    diagnostics : Diagnostics
        Those of the selected candidate.
    command : str
        The command that repeats the fit.
    seed : int
        The seed of the split, the folds and the networks.
    versions : dict[str, str]
        The versions of foldwise, Python and the numerical libraries.
    effects_note : str
        How the effects' intervals were computed, or why there are none.
    baseline_scores : list[float] or None
        The baseline's raw scores. Format 1 has none.
    allows_for_persistence : bool
        Whether test intervals widen for errors that persist in time. False for format 1.
    """

    model: str
    reading: DatasetSummary
    ladder: ModelComparison
    findings: list[str]
    effects: list[Effect]
    diagnostics: Diagnostics
    command: str
    seed: int
    versions: dict[str, str]
    effects_note: str = ""
    baseline_scores: list[float] | None = None
    allows_for_persistence: bool = True

    def __repr__(self) -> str:
        return "\n\n".join([*self.findings, str(self.reading), str(self.ladder)])

    def _repr_html_(self) -> str:
        findings = [Document("Warnings", [], self.findings)] if self.findings else []
        parts = self.reading, self.ladder, self.diagnostics.performance, self.diagnostics.importance
        return "".join(map(render_html, [*findings, *(p._build_document() for p in parts if p)]))


@dataclass(frozen=True)
class TestResult(HtmlResult):
    """One model's results on the test set.

    Attributes
    ----------
    model : str
        The SHA-256 of the model file.
    candidate : str
        The name of its candidate.
    rows : int
        The number of test rows.
    looks : int
        The number of models evaluated on them so far, this one included.
    metrics : dict[str, Interval]
        By name, each metric with its 95% interval.
    notes : list[str]
        Findings that bear on the metrics.
    hoeffding : Interval or None
        Hoeffding's interval of the error rate. The other losses are unbounded.
    baseline : dict[str, Interval]
        The baseline's metrics on the same rows.
    performance : Performance or None
        The point estimates and deciles that open the report. A streamed test set gives a sample.
    """

    model: str
    candidate: str
    rows: int
    looks: int
    metrics: dict[str, Interval]
    notes: list[str]
    hoeffding: Interval | None = None
    baseline: dict[str, Interval] = field(default_factory=dict)
    performance: Performance | None = None

    def __repr__(self) -> str:
        return wording.format_document(self._build_document())

    def _build_document(self) -> Document:
        return wording.tabulate_test_result(self)
