"""The file format is what the schemas say, whatever the runtime classes hold."""

from dataclasses import dataclass

import msgspec
import numpy as np
import pytest

import foldwise as fw
from foldwise.store.schemas.record import Binding, Record, Tensor, decode, encode
from foldwise.store.states import read_state, write_state


class LeafRecord(Record):
    weights: Tensor = msgspec.field(name="old key")
    count: int = 7


class TreeRecord(Record):
    leaves: tuple[LeafRecord, ...]
    parent: "TreeRecord | None" = None


@dataclass
class Leaf:
    weights: np.ndarray
    count: int
    cache: str = "not stored"


BINDINGS = {LeafRecord: Binding(Leaf)}
WEIGHTS = np.arange(3.0)


def test_only_the_listed_fields_are_stored_and_under_their_keys():
    tree = {"leaves": [Leaf(WEIGHTS, 1)], "parent": {"leaves": [], "parent": None}}
    assert encode(tree, TreeRecord, BINDINGS) == {
        "leaves": [{"old key": WEIGHTS, "count": 1}],
        "parent": {"leaves": [], "parent": None},
    }


def test_a_field_that_a_file_lacks_gets_its_default():
    tree = decode({"leaves": [{"old key": WEIGHTS}]}, TreeRecord, BINDINGS)
    (leaf,) = tree["leaves"]
    assert (leaf.weights.tolist(), leaf.count, tree["parent"]) == ([0, 1, 2], 7, None)


@pytest.mark.parametrize(
    "edit",
    [
        lambda state: state["learner"].update(surplus=1),
        lambda state: state["learner"].update(coefficients=[1.0]),
        lambda state: state["learner"]["design"].update(derived_terms=[{"type": "unknown"}]),
        lambda state: state["target"].pop("outputs"),
    ],
)
def test_a_model_that_violates_its_schema_is_rejected(edit, tmp_path):
    path = tmp_path / "model"
    fw.save(fw.LinearRegressor(0).fit([[0], [1], [2]], [1, 3, 6]), path)
    edit(state := read_state(path, content="model"))
    write_state(state, path, content="model")
    with pytest.raises(fw.FoldwiseError, match="does not know"):
        fw.load(path)
