"""Conversion of the state of a file from an earlier format to the current one.

A field that was only added needs no migration, because its record has a default.
"""

from collections.abc import Callable
from typing import Any

State = dict[str, Any]

FORMAT = 2


def migrate(state: State, content: str, version: int) -> State:
    """Return `state`, from a file of type `content` in format `version`, in the current format."""
    for source_version in range(version, FORMAT):
        if migration := _MIGRATIONS.get((content, source_version)):
            state = migration(state)
    return state


def _migrate_model_1(state: State) -> State:
    learner = state["learner"]
    if "design" in learner:
        learner = learner | {"design": _migrate_design_1(learner["design"])}
    return state | {"encoding": _migrate_preprocessor_1(state["encoding"]), "learner": learner}


def _migrate_preprocessor_1(preprocessor: State) -> State:
    if "means" in preprocessor:
        return {"matrix": preprocessor}
    categories = [
        {key: value for key, value in category.items() if key != "kind"}
        for category in preprocessor["categories"]
    ]
    return preprocessor | {"categories": categories}


def _migrate_design_1(design: State) -> State:
    terms = [{"type": "one_hot", "frequencies": design["shares"]}] if design["shares"] else []
    if products := design["products"]:
        degree, centers, scales = (products[key] for key in ("degree", "centres", "spreads"))
        terms.append({"type": "polynomial", "degree": degree, "centers": centers, "scales": scales})
    return {"numeric_term": {"origin": design["origin"]}, "derived_terms": terms}


def _migrate_study_1(state: State) -> State:
    """Format 1 stores read options only for a streamed table."""
    return state | {"read_options": state["origin"] and state["origin"] | {"path": None}}


# The key is (content, the format that the migration reads).
_MIGRATIONS: dict[tuple[str, int], Callable[[State], State]] = {
    ("model", 1): _migrate_model_1,
    ("study", 1): _migrate_study_1,
}
