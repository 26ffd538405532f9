"""Contributions against the definition of the Shapley value, evaluated by brute force."""

import json
import math
import pickle
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import foldwise as fw
from foldwise.data.features import Features
from foldwise.estimators.baseline import BaselineRegressor
from foldwise.preprocessing.terms import Term
from foldwise.preprocessing.terms.polynomial import PolynomialTerm

random = np.random.default_rng(0)
ROW_COUNT = 400
A, B = random.normal(size=ROW_COUNT), random.lognormal(size=ROW_COUNT)
FRAME = pd.DataFrame(
    {
        "a": np.where(random.random(ROW_COUNT) < 0.1, np.nan, A),
        "town": random.choice(["Ayr", "Bath", "Cork"], ROW_COUNT, p=[0.55, 0.44, 0.01]),
        "b": B,
        "plan": random.choice(["basic", "plus"], ROW_COUNT),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 200, 400), "D"),
    }
)
Y = A * np.log(B) + A * (FRAME["town"] == "Ayr") + B**0.5 + random.normal(0, 0.2, ROW_COUNT)
CLASSES = np.array(["low", "mid", "high"])[np.digitize(Y, [0.5, 1.5])]
MATRIX = random.normal(size=(ROW_COUNT, 9))
TARGET = MATRIX[:, :3].prod(axis=1) + np.tanh(MATRIX.sum(axis=1))
NETWORK = {"recipe": "plain", "epochs": 20}


def compute_by_definition(model, rows, splits_strata=True):
    """Return the (outputs, rows, columns) Shapley values."""
    encoding, features = model.encoding_, model.encode_features(rows)
    background, weights = model.background_.expand(encoding, splits_strata=splits_strata)
    count = len(encoding.names)

    def compute_value(coalition):
        numbers, codes = (
            np.where(np.isin(sources, coalition), own[:, None], other).reshape(
                len(own) * len(other), -1
            )
            for sources, own, other in [
                (encoding.number_sources, features.numbers, background.numbers),
                (encoding.category_sources, features.codes, background.codes),
            ]
        )
        scores = model.compute_scores(Features(numbers, codes, features.frequencies))
        return scores.reshape(len(scores), -1, len(weights)) @ weights

    values = {s: compute_value(s) for k in range(count + 1) for s in combinations(range(count), k)}
    shares = [
        sum(
            (values[tuple(sorted((*s, player)))] - value) / (count * math.comb(count - 1, len(s)))
            for s, value in values.items()
            if player not in s
        )
        for player in range(count)
    ]
    return np.stack(shares, axis=-1)


@pytest.fixture(scope="module")
def network():
    return fw.MLPRegressor(**NETWORK).fit(MATRIX, TARGET)


@pytest.mark.parametrize(
    "model",
    [
        fw.LinearRegressor(alpha=0.01, degree=3),
        fw.LinearRegressor(alpha=0.01, degree=2, clip=True),
        fw.LinearRegressor(alpha=0.01, formula="a * town * log(b) + town:plan + I(a / b) + day"),
        pytest.param(
            fw.AdditiveRegressor(interactions=[("a", "b"), ("a", "town")]), marks=pytest.mark.slow
        ),
        pytest.param(fw.MLPRegressor(**NETWORK), marks=pytest.mark.slow),
    ],
    ids=["cubic", "clipped", "formula", "additive", "network"],
)
def test_contributions_are_exact_and_survive_saving(model, tmp_path):
    rows = FRAME.iloc[:12].copy()
    rows.loc[0, "town"] = "Derry"
    fw.save(model.fit(FRAME, Y), tmp_path / "model")
    with pytest.warns(fw.FoldwiseWarning, match="Derry"):
        explanation = fw.explain_predictions(fw.load(tmp_path / "model"), rows)
        expected = compute_by_definition(model, rows, not isinstance(model, fw.MLPRegressor))
        predictions = model.predict(rows)
    assert explanation.columns == tuple(FRAME)
    assert explanation.contributions == approx(expected[0], abs=1e-9)
    assert explanation.base_value + explanation.contributions.sum(axis=1) == approx(predictions)


def test_the_default_split_of_a_term_is_exact(monkeypatch):
    model = fw.LinearRegressor(alpha=0.01, degree=3).fit(MATRIX[:, :4], TARGET)
    monkeypatch.setattr(PolynomialTerm, "split_scores", Term.split_scores)
    contributions = fw.explain_predictions(model, MATRIX[:3, :4]).contributions
    assert contributions == approx(compute_by_definition(model, MATRIX[:3, :4])[0])


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("formula", [None, "."])
def test_a_linear_contribution_is_the_coefficient_times_the_deviation(convert, formula):
    X = np.where(abs(MATRIX) > 1, MATRIX, 0)
    model = fw.LinearRegressor(alpha=0.1, formula=formula).fit(convert(X), TARGET)
    explanation = fw.explain_predictions(model, convert(X[:5]), top=1)
    assert explanation.contributions == approx(model.coef_ * (X[:5] - X.mean(axis=0)), abs=1e-6)
    assert explanation.base_value == approx(TARGET.mean(), abs=1e-6)
    index = abs(explanation.contributions[0]).argmax()
    assert explanation.reasons[0][0].startswith(f"x{index} is {str(X[0, index])[:5]}")


