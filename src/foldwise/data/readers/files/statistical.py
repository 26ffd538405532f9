"""Reading Stata, SPSS and SAS files, with their value labels and declared missing codes."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.data.column import ColumnType
from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.raw_columns import (
    DictionaryColumn,
    RawColumn,
    convert_array,
    factorize,
)
from foldwise.data.readers.base import Reader
from foldwise.data.readers.files.row_ranges import RowRangeReader
from foldwise.data.readers.files.source import SourceFile, check_path_exists
from foldwise.data.readers.raw_table import EmptyTableError, RawTable, check_column_count
from foldwise.data.table import NameIndex
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

# By the suffix of pyreadstat's function: the program, and the start of its files.
_FORMATS = {
    "dta": ("Stata", rb"<stata_dta>|[f-s][\x00-\x02]\x01\x00"),
    "sav": ("SPSS", rb"\$FL[23]@"),
    "por": ("SPSS", rb"(?s).{40}ASCII SPSS PORT FILE"),
    "sas7bdat": ("SAS", rb"\0{12}\xc2\xea\x81\x60"),
    "xport": ("SAS", rb"HEADER RECORD\*{7}LIB"),
}


@dataclass(frozen=True)
class StatisticalReader(RowRangeReader):
    """A labelled variable is a category if all its values have labels, and otherwise a number."""

    file_format: str
    value_labels: dict[str, dict[Any, str]]  # by column name, then by code
    is_partition: bool = False  # if so, `value_labels` has only the categories

    def read(self) -> RawTable:
        columns = {}
        for name, cells in self._read_cells().items():
            is_category = name in self.value_labels and (
                self.is_partition or self._is_category(name, cells)
            )
            columns[name] = (
                _apply_labels(cells, self.value_labels[name])
                if is_category
                else convert_array(np.fromiter(cells, object, len(cells)), name)
            )
        return RawTable(columns)

    def split(self, partition_rows: int) -> list[Reader]:
        """All rows decide which variables are categories, as they do in memory."""
        labels = self.value_labels
        for reader in super().split(partition_rows):
            assert isinstance(reader, StatisticalReader)
            cells = reader._read_cells(usecols=list(labels)) if labels else {}
            labels = {name: labels[name] for name in cells if self._is_category(name, cells[name])}
        decided = replace(self, value_labels=labels, is_partition=True)
        return RowRangeReader.split(decided, partition_rows)

    def _read_cells(self, **options: Any) -> dict[str, list[Any]]:
        options |= {"row_offset": self.rows.start, "row_limit": len(self.rows)}
        return _read_file(self.source, self.file_format, **options)[0]

    def _is_category(self, name: str, cells: list[Any]) -> bool:
        expected, kinds = self.options.get_expected(name), self.options.kinds
        index = NameIndex(list(kinds)).find(name)
        if kind := expected.kind if expected else index is not None and list(kinds.values())[index]:
            return kind is ColumnType.category
        return all(cell in self.value_labels[name] or _is_missing(cell) for cell in set(cells))


def _is_missing(cell: Any) -> bool:
    return cell in (None, "") or cell != cell


def _apply_labels(cells: list[Any], labels: dict[Any, str]) -> RawColumn:
    """Return a category in the order of the codes. A value without a label is its own."""
    labelled = sorted(labels, key=lambda code: (isinstance(code, str), code))
    distinct, codes = factorize([None, *labelled, *(None if _is_missing(c) else c for c in cells)])
    texts = [labels.get(code, code) for code in distinct[1:]]
    return DictionaryColumn.from_categories(codes[1 + len(labelled) :] - 1, texts, is_ordered=True)


def open_statistical_file(source: SourceFile, path: Path, options: ParseOptions) -> Reader | None:
    """Return the reader, or None for any other format. `path` is the user's path of `source`."""
    with source.path.open("rb") as file:
        header = file.read(64)
    file_format = next(
        (key for key, (_, start) in _FORMATS.items() if re.match(start, header)), None
    )
    if file_format is None:
        return None
    _, metadata = _read_file(source, file_format, metadataonly=True)
    check_column_count(len(names := metadata.column_names))
    if (row_count := metadata.number_rows) is None:  # the header lacks it
        row_count = len(_read_file(source, file_format, usecols=names[:1])[0][names[0]])
    if not row_count:
        raise EmptyTableError
    label_sets = metadata.value_labels
    if file_format == "sas7bdat":  # its labels are in a catalog
        catalogs = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
        for catalog in [catalog for catalog in catalogs if catalog.is_file()][:1]:
            catalog_source = replace(source, path=catalog, name=quote_text(catalog, None))
            label_sets = _read_file(catalog_source, "sas7bcat")[1].value_labels
    label_names = metadata.variable_to_label.items()
    labels = {name: label_sets[key] for name, key in label_names if key in label_sets}
    return StatisticalReader(source, options, range(row_count), names, file_format, labels)


def _read_file(source: SourceFile, file_format: str, **options: Any) -> tuple[Any, Any]:
    """Return the cells by column name, and the metadata. Declared missing codes are NaN."""
    program = _FORMATS.get(file_format, ("SAS",))[0]
    try:
        import pyreadstat
    except ImportError:
        raise FoldwiseError(
            f"{source.name} is a file of {program}. To read it, run pip install "
            '"foldwise[readstat]".'
        ) from None
    check_path_exists(source.path)
    try:
        read = getattr(pyreadstat, f"read_{file_format}")
        return read(source.path, output_format="dict", **options)
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
    ) as error:
        raise FoldwiseError(
            f"{source.name} cannot be read as a file of {program}: {quote_text(error, 200)}. "
            "Export it again."
        ) from None
