"""Read and encode only the columns that a formula uses."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from foldwise.data.column import Array, Column, ColumnType
from foldwise.data.column_statistics import ColumnStatistics
from foldwise.data.features import as_dense
from foldwise.data.readers.frames import Frame, as_frame
from foldwise.data.readers.read import read_table
from foldwise.data.table import NameIndex, Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.preprocessing.arrays import convert_array_to_table, make_default_names
from foldwise.preprocessing.encoders import CategoryEncoder
from foldwise.preprocessing.formula.factors import Categorical
from foldwise.preprocessing.formula.fitting import MAX_COLUMNS
from foldwise.preprocessing.formula.parser import Formula, parse_formula
from foldwise.preprocessing.input_validation import validate_inputs
from foldwise.preprocessing.preprocessor import DROP_REASONS, NOT_IN_FORMULA, Preprocessor


def read_training_data(
    formula: str, X: Any, y: Any, reserved: Collection[str] = ()
) -> tuple[Table | Array, tuple[str, ...] | None, Any]:
    """Return the inputs, the names of X's columns if it has any, and the target.

    Of a frame, only the formula's columns and the `reserved` ones are read. Those have another
    role, and are not among the names. The target is `y` or, if that is None, the left side.
    """
    frame = None if isinstance(X, Table) else as_frame(X)
    if frame is not None:
        names = tuple(frame.columns)
    elif isinstance(X := validate_inputs(X), Table):
        names = X.names
    else:
        X, names = as_dense(X), make_default_names(X.shape[1])
    name_index = NameIndex(names)
    reserved = {names[i] for name in reserved if (i := name_index.find(name)) is not None}
    parsed = check_formula(formula, names, reserved)
    if y is None:
        if parsed.target is None:
            raise FoldwiseError(
                'y is None, and the formula has no left side. Pass y, or write "target ~ ...".'
            )
        index = name_index.index(parsed.target)
        if frame is not None:
            y = frame.columns[names[index]]
        else:
            y = X.columns[index] if isinstance(X, Table) else X[:, index]
    if frame is not None:
        needed = parsed.columns | reserved
        X = _read_columns(frame, [name for name in names if name in needed])
    return X, tuple(n for n in names if n not in reserved) if isinstance(X, Table) else None, y


def _read_columns(frame: Frame, names: list[str]) -> Table:
    # As in statsmodels, pandas' first declared level is the reference even if they are unordered.
    columns = {
        name: cells.cat.as_ordered() if str(getattr(cells, "dtype", "")) == "category" else cells
        for name, cells in frame.columns.items()
        if name in names
    }
    return read_table(replace(frame, columns=columns))


def check_formula(formula: str, names: Sequence[str], reserved: Collection[str] = ()) -> Formula:
    """Parse `formula`. Raise FoldwiseError if it has an unknown name, or uses a `reserved` one."""
    parsed, name_index = parse_formula(formula, names, reserved), NameIndex(names)
    for name in parsed.written_columns:
        try:
            name_index.index(name)
        except FoldwiseError as error:
            raise FoldwiseError(f"The formula names an unknown column. {error}") from None
    _require_inputs(parsed, set(names).difference(reserved))
    return parsed


def _require_inputs(formula: Formula, inputs: Collection[str]) -> None:
    if conflicts := formula.columns.difference(inputs):
        raise FoldwiseError(
            f"The formula uses {quote_text(min(conflicts))}, which is dropped or has another role, "
            "such as the exposure or the group. Remove it from the formula, or use a copy of it."
        )


def fit_preprocessor(
    formula: str,
    data: Table | Array,
    names: Sequence[str] | None = None,
    statistics: Mapping[str, ColumnStatistics] | None = None,
    count_all_labels: Callable[[str], ColumnStatistics] | None = None,
) -> Preprocessor:
    """Fit an encoder for each use of a column: as a number, as a category, or both.

    `names` lists all columns, if `data` has only some. If `data` is a sample, `statistics`
    describes all rows, and `count_all_labels(name)` counts a column's labels in them.
    """
    has_names = isinstance(data, Table)
    if not isinstance(data, Table):
        data = convert_array_to_table(data, make_default_names(data.shape[1]))
    names, columns = tuple(names or data.names), {column.name: column for column in data.columns}
    unusable = {
        name: DROP_REASONS[kind]
        for name, column in columns.items()
        if (kind := ColumnType.empty if column.is_empty else column.kind) in DROP_REASONS
    }
    parsed = parse_formula(formula, names, unusable)
    _require_inputs(parsed, columns)
    numeric, categorical = _classify_columns(parsed, columns)
    numbers = [
        column if column.kind is ColumnType.date else replace(column, kind=ColumnType.number)
        for name, column in columns.items()
        if name in numeric
    ]
    category_encoders = tuple(
        _fit_category_encoder(
            column, count_all_labels(name) if count_all_labels else count_labels(column)
        )
        for name, column in columns.items()
        if name in categorical
    )
    # "." would have included an unusable column, so its own reason explains why it is dropped.
    requested = parse_formula(formula, names).columns if unusable else set()
    dropped_columns = {
        name: unusable[name] if name in requested else NOT_IN_FORMULA
        for name in names
        if name not in numeric and name not in categorical
    }
    return replace(
        Preprocessor.fit(Table(tuple(numbers), data.row_count), statistics, "unpenalized"),
        names=names,
        category_encoders=category_encoders,
        dropped_columns=dropped_columns,
        has_names=has_names,
    )


def _classify_columns(formula: Formula, columns: Mapping[str, Column]) -> tuple[set[str], set[str]]:
    """Return the names of the columns that are used as numbers, and as categories."""
    numeric, categorical = set[str](), set[str]()
    for factor in formula.factors:
        for name in factor.expression.columns:
            column, has_labels = columns[name], columns[name].levels is not None
            is_categorical = isinstance(factor.encoding, Categorical)
            is_categorical |= factor.is_plain_column and has_labels
            prefix = f"The formula's {quote_text(factor.text)} uses column {quote_text(name)}"
            if column.is_empty:
                raise FoldwiseError(f"{prefix}, which is empty. Remove it from the formula.")
            if has_labels and not is_categorical:
                raise FoldwiseError(
                    f"{prefix}, which holds labels. Convert it to numbers, or use it without a "
                    "transform."
                )
            if is_categorical and column.kind is ColumnType.date:
                raise FoldwiseError(
                    f"{prefix}, which holds dates. Convert it to a categorical type "
                    "(--kind COLUMN=category)."
                )
            (categorical if is_categorical else numeric).add(name)
    return numeric, categorical


def count_labels(column: Column) -> ColumnStatistics:
    """Return the statistics of `column` as a category, or raise FoldwiseError if it is too wide."""
    statistics = ColumnStatistics.from_column(column, labels=True)
    if len(statistics.label_counts) > MAX_COLUMNS:
        raise FoldwiseError(
            f"The formula uses {quote_text(column.name)} as a category, but it has over "
            f"{MAX_COLUMNS:,} levels, which is the limit. Group its values."
        )
    return statistics


def _fit_category_encoder(column: Column, statistics: ColumnStatistics) -> CategoryEncoder:
    """Every label gets its own level, as a formula states the model exactly."""
    if column.levels is not None:
        labels = tuple(dict.fromkeys([*column.levels, *statistics.label_counts]))
    else:
        labels = tuple(sorted(statistics.label_counts, key=float))
    encoder = CategoryEncoder.fit(replace(column, levels=labels), statistics, max_level_count=None)
    if column.levels is not None:
        return encoder
    return replace(encoder, kind=ColumnType.number, column_format=column.column_format)
