"""The expected schema and the user's overrides, which guide type inference."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from foldwise.data.column import DEFAULT_FORMAT, ColumnFormat, ColumnType, normalize_column_name
from foldwise.data.table import NameIndex


class ExpectedColumn(Protocol):
    """The type, format and labels that a column is expected to have. Encoders implement it."""

    @property
    def kind(self) -> ColumnType: ...
    @property
    def column_format(self) -> ColumnFormat: ...
    @property
    def labels(self) -> Collection[str]: ...


@dataclass(frozen=True)
class ColumnSchema:
    """An `ExpectedColumn` that comes from a sample of the table, not from a fitted model."""

    kind: ColumnType
    column_format: ColumnFormat = DEFAULT_FORMAT
    labels: Collection[str] = ()


@dataclass(frozen=True)
class ParseOptions:
    expected: Mapping[str, ExpectedColumn] | None = (
        None  # the training schema, when reading new rows
    )
    unused: Collection[str] = ()  # columns whose parse errors are ignored
    decimal: str | None = None
    date_order: str | None = None
    kinds: Mapping[str, ColumnType] = field(default_factory=dict)  # type overrides
    kept: Collection[str] = ()  # columns that are also returned unparsed
    required: Collection[str] = ()  # columns whose absence is an error before type inference
    delimiter: str | None = None  # of the source, if it is delimited text
    header_row: int | None = None  # counted from 1; 0 if there is none, and None to detect it
    na_values: tuple[str, ...] = ()  # the user's missing-value markers
    rules_version: int = 2  # 1 to infer the types and values that a format-1 study was split on

    @cached_property
    def _expected_index(self) -> tuple[NameIndex, list[ExpectedColumn]]:
        expected = self.expected or {}
        return NameIndex(list(expected)), list(expected.values())

    @cached_property
    def has_format_1_rules(self) -> bool:
        """Whether the rows are for a format-1 model or study, and must be read as it read them."""
        formats = (column.column_format for column in (self.expected or {}).values())
        return self.rules_version < 2 or any(f.rules_version < 2 for f in formats)

    def get_expected(self, name: str) -> ExpectedColumn | None:
        if not self.expected:
            return None
        names, columns = self._expected_index
        index = names.find(name)
        return None if index is None else columns[index]

    @cached_property
    def _shared_na_values(self) -> list[str]:
        """The markers of all expected columns, which also apply to others such as the target."""
        lists = [column.column_format.na_values for column in (self.expected or {}).values()]
        return [text for text in lists[0] if all(text in texts for texts in lists)] if lists else []

    def get_na_values(self, name: str) -> tuple[str, ...]:
        """Return the markers of the column `name`, including those given as COLUMN=TEXT."""
        if not (self.expected or self.na_values):
            return ()
        expected = self.get_expected(name)
        remembered = expected.column_format.na_values if expected else self._shared_na_values
        pairs = (text.split("=", 1) for text in self.na_values if "=" in text)
        specific = [text for column_name, text in pairs if _contains_name([column_name], name)]
        return tuple(dict.fromkeys([*remembered, *self.na_values, *specific]))

    def has_expected_label(self, cells: Iterable[tuple[str, str]]) -> bool:
        """Return True if a (column name, text) pair is a training label, so its row is data."""
        return any(
            (expected := self.get_expected(name)) and text in expected.labels
            for name, text in cells
        )

    def is_needed(self, name: str) -> bool:
        if self.expected is not None:
            return self.get_expected(name) is not None
        return not _contains_name(self.unused, name)

    def is_kept(self, name: str) -> bool:
        return _contains_name(self.kept, name)

    def needs_text(self, name: str) -> bool:
        """Return True if converting the column during the scan could lose information."""
        return self.is_kept(name) or _contains_name(self.kinds, name)


def _contains_name(names: Collection[str], name: str) -> bool:
    return bool(names) and normalize_column_name(name) in map(normalize_column_name, names)
