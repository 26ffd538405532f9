import numpy as np
import pytest
from sklearn import model_selection as selection

from benchmarks.intervals import EQUAL_PAIRS, UNEQUAL_PAIR, simulate_width_ratios
from benchmarks.scenarios import SCENARIOS
from foldwise.metrics.instability import MAX_SAMPLE_SIZE, InstabilitySample
from foldwise.model_selection.splitting import make_folds


@pytest.mark.parametrize("row_count", [30, 1500])
@pytest.mark.parametrize(
    "cv", [2, 5, "loo", selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)]
)
def test_each_sampled_entry_has_a_fold_that_trained_on_it(cv, row_count):
    folds = make_folds(cv, row_count)
    weights = 1.0 * (folds.entries[0] % 10 > 0)
    sample = InstabilitySample.from_folds(folds, weights)
    assert weights[sample.entries].sum() == min(weights.sum(), MAX_SAMPLE_SIZE)
    rows = [sample.get_rows(fold) for fold in range(len(folds))]
    assert all(folds.train[k, folds.block_indices[r]].all() for k, r in enumerate(rows))
    np.testing.assert_array_equal(sample.restore_order(rows), folds.entries[0][sample.entries])


@pytest.mark.parametrize(
    "cv",
    [0.2, selection.TimeSeriesSplit(3), selection.ShuffleSplit(4, test_size=0.5, random_state=0)],
)
def test_there_is_no_sample_unless_every_entry_is_trained_on(cv):
    folds = make_folds(cv, 100)
    assert InstabilitySample.from_folds(folds, np.ones(len(folds.entries[0]))) is None


def test_the_interval_of_a_stable_model_is_nearly_as_narrow_as_its_coverage_allows():
    assert 0.9 < simulate_width_ratios(SCENARIOS[0], 500, 400)["rmse"] < 1.2


def test_compare_finds_a_gap_of_12_percent_in_200_rows():
    assert np.mean(UNEQUAL_PAIR.simulate_verdicts(30) == "better") >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize("pair", EQUAL_PAIRS, ids=lambda pair: pair.name)
def test_compare_rarely_gives_a_verdict_between_equal_models(pair):
    assert np.mean(pair.simulate_verdicts(100) != "too close to call") <= 0.06