@pytest.mark.parametrize("formula", [None, "a + town + b + plan + day"])
def test_linear_contributions_average_to_zero_in_training(formula):
    model = fw.LinearRegressor(alpha=0.01, formula=formula).fit(FRAME, Y)
    contributions = fw.explain_predictions(model, FRAME).contributions
    assert contributions.mean(axis=0) == approx(np.zeros(5), abs=1e-9)


def test_sampling_converges_and_always_adds_up(network):
    rows, errors = MATRIX[:4], []
    exact = compute_by_definition(network, rows)[0]
    for evaluations in (512, 8192, 1 << 14):
        explanation = fw.explain_predictions(network, rows, evaluations=evaluations)
        total = explanation.base_value + explanation.contributions.sum(axis=1)
        assert total == approx(network.predict(rows))
        errors.append(np.linalg.norm(explanation.contributions - exact) / np.linalg.norm(exact))
    assert errors[2] < 1e-12 < errors[1] < errors[0] / 2 < 0.05


def test_sampling_is_exact_for_pairs_of_columns(monkeypatch):
    model = fw.LinearRegressor(alpha=0.01, degree=2).fit(MATRIX, TARGET)
    exact = fw.explain_predictions(model, MATRIX[:5]).contributions
    monkeypatch.setattr(model, "split_scores", lambda: None)
    assert fw.explain_predictions(model, MATRIX[:5], evaluations=1).contributions == approx(exact)


def test_a_row_does_not_depend_on_the_other_rows(network):
    together = fw.explain_predictions(network, MATRIX[:70]).contributions
    alone = fw.explain_predictions(pickle.loads(pickle.dumps(network)), MATRIX[69:70])
    assert alone.contributions[0] == approx(together[69], abs=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        fw.LinearClassifier(0.01, degree=2),
        pytest.param(fw.MLPClassifier(**NETWORK), marks=pytest.mark.slow),
    ],
)
def test_many_classes_explain_the_centered_score(model):
    rows = FRAME.iloc[:20]
    model.fit(FRAME, CLASSES)
    expected = compute_by_definition(model, rows, isinstance(model, fw.LinearClassifier))
    expected -= expected.mean(axis=0)
    log_probabilities = model.predict_log_proba(rows)
    predicted = fw.explain_predictions(model, rows, top=1)
    indices = log_probabilities.argmax(axis=1)
    assert predicted.contributions == approx(expected[indices, np.arange(20)], abs=1e-9)
    assert predicted.base_value + predicted.contributions.sum(axis=1) == approx(
        log_probabilities.max(axis=1) - log_probabilities.mean(axis=1)
    )
    for (reason,), label in zip(predicted.reasons, model.predict(rows), strict=True):
        assert f"the score of class {label} by" in reason
    given = fw.explain_predictions(model, rows, output="mid")
    assert given.contributions == approx(expected[2], abs=1e-9)
    assert isinstance(given.base_value, float)


def test_two_classes_explain_the_log_odds_of_either():
    model = fw.LinearClassifier(alpha=0.01).fit(FRAME, np.where(Y > 1, "yes", "no"))
    yes, no = (fw.explain_predictions(model, FRAME, output=label) for label in (None, "no"))
    assert yes.base_value + yes.contributions.sum(axis=1) == approx(model.decision_function(FRAME))
    assert no.contributions == approx(-yes.contributions)
    assert (yes.score_name, no.base_value) == ("the log odds of class yes", -yes.base_value)


def test_several_targets_require_an_index():
    model = fw.LinearRegressor(alpha=0).fit(MATRIX, np.c_[TARGET, 3 * MATRIX[:, 4]])
    contributions = fw.explain_predictions(model, MATRIX, output=1).contributions
    assert contributions[:, 4] == approx(3 * (MATRIX[:, 4] - MATRIX[:, 4].mean()))
    with pytest.raises(fw.FoldwiseError, match="output is None, but the model predicts 2 targets"):
        fw.explain_predictions(model, MATRIX)


