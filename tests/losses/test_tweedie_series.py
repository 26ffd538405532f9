import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln, logsumexp

from foldwise.losses.tweedie_series import compute_log_series


@pytest.mark.parametrize("power", [1.01, 1.1, 1.5, 1.9, 1.99])
def test_the_series_equals_the_sum_of_its_terms(power):
    a, j = (2 - power) / (power - 1), np.arange(1, 1000)[:, None]
    modes = np.geomspace(1e-6, min(300, 150 / (1 + a)), 40)
    log_x = (1 + a) * np.log(modes) + a * np.log(a)
    expected = logsumexp(j * log_x - gammaln(j + 1) - gammaln(a * j), axis=0)
    assert_allclose(compute_log_series(a, log_x), expected, rtol=1e-8, atol=1e-9)
