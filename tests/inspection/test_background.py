import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import spearmanr

from foldwise.data.readers.read import read_table
from foldwise.inspection.background import Background
from foldwise.preprocessing.preprocessor import Preprocessor


def fit_background(columns):
    preprocessor, features = Preprocessor.fit_transform(read_table(pd.DataFrame(columns)))
    return Background.fit(features, preprocessor), preprocessor, features


@given(st.integers(1, 5000), st.integers(0, 2**31))
def test_it_has_the_training_means_and_frequencies(row_count, seed):
    random = np.random.default_rng(seed)
    background, preprocessor, features = fit_background(
        {
            "heavy": random.lognormal(0, 3, row_count),
            "negative": -random.lognormal(0, 3, row_count),
            "rare": np.arange(row_count) == 7,
            "spike": 2.5 * (np.arange(row_count) == 7),
            "constant": np.full(row_count, 0.1),
            "level": pd.Categorical(random.zipf(1.5, row_count) % 60),
        }
    )
    rows, weights = background.expand(preprocessor, splits_strata=True)
    assert weights @ rows.numbers == approx(features.numbers.mean(axis=0))
    assert (rows.numbers[:, 0] > 0).all() and (rows.numbers[:, 1] < 0).all()
    for codes, expected in zip(rows.codes.T, features.frequencies, strict=True):
        assert np.bincount(codes, weights) == approx(expected, abs=1e-12)


@pytest.mark.parametrize("row_count", [2, 9, 10, 33, 161, 3000])
def test_it_holds_no_training_value(row_count):
    columns = dict(zip("abc", np.random.default_rng(0).normal(size=(3, row_count)), strict=True))
    background, _, features = fit_background(columns)
    assert len(background.numbers) == np.clip(row_count // 5, 1, 32)
    assert not np.isin(background.numbers.round(12), features.numbers.round(12)).any()


def test_it_keeps_the_dependence_between_columns():
    a, noise, unrelated = np.random.default_rng(0).normal(size=(3, 5000))
    columns = {"a": a, "b": np.exp(-a + noise / 4), "c": unrelated}
    background, preprocessor, _ = fit_background(columns | {"sign": np.where(a > 0, "p", "n")})
    rows, _ = background.expand(preprocessor, splits_strata=False)
    correlations = spearmanr(rows.numbers).statistic[0]
    assert correlations[1] < -0.9 and abs(correlations[2]) < 0.4
    assert np.mean(rows.codes[:, 0] == (rows.numbers[:, 0] > 0)) > 0.9
    assert rows.numbers[:, 0].std() == approx(1, abs=0.06)
