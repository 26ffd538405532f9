"""The refusal of table formats whose directories also hold deleted and replaced rows."""

from collections.abc import Iterable
from pathlib import Path

from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

# By a pattern that matches inside the table's directory: the format, and its library.
_FORMATS = {
    "_delta_log": ("Delta Lake", "deltalake"),
    "metadata/[v0-9]*.metadata.json*": ("Apache Iceberg", "pyiceberg"),
    ".hoodie": ("Apache Hudi", "hudi"),
}


def check_table_formats(files: Iterable[Path]) -> None:
    """Raise FoldwiseError if any of a directory's `files` belongs to such a table."""
    directories = {file.parent for file in files}
    ancestors = {a for d in map(Path.resolve, directories) for a in (d, *d.parents)}
    for directory in sorted(ancestors):
        for pattern, (name, library) in _FORMATS.items():
            if any(directory.glob(pattern)):
                raise FoldwiseError(
                    f"{quote_text(directory, None)} is a table in the {name} format, whose files "
                    f"also hold deleted rows. Read it with the {library} package, and pass the "
                    "frame or export it to Parquet."
                )
