"""From the options, the data and an earlier fit to the roles that split a study's rows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from foldwise.data.copies import MIN_COPY_FRACTION, count_repeats
from foldwise.data.hashing import hash_rows
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text
from foldwise.study.detection.dependence import Dependence
from foldwise.study.splitting.manifest import SplitManifest
from foldwise.study.splitting.roles import Roles
from foldwise.study.splitting.split import Split, TrainTestSplit

SPLITS = ("auto", "random")
_PROBE_TEST_SIZE = 0.2


def choose_roles(
    table: PartitionedTable,
    requested: Roles,
    split: str,
    dependence: Dependence,
    earlier: SplitManifest | None,
) -> Roles:
    """An option comes first, then the split of an `earlier` fit of this study, then the data."""
    if split not in SPLITS:
        raise FoldwiseError(f"--split is auto or random, not {quote_text(split)}.")
    if requested.group is not None or requested.time is not None or split == "random":
        return requested
    if earlier is not None:
        if not earlier.is_detected:
            return requested
        keys = {"group": earlier.group, "group_columns": tuple(earlier.group_columns)}
        roles = replace(requested, time=earlier.time, is_detected=True, **keys)  # type: ignore[arg-type]
        return roles.resolve_names(table.sample)

    detected, entity = replace(requested, is_detected=True), dependence.entity
    by_entity = entity and replace(detected, group=entity.key, group_columns=entity.columns)
    if dependence.time is not None:  # which also keeps copies together, as they share a time
        by_entity_and_time = by_entity and replace(by_entity, time=dependence.time)
        return (
            by_entity_and_time
            if by_entity_and_time and _has_new_groups(table, by_entity_and_time)
            else replace(detected, time=dependence.time)
        )
    if dependence.copy_columns and not by_entity:
        return replace(detected, group_columns=dependence.copy_columns)
    return by_entity or requested


def explain_split(roles: Roles, split: str, dependence: Dependence) -> str:
    """Return why the rows are split by `roles`, as a clause that follows "as"."""
    if not roles.is_detected:
        if roles.group_keys or roles.time is not None:
            options = [f"--{role}" for role in ("group", "time") if role in roles.by_role]
            return f"{' and '.join(options)} {'ask' if options[1:] else 'asks'}"
        if split == "random":
            return "--split random asks"
        if dependence == Dependence():
            return "no copies, entities or dependence in time were found"
        return "an earlier fit of this study drew the test rows so"
    reasons = []
    if roles.time is not None:
        reasons.append("rows that are close in time have similar targets")
    if roles.target in roles.group_columns:
        reasons.append("rows repeat far more often than by chance")
    elif roles.group_keys:
        reasons.append("each such group looks like one entity with several rows")
    return ", and ".join(reasons)


def describe_ignored_dependence(
    roles: Roles, dependence: Dependence, sample: Table
) -> Iterator[str]:
    """Yield a finding for each dependence that the split by `roles` does not follow."""
    remedy = "start a new study with the default --split auto"
    if dependence.copy_columns and roles.target not in roles.group_columns:
        hashes = hash_rows([sample[name].values for name in dependence.copy_columns])
        units = [roles.get_groups(sample), roles.get_times(sample)]
        unit = next((values for values in units if values is not None), np.arange(sample.row_count))
        separated_count = count_repeats(hashes) - count_repeats(hashes + hash_rows([unit]))
        if separated_count >= max(2, MIN_COPY_FRACTION * sample.row_count):
            yield (
                "Duplicate rows lie on both sides of the splits: "
                f"{separated_count / sample.row_count:.0%} of the rows copy another. A model can "
                "remember them, so unless new rows will repeat these too, the results are too "
                f"optimistic: remove the copies, or {remedy}."
            )
    if (entity := dependence.entity) and not roles.group_keys:
        names = format_list([quote_text(name) for name in entity.columns or [entity.key]])
        yield (
            f"Rows with the same {names} look like one entity, and lie on both sides of the "
            "splits. The results hold for more rows of these entities, and are too optimistic for "
            f"new ones: for those, {f'use --group {names}' if entity.key else remedy}."
        )
    if dependence.time is not None and roles.time is None:
        name = quote_text(dependence.time)
        yield (
            f"Rows that are close in {name} have similar targets, and the splits mix earlier rows "
            f"with later ones. The results are too optimistic for the future: use --time {name}."
        )


def _has_new_groups(table: PartitionedTable, roles: Roles) -> bool:
    """Whether most late rows are of new groups. If not, the table is a panel of known ones."""
    with suppress(FoldwiseError):  # raised if there is no new group at all
        subsets = Split.draw(table, roles, _PROBE_TEST_SIZE, 0).subsets
        late_count, new_count = subsets.map_reduce(_count_late_rows)
        return bool(2 * new_count >= late_count)
    return False


def _count_late_rows(subsets: TrainTestSplit) -> tuple[int, int]:
    return len(subsets.labelled) - len(subsets.training), len(subsets.test)
