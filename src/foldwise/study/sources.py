"""The types of a study's table and cluster, whose libraries need not be installed."""

from typing import TYPE_CHECKING, Union

from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.table import Table
from foldwise.store.states import FilePath

if TYPE_CHECKING:
    from distributed import Client
    from narwhals.typing import IntoFrame

TableSource = Union[FilePath, Table, PartitionedTable, "IntoFrame"]
Cluster = Union[str, "Client"]
