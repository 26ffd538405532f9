import numpy as np
from scipy.stats import norm

from foldwise.preprocessing.scaling import compute_median_and_spread


def test_the_spread_is_the_normal_iqr_and_is_positive_for_sparse_and_constant_columns():
    row_count = 60_001
    normal = norm.ppf((np.arange(row_count) + 0.5) / row_count, loc=5)
    mostly_zero = np.r_[np.zeros(row_count - 3000), np.full(2990, 7), np.full(10, 1e9)]
    columns = [normal, mostly_zero, np.full(row_count, 3), np.arange(row_count) == 0]
    median, spread = compute_median_and_spread(np.transpose(columns))
    np.testing.assert_allclose(median, [5, 0, 3, 0], atol=0.02)
    np.testing.assert_allclose(spread, [2 * norm.ppf(0.75), 14, 1, 2], atol=0.02)
