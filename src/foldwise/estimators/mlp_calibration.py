"""Shift the score of each network with the log link, so that it predicts its training total.

A GLM does so by its optimality condition. A network does not: it stops early, and dropout's noise
raises the mean of e^score only in training.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.estimators.mlp_jobs import Split
from foldwise.losses import LogLinkFamily
from foldwise.nn.ensemble import Ensemble

# A total can be dominated by a few rows, so matching it may cost only this fraction of the loss.
_MAX_LOSS_INCREASE = 0.01


def fit_score_shifts(
    ensemble: Ensemble, family: LogLinkFamily, data: Dataset, split: Split, n_jobs: int | None
) -> Array:
    """Return (networks, outputs, 1). The last row of `data.target` may be an offset."""
    if data.partitioned:
        sums = data.map_reduce(partial(_sum_partition, ensemble, family, split.train_blocks))
    else:
        sums = _sum_rows(ensemble, family, data, split.train_rows, n_jobs)
    observed, predicted, weighted_observed, curvature, deviance = np.moveaxis(sums, 1, 0)
    with np.errstate(all="ignore"):
        optimum = np.log(weighted_observed / curvature)
        # Near the optimum, the deviance rises by curvature · (shift − optimum)².
        radius = np.sqrt(_MAX_LOSS_INCREASE * abs(deviance) / curvature)
        shifts = np.clip(np.log(observed / predicted), optimum - radius, optimum + radius)
    return np.where(np.isfinite(shifts), shifts, 0)[..., None]  # a fold's target can be all 0


def _sum_partition(
    ensemble: Ensemble, family: LogLinkFamily, train_blocks: Sequence[Array], data: Dataset
) -> Array:
    blocks = data.get_folds().block_indices
    train_rows = [np.flatnonzero(mask[blocks]) for mask in train_blocks]
    all_rows = [np.arange(len(blocks))] * len(ensemble.weights)
    return _sum_rows(ensemble, family, data, train_rows or all_rows, n_jobs=1)


@np.errstate(all="ignore")
def _sum_rows(
    ensemble: Ensemble,
    family: LogLinkFamily,
    data: Dataset,
    train_rows: Sequence[Array],
    n_jobs: int | None,
) -> Array:
    """Return the (networks, 5, outputs) weighted sums of y, μ, y·μ/V, μ²/V and the deviance."""
    sums = []
    for index, rows in enumerate(train_rows):
        weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
        y, offset = np.split(data.target[:, rows], [family.output_count])
        scores = ensemble.select_network(index).compute_scores(data.features.take(rows), n_jobs)
        scores += offset.sum(axis=0)
        mean = np.exp(scores)
        factor = mean / family.compute_variance(mean)
        deviance = family.compute_deviance(scores[:, None], y[:, None])[:, 0]
        sums.append([terms @ weights for terms in (y, mean, y * factor, mean * factor, deviance)])
    return np.array(sums)
