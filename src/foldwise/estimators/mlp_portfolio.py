"""The networks that each preset of a study tries.

Another seed of one network adds little to an ensemble, so the variants differ in their embedding,
shape, activation and regularisation.
"""

from typing import Any

from foldwise.data.dataset import Dataset
from foldwise.estimators.mlp_jobs import compute_nonzero_fraction
from foldwise.nn.presets import TunedPreset

_MANY_ROWS = 50_000  # above it, one network takes as long as all other candidates
_MIN_LOG_SKEWNESS = 1.0  # of a positive target that also gets a network with the log link


def list_network_variants(preset: str, data: Dataset) -> dict[str, dict[str, Any]]:
    """Return the estimator's keyword arguments by variant name, the most valuable first."""
    has_many_rows = data.row_count > _MANY_ROWS
    if preset == "fast":
        return {"mlp": {"hidden": (64, 64)} if has_many_rows else {}}
    defaults = TunedPreset()
    widths, dropout = defaults.select_hidden_defaults(data.row_count, data.family.output_count)
    config = defaults.build_config(data.row_count, compute_nonzero_fraction(data))
    width, rate, decay = widths[0], config.learning_rate, config.weight_decay
    assert not callable(rate)

    relu = {"activation": "relu", "dropout": 1.5 * dropout, "learning_rate": 2 * rate}
    periodic = {"embedding": "periodic", "hidden": (width,) * 3}
    variants: dict[str, dict[str, Any]] = {"mlp": {}, "periodic_mlp": periodic}
    if _has_skewed_positive_target(data):
        variants["log_mlp"] = {"family": "gamma"}
    if data.family.output_count < defaults.MANY_OUTPUTS:  # otherwise it underfits
        variants["relu_mlp"] = relu
    if preset == "default":
        return dict(list(variants.items())[: 2 if has_many_rows else None])

    wide = {"hidden": (2 * width,) * len(widths), "dropout": 2 * dropout}
    return variants | {
        "wide_mlp": wide,
        "raw_mlp": {"embedding": "none", "hidden": (width,) * 3, "dropout": 1.5 * dropout},
        "shallow_mlp": {"hidden": (2 * width,), "dropout": 2 * dropout},
        "long_mlp": {"epochs": 2 * config.epochs, "learning_rate": 2 * rate},
        "decayed_mlp": {"weight_decay": 4 * decay},
        "slow_mlp": {"learning_rate": rate / 4},
        "wide_periodic_mlp": wide | {"embedding": "periodic", "activation": "relu"},
    }


def _has_skewed_positive_target(data: Dataset) -> bool:
    """A partitioned dataset's sample cannot show that all targets are positive."""
    if not data.family.is_least_squares or data.features.offset is not None or data.partitioned:
        return False
    if data.target.min() <= 0:
        return False
    deviations = data.target / data.target.mean(axis=1, keepdims=True) - 1
    third, second = (deviations**3).mean(axis=1), (deviations**2).mean(axis=1)
    return bool((third > _MIN_LOG_SKEWNESS * second**1.5).all())
