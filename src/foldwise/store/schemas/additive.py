"""The fitted values of an additive model. `foldwise.additive` describes the fields."""

from foldwise.store.schemas.record import Record, Tensor


class SplineAxisRecord(Record, tag="spline"):
    feature: int
    knots: Tensor


class LevelAxisRecord(Record, tag="levels"):
    feature: int
    size: int


class AdditiveTermRecord(Record):
    axis_indices: tuple[int, ...]
    coefficients: Tensor
    slopes: Tensor | None = None


class AdditiveModelRecord(Record):
    intercept: Tensor
    axes: tuple[SplineAxisRecord | LevelAxisRecord, ...]
    terms: tuple[AdditiveTermRecord, ...]


class TermStatisticsRecord(Record):
    grids: tuple[Tensor, ...]
    frequencies: tuple[Tensor, ...]
    standard_errors: Tensor | None
    degrees_of_freedom: float
    standard_deviation: float
    p_value: float | None = None


class AdditiveRecord(Record):
    model: AdditiveModelRecord
    statistics: list[TermStatisticsRecord]
    smoothing: float
    interaction_limit: int
    test_obstacle: str | None = None
