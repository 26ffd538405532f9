"""The series in the Tweedie density: W(x) = Σ xʲ / (j!·Γ(a·j)) over j ≥ 1, a Wright function."""

import math

import numpy as np
from scipy.special import gammaln, log_wright_bessel

from foldwise.losses.links import Array

_MAX_EXPONENT = 100  # about log W, up to which few terms suffice and none overflows
_TERM_COUNT, _NEGLIGIBLE_LOG_RATIO = 300, 40


def compute_log_series(a: float, log_x: Array) -> Array:
    """Return log W. Sharing the coefficients makes it much faster than SciPy's general function."""
    # The largest term has j ≈ (x / aᵃ)^(1 / (1 + a)), and the logarithm (1 + a)·j.
    is_short = log_x <= (1 + a) * math.log(_MAX_EXPONENT / (1 + a)) + a * math.log(a)
    result = np.empty_like(log_x)
    result[~is_short] = log_wright_bessel(a, 0, np.exp(log_x[~is_short]))
    if is_short.any():
        j, log_max = np.arange(1, _TERM_COUNT + 1), log_x[is_short].max()
        log_terms = (j - 1) * log_max - gammaln(j + 1) - gammaln(a * j)
        log_terms, log_first = log_terms - log_terms[0], log_terms[0]
        count = j[log_terms > log_terms.max() - _NEGLIGIBLE_LOG_RATIO].max()
        ratios, total = np.exp(log_x[is_short] - log_max), np.zeros(np.count_nonzero(is_short))
        for coefficient in np.exp(log_terms[:count])[::-1]:  # Horner's rule
            total *= ratios
            total += coefficient
        result[is_short] = log_first + log_x[is_short] + np.log(total)
    return result
