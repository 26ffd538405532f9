"""The design matrix of a linear model. The key "type" of a derived term selects its record."""

from foldwise.store.schemas.record import Record, Tensor


class NumericTermRecord(Record):
    origin: Tensor


class OneHotTermRecord(Record, tag="one_hot"):
    frequencies: tuple[Tensor, ...]


class PolynomialTermRecord(Record, tag="polynomial"):
    degree: int
    centers: Tensor
    scales: Tensor | None


class ExpressionRecord(Record):
    operation: str
    operands: tuple["ExpressionRecord", ...]
    column: str
    constant: float
    text: str


class PiecewisePolynomialRecord(Record):
    breaks: Tensor
    origins: Tensor
    coefficients: Tensor


class TransformRecord(Record):
    expression: ExpressionRecord
    basis: PiecewisePolynomialRecord | None


class FactorRecord(Record):
    name: str
    labels: tuple[str, ...]
    sources: tuple[int, ...]
    is_categorical: bool
    index: int
    reference: int | None


class ProductRecord(Record):
    term: str
    factors: tuple[int, ...]
    is_reduced: tuple[bool, ...]


class FormulaTermRecord(Record, tag="formula"):
    feature_columns: tuple[str, ...]
    frequencies: tuple[Tensor, ...]
    transforms: tuple[TransformRecord, ...]
    factors: tuple[FactorRecord, ...]
    products: tuple[ProductRecord, ...]
    origin: Tensor
    has_intercept: bool


class TextTermRecord(Record, tag="text"):
    means: tuple[Tensor, ...]
    mean_row_nonzeros: int


DerivedTermRecord = OneHotTermRecord | PolynomialTermRecord | FormulaTermRecord | TextTermRecord


class DesignRecord(Record):
    numeric_term: NumericTermRecord
    derived_terms: tuple[DerivedTermRecord, ...]
