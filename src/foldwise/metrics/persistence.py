"""Wider test intervals for errors that are autocorrelated in time."""

import math
from dataclasses import replace

import numpy as np
import scipy

from foldwise.metrics.interval import DELTA, Floats, Interval

MAX_BIN_COUNT, MIN_BIN_SIZE = 40, 4
METHOD = "χ² for persistent errors"


def estimate_degrees_of_freedom(errors: Floats, weights: Floats, mean_square: float) -> float:
    """Return Satterthwaite's ν for the mean squared error, from (entries,) errors in time order.

    The binned errors have the power pⱼ at frequency j, and ν = MSE² / Σ pⱼ². Constant errors have
    ν = 1 for any number of rows. For other series ν is too low by a factor of up to 2, which
    allows for a test period of unusually low variance.
    """
    bin_count = min(MAX_BIN_COUNT, max(len(errors) // MIN_BIN_SIZE, 1))
    starts = np.arange(bin_count) * len(errors) // bin_count
    means = np.add.reduceat(weights * errors, starts) / np.add.reduceat(weights, starts)
    if not (mean_square and means.any()):
        return math.inf
    powers = abs(np.fft.fft(means) / bin_count) ** 2 / mean_square
    return 1 / float(powers @ powers)


def widen_interval(
    loss: Interval,
    degrees_of_freedom: float,
    delta: float = DELTA,
    power: float = 1.0,
    max_loss: float = math.inf,
) -> Interval:
    """Extend `loss` to contain estimate · (ν / χ²)^power at the δ/2 and 1 − δ/2 quantiles of χ².

    `power` is ½ for RMSE and MAE, and `max_loss` is the upper bound of the loss.
    """
    if degrees_of_freedom == math.inf:
        return loss
    quantiles = scipy.special.chdtri(degrees_of_freedom, [delta / 2, 1 - delta / 2])
    low, high = loss.estimate * (degrees_of_freedom / quantiles) ** power
    low, high = min(loss.low, float(low)), max(loss.high, min(float(high), max_loss))
    if (low, high) == (loss.low, loss.high):
        return loss
    return replace(loss, low=low, high=high, method=METHOD, exact=False)
