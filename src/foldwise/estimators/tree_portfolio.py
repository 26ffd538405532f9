"""The trees that each preset of the model selection fits."""

from typing import Any

from foldwise.data.dataset import Dataset

_LARGE_ROW_COUNT = 10_000
_MAX_RANDOMIZED_LEAVES = 600_000  # about 20 MB in a model file
_WIDE_ROW_COST = 200  # features × outputs, to which the cost of a round is proportional


def count_randomized_trees(preset: str, data: Dataset) -> int:
    """Return 0 if the preset has none on this table. Each has up to a leaf per row."""
    leaf_cells = data.row_count * -(-data.family.output_count // 4)
    has_log_offset = data.features.offset is not None and not data.family.is_least_squares
    if preset == "fast" or has_log_offset or leaf_cells > _LARGE_ROW_COUNT:
        return 0
    return min(_MAX_RANDOMIZED_LEAVES // leaf_cells, 500 if preset == "best" else 250)


def list_tree_variants(preset: str, data: Dataset) -> dict[str, dict[str, Any]]:
    """Map each variant's name to its estimator's keyword arguments, most valuable first."""
    feature_count = data.features.numbers.shape[1] + data.features.codes.shape[1]
    row_cost = max(feature_count, 1) * data.family.output_count
    is_wide, is_large = row_cost > _WIDE_ROW_COST, data.row_count > _LARGE_ROW_COUNT
    # Costly rounds take longer steps, and a wide table gets fewer of them.
    slowdown = {"fast": 0.5, "default": 1, "best": 2}[preset]
    base_rate = 0.15 if is_wide and data.family.output_count > 1 else 0.1
    rate = min(base_rate * max(data.row_count * row_cost / 1e6, 1) ** 0.3 / slowdown, 0.4)
    shared = {
        "learning_rate": round(rate, 3),
        "max_rounds": round(min(60 / rate, slowdown * max(40_000 / row_cost, 40))),
        "max_bins": 24 if is_wide else 127 if is_large else 63,
        "l2_penalty": 5.0,
        "min_leaf_weight": 4.0 / data.family.output_count,
    }
    pairs = {"column_fraction": 0.35, "pair_inputs": 8, "pair_stages": 2}
    oblique = {"column_fraction": 0.15, "projection_inputs": 32, "linear_start": 0.6}
    # On a wide table, a linear model is a far better start than the first trees.
    variants: dict[str, dict[str, Any]] = {"trees": pairs, "oblique_trees": oblique}
    if is_wide:
        variants = {"trees": oblique, "pair_trees": pairs}
    variants |= {
        "deep_trees": pairs | {"max_depth": 9, "column_fraction": 0.2, "pair_stages": 3},
        "shallow_trees": pairs | oblique | {"max_depth": 4, "pair_stages": 1, "row_fraction": 0.5},
        "plain_trees": {"column_fraction": 0.4},
    }
    count = {"fast": 1, "default": 1 if is_wide else 2, "best": 2 if is_wide else 5}[preset]
    return {name: shared | options for name, options in list(variants.items())[:count]}
