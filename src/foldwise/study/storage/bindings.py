"""The result class behind each record of study.json, and results as JSON values."""

import math
from typing import Any

from foldwise.inspection.curves import BiasVariance, Importance, RiskCurve
from foldwise.inspection.diagnostics import Calibration, Confusion, Residuals, Roc
from foldwise.inspection.partial_dependence import PartialDependence
from foldwise.inspection.performance import Performance, PredictionBin
from foldwise.metrics.interval import Interval
from foldwise.report import results
from foldwise.store.schemas import study as schema
from foldwise.store.schemas.record import Binding, Bindings, encode

_LIMITS = ("estimate", "low", "high")


def encode_interval(interval: Interval) -> dict[str, Any]:
    return encode(interval, schema.IntervalRecord, RESULT_BINDINGS)


def encode_test_result(result: results.TestResult) -> dict[str, Any]:
    return encode(result, schema.TestResultRecord, RESULT_BINDINGS)


def _build_interval(**fields: Any) -> Interval:
    fields |= {name: math.inf for name in _LIMITS if fields[name] is None}
    return Interval(**fields)


def _extract_interval(interval: Interval) -> dict[str, Any]:
    limits = {name: getattr(interval, name) for name in _LIMITS}
    limits = {name: None if value == math.inf else value for name, value in limits.items()}
    return {**limits, "method": interval.method, "exact": interval.exact}


RESULT_BINDINGS: Bindings = {
    schema.IntervalRecord: Binding(_build_interval, _extract_interval),
    schema.ColumnSummaryRecord: Binding(results.ColumnSummary),
    schema.DatasetSummaryRecord: Binding(results.DatasetSummary),
    schema.CandidateResultRecord: Binding(results.CandidateResult),
    schema.ModelComparisonRecord: Binding(results.ModelComparison),
    schema.EffectRecord: Binding(results.Effect),
    schema.ResidualsRecord: Binding(Residuals),
    schema.ConfusionRecord: Binding(Confusion),
    schema.RocRecord: Binding(Roc),
    schema.CalibrationRecord: Binding(Calibration),
    schema.RiskCurveRecord: Binding(RiskCurve),
    schema.BiasVarianceRecord: Binding(BiasVariance),
    schema.ImportanceRecord: Binding(Importance),
    schema.PartialDependenceRecord: Binding(PartialDependence),
    schema.PredictionBinRecord: Binding(PredictionBin),
    schema.PerformanceRecord: Binding(Performance),
    schema.DiagnosticsRecord: Binding(results.Diagnostics),
    schema.StudyResultRecord: Binding(results.StudyResult),
    schema.TestResultRecord: Binding(results.TestResult),
}
