"""The base of the readers of formats that can skip to any row."""

from dataclasses import dataclass, replace

from foldwise.data.inference.options import ParseOptions
from foldwise.data.readers.base import Reader
from foldwise.data.readers.files.source import SourceFile


@dataclass(frozen=True)
class RowRangeReader(Reader):
    source: SourceFile
    options: ParseOptions
    rows: range
    names: list[str]  # of the columns

    def estimate_shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.names)

    def split(self, partition_rows: int) -> list[Reader]:
        source = replace(self.source, path=self.source.path.resolve())
        return [
            replace(self, source=source, rows=self.rows[start : start + partition_rows])
            for start in range(0, len(self.rows), partition_rows)
        ]
