"""A subset of the simulation in benchmarks/coverage.py."""

import pytest
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks.coverage import simulate_coverage
from benchmarks.family_scenarios import FAMILY_SCENARIOS
from benchmarks.scenarios import SCENARIOS

REPLICATION_COUNT = 100


@pytest.mark.parametrize(
    "name",
    [
        *("t(3) noise", "5% positives", "grouped", "in time"),
        *(pytest.param(scenario.name, marks=pytest.mark.slow) for scenario in FAMILY_SCENARIOS),
    ],
)
def test_intervals_reach_their_coverage_and_the_naive_interval_does_not(name):
    (scenario,) = (scenario for scenario in SCENARIOS + FAMILY_SCENARIOS if scenario.name == name)
    with threadpool_limits(1):
        results = list(simulate_coverage(scenario, 120, REPLICATION_COUNT))
    for result in results:
        count = result.replication_count
        lower_bound = stats.binom.ppf(0.01, count, result.min_coverage) / count
        assert result.coverage >= lower_bound, str(result)
    assert results[0].naive_coverage < results[0].min_coverage
