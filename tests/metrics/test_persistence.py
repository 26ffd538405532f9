import numpy as np
import pytest
from scipy import stats

from foldwise.metrics.evaluation import measure_r2
from foldwise.metrics.interval import Interval
from foldwise.metrics.persistence import estimate_degrees_of_freedom, widen_interval
from foldwise.metrics.sampling_design import SamplingDesign

SINUSOID = np.cos(2 * np.pi * np.arange(4000) / 4000)


@pytest.mark.parametrize(("errors", "expected"), [(np.full(4000, 3.0), 1), (SINUSOID, 2)])
def test_a_constant_has_one_degree_of_freedom_and_a_sinusoid_two(errors, expected):
    degrees_of_freedom = estimate_degrees_of_freedom(errors, np.ones(4000), np.mean(errors**2))
    assert degrees_of_freedom == pytest.approx(expected, rel=0.01)


def test_white_noise_widens_nothing():
    errors = np.random.default_rng(0).normal(size=4000)
    interval = Interval(1, 0.96, 1.04, "bootstrap")
    degrees_of_freedom = estimate_degrees_of_freedom(errors, np.ones(4000), 1)
    assert widen_interval(interval, degrees_of_freedom) == interval


def test_the_widened_interval_is_that_of_a_normal_variance():
    widened = widen_interval(Interval(2, 1.9, 2.1, "bootstrap"), 5, power=0.5)
    expected = 2 * np.sqrt(5 / stats.chi2.ppf([0.975, 0.025], 5))
    assert [widened.low, widened.high] == pytest.approx(expected)


def test_the_interval_of_r2_covers():
    covered = []
    for signal, noise in np.random.default_rng(0).normal(size=(400, 2, 150)):
        y = 5 + signal + noise  # so that predicting 5 + signal has an R² of ½
        r2 = measure_r2(noise**2, y**2, y, SamplingDesign.from_arrays(150))
        covered.append(r2.low < 0.5 < r2.high)
    assert 0.92 < np.mean(covered) < 0.98
