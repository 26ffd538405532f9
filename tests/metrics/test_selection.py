import numpy as np
import pytest
from scipy import stats

from foldwise.metrics.crossval import CrossValidationDesign
from foldwise.metrics.sampling_design import SamplingDesign
from foldwise.metrics.selection import has_lead, rank_candidates, select_by_other_folds

LOSSES = np.random.default_rng(0).exponential(size=100)
NOISE = np.tile([0.1, -0.1], 50)
SAMPLING = SamplingDesign.from_arrays(100)


@pytest.mark.parametrize(("standard_errors", "simplest"), [(0.99, 1), (1.01, 2)])
def test_the_simplest_is_within_one_paired_standard_error(standard_errors, simplest):
    close_losses = LOSSES + NOISE + standard_errors * stats.sem(NOISE)
    assert rank_candidates([LOSSES + 1, close_losses, LOSSES], SAMPLING) == (2, simplest)


@pytest.mark.parametrize(("standard_errors", "expected"), [(1.99, False), (2.01, True)])
def test_a_lead_must_exceed_its_margin(standard_errors, expected):
    other_losses = LOSSES + NOISE + standard_errors * stats.sem(NOISE)
    assert has_lead(LOSSES, other_losses, SAMPLING, 2) == expected


def test_rounding_error_does_not_decide_between_exact_fits():
    assert rank_candidates([LOSSES, 1e-20 * LOSSES, 1e-22 * LOSSES], SAMPLING) == (1, 1)


def test_a_tie_selects_the_simpler_candidate():
    assert rank_candidates([LOSSES, LOSSES.copy()], SAMPLING) == (0, 0)


def test_a_folds_own_losses_do_not_select_its_variant():
    design = CrossValidationDesign(SamplingDesign.from_arrays(3), np.arange(3), 3, 2.0)
    losses = [np.array([0.0, 3, 3]), np.array([9.0, 2, 2])]
    assert select_by_other_folds(losses, design).tolist() == [9, 3, 3]