def test_an_exposure_and_an_offset_are_columns(tmp_path):
    frame, counts = FRAME.assign(years=B / 2), np.random.default_rng(0).poisson(B)
    model = fw.LinearRegressor(alpha=0.1, family="poisson")
    fw.save(model.fit(frame, counts, exposure="years", offset=A / 9), tmp_path / "model")
    explanation = fw.explain_predictions(fw.load(tmp_path / "model"), frame, offset=A / 9)
    assert explanation.columns == (*FRAME, "years", "offset")
    assert explanation.contributions[:, -2] == approx(np.log(B) - np.log(B).mean())
    assert explanation.contributions[:, -1] == approx((A - A.mean()) / 9)
    total = explanation.base_value + explanation.contributions.sum(axis=1)
    assert np.exp(total) == approx(model.predict(frame, offset=A / 9))
    reasons = fw.explain_predictions(model, frame[:1], exposure=0, offset=0, top=2).reasons[0]
    assert (reasons[0], len(reasons)) == ("years is 0: lowers the prediction to 0", 2)


def test_a_search_and_a_partial_fit_are_explained():
    search = fw.Search(fw.LinearRegressor(degree=2), {"alpha": [0.1, 1.0]}).fit(MATRIX, TARGET)
    for model in (search, fw.MLPRegressor(recipe="plain").partial_fit(MATRIX, TARGET)):
        explanation = fw.explain_predictions(model, MATRIX[:2])
        total = explanation.base_value + explanation.contributions.sum(axis=1)
        assert total == approx(model.predict(MATRIX[:2]))


@pytest.mark.parametrize("model", [BaselineRegressor(), fw.LinearRegressor(alpha=0, formula="1")])
def test_a_constant_model_has_no_reasons(model):
    explanation = fw.explain_predictions(model.fit(FRAME, Y), FRAME[:2], top=2)
    assert explanation.base_value == approx(Y.mean())
    assert (explanation.contributions.tolist(), explanation.reasons) == ([[0] * 5] * 2, [[], []])


def test_no_rows_give_an_empty_result(network):
    explanation = fw.explain_predictions(network, MATRIX[:0], top=1)
    assert explanation.contributions.shape == (0, 9)
    assert "in 0 rows" in repr(explanation)


@pytest.mark.parametrize("name", ["embedding-network", "polynomial", "logistic"])
def test_a_format_1_model_uses_its_encoders_and_says_so_if_that_matters(name):
    directory = Path(__file__).parents[1] / "store" / "formats" / "1"
    model = fw.load(directory / f"{name}.safetensors")
    rows = json.loads((directory / "expected.json").read_text())["table"]
    with warnings.catch_warnings(record=True, action="always") as caught:
        explanation = fw.explain_predictions(model, rows)
        scores = model.predict_raw_scores(rows)
    assert any("format-1" in str(item.message) for item in caught) == (name != "logistic")
    expected = scores[0] if len(scores) == 1 else scores.max(axis=0) - scores.mean(axis=0)
    assert explanation.base_value + explanation.contributions.sum(axis=1) == approx(expected)


def test_a_term_that_mixing_makes_undefined_is_an_error():
    frame = pd.DataFrame({"start": 10 * A, "end": 10 * A + B})
    model = fw.LinearRegressor(alpha=0, formula="log(end - start)").fit(frame, Y)
    with pytest.raises(fw.FoldwiseError, match='contributions of "start", "end" are undefined'):
        fw.explain_predictions(model, frame)


def test_invalid_arguments_are_named(network):
    with pytest.raises(fw.FoldwiseError, match="A Ridge cannot be explained"):
        fw.explain_predictions(Ridge(), MATRIX)
    with pytest.raises(NotFittedError):
        fw.explain_predictions(fw.LinearRegressor(), MATRIX)
    with pytest.raises(fw.FoldwiseError, match="top must be an integer from 0 up, not -1"):
        fw.explain_predictions(network, MATRIX, top=-1)
    with pytest.raises(fw.FoldwiseError, match="evaluations must be an integer from 1 up"):
        fw.explain_predictions(network, MATRIX, evaluations=0.5)
    wide = sparse.eye_array(30_000, format="csr")
    model = BaselineRegressor().fit(wide, np.arange(30_000))
    with pytest.raises(fw.FoldwiseError, match="Explain fewer rows"):
        fw.explain_predictions(model, wide)


def test_the_result_prints_in_a_terminal_and_escaped_in_a_notebook():
    columns = {"<b>": [0.0, 1.5, 0.0, 1.5], "c": [0.0, 0.0, 2.5, 2.5]}
    model = fw.LinearRegressor(alpha=0).fit(columns, [0, 3, 10, 13])
    lines = repr(fw.explain_predictions(model, {"<b>": 1.5, "c": 0})).splitlines()
    assert [line.split() for line in lines[3:5]] == [["c", "-5"], ["<b>", "1.5"]]
    html = fw.explain_predictions(model, columns)._repr_html_()
    assert "<td>&lt;b&gt;</td><td>1.5</td><td>-1.5</td><td>1.5</td>" in html
    assert "base value, 6.5" in html
