"""The fitted values of boosted trees. `foldwise.trees` describes the fields."""

from foldwise.store.schemas.record import Record, Tensor


class ForestRecord(Record):
    roots: Tensor
    features: Tensor
    thresholds: Tensor
    children: Tensor
    leaf_values: Tensor
    depth: int


class LevelTablesRecord(Record):
    columns: Tensor
    starts: Tensor
    values: Tensor


class PairInputsRecord(Record, tag="pairs"):
    operands: Tensor
    coefficients: Tensor


class LinearMapRecord(Record, tag="linear"):
    columns: Tensor
    lows: Tensor
    highs: Tensor
    coefficients: Tensor
    bias: Tensor


class InputMapRecord(Record):
    levels: LevelTablesRecord
    stages: tuple[PairInputsRecord | LinearMapRecord, ...]


class BoostedForestRecord(Record):
    intercept: Tensor
    scale: Tensor
    inputs: InputMapRecord
    start: LinearMapRecord | None
    forest: ForestRecord


class TreeModelRecord(Record):
    members: tuple[BoostedForestRecord, ...]
    has_log_link: bool


class TreesRecord(Record):
    model: TreeModelRecord
    rounds: int


class RandomizedTreesRecord(Record):
    model: TreeModelRecord
