"""Families and links, shared by all models."""

from foldwise.losses.families import (
    Bernoulli,
    Categorical,
    Family,
    Gaussian,
    ScoreHessian,
    TargetRange,
    softplus,
)
from foldwise.losses.links import IdentityLink, Link, LogitLink, LogLink, SoftmaxLink, sigmoid
from foldwise.losses.log_link_families import (
    Gamma,
    LogLinkFamily,
    NegativeBinomial,
    Poisson,
    Tweedie,
)
from foldwise.losses.offsets import OffsetFamily
from foldwise.losses.registry import REGRESSION_FAMILIES, get_class_family, get_regression_family

__all__ = [
    "REGRESSION_FAMILIES",
    "Bernoulli",
    "Categorical",
    "Family",
    "Gamma",
    "Gaussian",
    "IdentityLink",
    "Link",
    "LogLink",
    "LogLinkFamily",
    "LogitLink",
    "NegativeBinomial",
    "OffsetFamily",
    "Poisson",
    "ScoreHessian",
    "SoftmaxLink",
    "TargetRange",
    "Tweedie",
    "get_class_family",
    "get_regression_family",
    "sigmoid",
    "softplus",
]
