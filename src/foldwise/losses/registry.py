"""The families by the names that users give."""

from dataclasses import fields

from foldwise.errors import FoldwiseError
from foldwise.losses.families import Bernoulli, Categorical, Family, Gaussian
from foldwise.losses.log_link_families import Gamma, NegativeBinomial, Poisson, Tweedie

# The values of a regressor's `family` parameter.
REGRESSION_FAMILIES: dict[str, type[Family]] = {
    cls.name: cls for cls in (Gaussian, Poisson, NegativeBinomial, Gamma, Tweedie)
}


def get_regression_family(name: str, output_count: int = 1, **shape: float) -> Family:
    """Return the family `name` for `output_count` targets, with the `shape` parameters it has."""
    if not isinstance(name, str) or name not in REGRESSION_FAMILIES:
        raise FoldwiseError(f"family must be one of {list(REGRESSION_FAMILIES)}, not {name!r}.")
    cls = REGRESSION_FAMILIES[name]
    return cls(output_count, **{f.name: shape[f.name] for f in fields(cls) if f.name in shape})


def get_class_family(class_count: int) -> Family:
    """Return Bernoulli for two classes, and Categorical for more."""
    return Bernoulli() if class_count == 2 else Categorical(class_count)
