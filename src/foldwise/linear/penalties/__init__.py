"""Penalties, and the choice among them."""

from collections.abc import Mapping
from typing import Any

from foldwise.linear.penalties.base import Penalty
from foldwise.linear.penalties.elastic_net import ElasticNet, L1L2Penalty, compute_l1_distance
from foldwise.linear.penalties.group_lasso import GroupLasso

__all__ = [
    "PENALTIES",
    "ElasticNet",
    "GroupLasso",
    "L1L2Penalty",
    "Penalty",
    "compute_l1_distance",
    "create_penalty",
]

# In order of precedence. The elastic net accepts any parameters, so it is last.
PENALTIES: list[type[Penalty]] = [GroupLasso, ElasticNet]


def create_penalty(parameters: Mapping[str, Any]) -> Penalty:
    """Return the first registered penalty that the estimator's `parameters` select."""
    return next(filter(None, (cls.from_parameters(parameters) for cls in PENALTIES)))
