"""A table that a study stores."""

from msgspec import field

from foldwise.store.schemas.record import Record, Tensor


class ColumnFormatRecord(Record):
    decimal: str | None
    unit: str
    date_order: str | None
    date_format: str | None = field(name="date_form")
    coerce_errors: bool = field(name="forgiving")
    na_values: tuple[str, ...] = ()
    has_own_decimal: bool = False
    time_zone: str | None = None
    rules_version: int = 1


class ColumnRecord(Record):
    name: str
    kind: str
    values: Tensor
    levels: Tensor  # UTF-8 JSON, since identifiers and free text can outgrow a file's header
    column_format: ColumnFormatRecord = field(name="spelling")
    notes: tuple[str, ...]
    declared_order: tuple[str, ...] = ()


class TableRecord(Record):
    row_count: int = field(name="rows")
    columns: tuple[ColumnRecord, ...]
    notes: tuple[str, ...]
