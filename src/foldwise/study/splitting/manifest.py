"""The record of a study's split."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from foldwise.data.hashing import splitmix64
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.study.splitting.roles import Roles
from foldwise.study.splitting.split import Split, TrainTestSplit


@dataclass(frozen=True)
class SplitManifest:
    """A split, and all that it depends on. Equal manifests have the same test set."""

    fingerprint: str
    target: str
    group: str | None
    time: str | None
    test_size: float
    seed: int
    test_checksum: str  # a checksum of the test rows' indices
    group_columns: list[str] = field(default_factory=list)
    is_stratified: bool = False
    is_detected: bool = field(default=False, compare=False)

    @classmethod
    def from_split(cls, split: Split, test_size: float, seed: int, is_stratified: bool) -> Self:
        table, roles = split.table, split.roles
        checksum = split.subsets.map_reduce(_compute_checksum, table.partition_offsets) % 2**64
        names = (roles.target, roles.group, roles.time)
        rule = list(roles.group_columns), is_stratified, roles.is_detected
        return cls(table.fingerprint, *names, test_size, seed, f"{checksum:016x}", *rule)

    def draw(self, table: PartitionedTable, roles: Roles) -> Split:
        """Repeat this manifest's draw."""
        return Split.draw(table, roles, self.test_size, self.seed, is_stratified=self.is_stratified)

    def require_same_split(self, previous_manifest: "SplitManifest", directory: Path) -> None:
        if self.fingerprint != previous_manifest.fingerprint:
            cause, remedy = "other data", "Use the original table"
        elif self.target != previous_manifest.target:
            cause, remedy = f"the target {quote_text(previous_manifest.target)}", "Use that target"
        elif self == previous_manifest:
            return
        elif self._format_options() != previous_manifest._format_options():
            cause, remedy = previous_manifest._format_options(), "Use just those"
        else:
            cause, remedy = "different column types", "Use the same --kind"
        raise FoldwiseError(
            f"The study {directory} was split with {cause}, so this fit could train on its test "
            f"rows. {remedy}, or start a new study with --out."
        )

    def _format_options(self) -> str:
        columns_by_role = {"group": self.group, "time": self.time}
        options = [
            f" --{role} {quote_text(name, None)}" for role, name in columns_by_role.items() if name
        ]
        options = [" --split auto"] if self.is_detected else options
        return f"--seed {self.seed} --test-size {self.test_size}{''.join(options)}"


def _compute_checksum(subsets: TrainTestSplit, offset: int) -> int:
    return int(splitmix64((subsets.test.indices + offset + 1).astype(np.uint64)).sum())
