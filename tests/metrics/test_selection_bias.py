import numpy as np
import pytest

from foldwise.metrics.definitions import METRICS
from foldwise.metrics.instability import Instability
from foldwise.metrics.scoring import Scoring
from foldwise.model_selection.splitting import make_folds, make_validation_design

DESIGN = make_validation_design(make_folds(5, 100), None, None, None)
SCORING = Scoring(METRICS["mae"], np.zeros((100, 1)), DESIGN)
LOSSES = np.random.default_rng(0).exponential(size=100)


def create_stable(losses):
    return Instability.from_losses(losses, losses, DESIGN.sampling)


def draw_errors(random):
    """Return the 0-1 losses of the best of 100 classifiers of noise, and of all of them."""
    errors = 1.0 * (random.random((100, 100)) < 0.5)
    return errors[errors.mean(axis=1).argmin()], list(errors)


def test_selection_bias_is_corrected():
    random, naive, corrected = np.random.default_rng(0), [], []
    for _ in range(20):
        best, errors = draw_errors(random)
        naive.append(best.mean())
        corrected.append(SCORING.estimate_risk(best, errors).estimate)
    assert np.mean(naive) < 0.39
    assert np.mean(corrected) == pytest.approx(0.5, abs=0.025)


@pytest.mark.parametrize("nested", [False, True])
def test_a_dominant_candidate_keeps_its_own_interval(nested):
    expected = SCORING.estimate_risk(LOSSES, instability=create_stable(LOSSES))
    risk = SCORING.estimate_risk(LOSSES, [LOSSES + 1, LOSSES], create_stable(LOSSES), nested=nested)
    assert (risk.estimate, risk.low, risk.high) == (expected.estimate, expected.low, expected.high)


@pytest.mark.parametrize("nested", [False, True])
def test_an_unstable_selection_of_stable_fits_has_the_widest_interval(nested):
    best, errors = draw_errors(np.random.default_rng(0))
    risk = SCORING.estimate_risk(best, errors, create_stable(best), nested=nested)
    assert risk == SCORING.estimate_risk(best, errors, nested=nested)
    assert (risk.estimate == pytest.approx(best.mean())) == nested
