"""The interface of readers, and the readers that do not depend on a format."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from foldwise.data.readers.raw_table import RawTable, concatenate_raw_tables


class Reader(ABC):
    """A lazy source of rows: a file, a frame, or a range of either. It can be pickled."""

    @abstractmethod
    def read(self) -> RawTable: ...

    @abstractmethod
    def estimate_shape(self) -> tuple[int, int]:
        """Return the approximate row count and column count."""

    def split(self, partition_rows: int) -> "list[Reader]":
        """Return readers of about `partition_rows` rows each, if the format can be split."""
        return [self]

    def keep_as_text(self, names: Collection[str]) -> "Reader":
        """Return a reader that does not convert the columns `names` to numbers."""
        return self


@dataclass(frozen=True)
class InMemoryReader(Reader):
    """Holds a table whose format cannot be read in ranges."""

    table: RawTable

    def read(self) -> RawTable:
        return self.table

    def estimate_shape(self) -> tuple[int, int]:
        return self.table.row_count, len(self.table.columns)


@dataclass(frozen=True)
class ConcatenatedReader(Reader):
    """Reads all the `readers` of a table as one partition."""

    readers: Sequence[Reader]

    def read(self) -> RawTable:
        table = concatenate_raw_tables([reader.read() for reader in self.readers])
        return replace(table.drop_margin_columns(), relative_path=None)

    def estimate_shape(self) -> tuple[int, int]:
        return estimate_total_shape(self.readers)

    def keep_as_text(self, names: Collection[str]) -> Reader:
        return ConcatenatedReader([reader.keep_as_text(names) for reader in self.readers])


def estimate_total_shape(readers: Sequence[Reader]) -> tuple[int, int]:
    """Return the approximate shape of the concatenated rows of `readers`."""
    row_counts, column_counts = zip(*(reader.estimate_shape() for reader in readers), strict=True)
    return sum(row_counts), max(column_counts)
