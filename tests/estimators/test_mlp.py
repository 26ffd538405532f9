import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import foldwise as fw
from foldwise.compute.cpu.backend import program_cache
from foldwise.data.features import Features
from foldwise.errors import FitError
from foldwise.model_selection.splitting import make_folds
from tests.out_of_fold import fit_with_folds

SMALL_NETWORK = {"hidden": (16,), "epochs": 15}


def make_nonlinear_data(row_count, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(-2, 2, size=(row_count, 3))
    return X, np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * random.normal(size=row_count)


def predict_compiled(ensemble, core_count, X):
    """Predict on the CPU back end, in chunks of a few thousand rows."""
    options = {"core_count": core_count, "chunk_elements": 20_000}
    return ensemble.compute_compiled_scores(Features.from_numbers(X), None, **options)[0]


@pytest.mark.slow
def test_the_default_approaches_the_noise_floor_in_any_unit():
    (X, y), (new_X, new_y) = make_nonlinear_data(1500), make_nonlinear_data(1000, seed=1)
    model = fw.MLPRegressor().fit(1e6 * X + 1e9, 1e-5 * y + 7)
    errors = (model.predict(1e6 * new_X + 1e9) - 7) * 1e5 - new_y
    assert np.sqrt(np.mean(errors**2)) < 0.14
    assert model.curve_.validation.argmin() == model.epochs_ - 1


def test_the_default_is_competitive_with_logistic_regression_on_a_small_table():
    X, y = load_breast_cancer(return_X_y=True)
    models = fw.MLPClassifier(), make_pipeline(StandardScaler(), LogisticRegression())
    loss, peer_loss = (
        log_loss(y[1::2], m.fit(X[::2], y[::2]).predict_proba(X[1::2])) for m in models
    )
    assert loss < 1.3 * peer_loss


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_with_no_hidden_layer_it_reaches_the_linear_solution(class_count):
    X, y = make_nonlinear_data(200)
    y = y + X[:, 0]
    settings = {"hidden": (), "optimizer": "momentum", "learning_rate": 0.2, "batch_size": 200}
    if class_count:
        y = np.digitize(y, [0, 1][: class_count - 1])
        actual = fw.MLPClassifier("plain", epochs=400, **settings).fit(X, y).predict_proba(X)
        expected = LogisticRegression(alpha=0, tol=1e-10).fit(X, y).predict_proba(X)
    else:
        actual = fw.MLPRegressor("plain", epochs=400, **settings).fit(X, y).predict(X)
        expected = LinearRegression().fit(X, y).predict(X)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_integer_weights_equal_repeated_rows():
    X, y = make_nonlinear_data(60)
    counts = np.arange(60) % 3
    settings = {"optimizer": "momentum", "learning_rate": 0.1, "batch_size": 200, "epochs": 400}
    model = fw.MLPRegressor("plain", hidden=(), **settings).fit(X, y, sample_weight=1e11 * counts)
    repeated = LinearRegression().fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(model.predict(X), repeated.predict(X), atol=1e-4)


@pytest.mark.parametrize("recipe", ["tuned", "plain"])
def test_held_out_scores_are_independent_of_their_targets(recipe):
    X, y = make_nonlinear_data(100)
    folds = make_folds(5, 100)
    changed = np.where(folds.block_indices == 0, y + 50, y)
    model = fw.MLPRegressor(recipe, hidden=(16,), epochs=1)
    before, after = fit_with_folds(model, X, y, folds), fit_with_folds(model, X, changed, folds)
    np.testing.assert_array_equal(before.scores[:, :20], after.scores[:, :20])
    assert (before.scores[:, 20:] != after.scores[:, 20:]).all()


def test_a_seed_gives_bit_identical_results_for_any_n_jobs():
    X, y = make_nonlinear_data(2000)
    serial, parallel = (fw.MLPRegressor(epochs=2, n_jobs=n).fit(X, y).predict(X) for n in (1, 3))
    np.testing.assert_array_equal(serial, parallel)
    assert (fw.MLPRegressor(epochs=2, random_state=1).fit(X, y).predict(X) != serial).any()


def test_a_model_with_text_labels_round_trips_through_save_and_pickle(tmp_path):
    X, y = make_nonlinear_data(300)
    frame = pd.DataFrame(X, columns=list("abc")).assign(town=np.where(y > 1, "Oslo", "Rome"))
    frame.loc[::9, "a"] = np.nan
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [-1, 1])]
    model = fw.MLPClassifier(**SMALL_NETWORK).fit(frame, labels)
    assert (model.predict(frame)[y > 1] == "high").all()
    fw.save(model, tmp_path / "model.safetensors")
    for copy in (fw.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(frame), model.predict_proba(frame))
    one_row = model.predict_proba(frame.iloc[[5], ::-1])
    np.testing.assert_allclose(one_row, model.predict_proba(frame)[[5]], atol=1e-5)


@pytest.mark.parametrize("core_count", [1, 7])
def test_compiled_prediction_matches_eager_prediction(core_count):
    X, y = make_nonlinear_data(20_000)
    ensemble = fw.MLPRegressor(hidden=(16,), epochs=1, cv=2).fit(X[:300], y[:300]).ensemble_
    expected = ensemble.compute_eager_scores(Features.from_numbers(X))[0]
    assert ensemble.predictor not in program_cache
    predict = partial(predict_compiled, ensemble, core_count)
    for row_count in (20_000, 8200, 8000, 7936):  # only the last fills its batches
        for inputs in (X[:row_count], np.asfortranarray(X[:row_count])):
            np.testing.assert_allclose(predict(inputs), expected[:row_count], atol=1e-12)
    in_float32 = predict(X.astype(np.float32))
    np.testing.assert_allclose(in_float32, expected, atol=1e-5)
    np.testing.assert_allclose(predict(X[7:7000].astype(np.float32)), in_float32[7:7000], 1e-6)
    # A server sees every row count, and must not trace again for each.
    assert len(program_cache[ensemble.predictor]) == 3  # two layouts, and float32


@pytest.mark.parametrize(("row_count", "is_compiled"), [(100, False), (7936, True), (8200, True)])
def test_predict_compiles_only_for_large_inputs(row_count, is_compiled):
    X, y = make_nonlinear_data(8200)
    model = fw.MLPRegressor(hidden=(16,), epochs=1, cv=2).fit(X[:300], y[:300])
    expected = model.ensemble_.compute_eager_scores(Features.from_numbers(X[:row_count]))[0]
    np.testing.assert_allclose(model.predict(X[:row_count]), expected, atol=1e-12)
    assert (model.ensemble_.predictor in program_cache) == is_compiled


def test_an_extreme_input_gives_a_finite_prediction():
    X, y = make_nonlinear_data(200)
    with pytest.warns(fw.FoldwiseWarning, match="outside the training range"):
        assert np.isfinite(fw.MLPRegressor(**SMALL_NETWORK).fit(X, y).predict(1e200 * X)).all()


@pytest.mark.parametrize(
    ("recipe", "optimizer"), [("plain", "sgd"), ("plain", "adam"), ("tuned", "adam")]
)
def test_divergence_raises_an_error_with_the_remedy(recipe, optimizer):
    model = fw.MLPRegressor(recipe, optimizer=optimizer, learning_rate=1e6, **SMALL_NETWORK)
    with pytest.raises(FitError, match=r"diverged.*Lower the learning rate"):
        model.fit(*make_nonlinear_data(100))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"activation": "rleu"}, "activation must be one of identity, relu"),
        ({"hidden": (8, 0)}, "Each width in hidden"),
        ({"hidden": (10**6,)}, "must be at most 16,384"),
        ({"epochs": 2.5}, "epochs must be a positive integer"),
        ({"learning_rate": -1}, "learning_rate must be a positive"),
        ({"device": "tpu"}, "device must be"),
        ({"cv": 11}, "needs at least 11 rows"),
    ],
)
def test_invalid_parameters_are_named(settings, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.MLPRegressor(**settings).fit(*make_nonlinear_data(10))


@pytest.mark.parametrize("model_type", [fw.MLPRegressor, fw.MLPClassifier])
@pytest.mark.parametrize("recipe", ["tuned", "plain"])
def test_scikit_learn_estimator_checks(model_type, recipe):
    reason = "repeating a row changes the batches and the folds, and so the training trajectory"
    expected = {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}
    check_estimator(
        model_type(recipe, cv=2, learning_rate=0.02, **SMALL_NETWORK),
        expected_failed_checks=expected,
        on_skip=None,
    )


@pytest.mark.parametrize("core_count", [1, 3, 64])
def test_the_shards_cover_every_row_for_any_core_count(core_count):
    X = np.random.default_rng(8).normal(size=(20_011, 3))
    ensemble = fw.MLPRegressor("plain", hidden=(4,), epochs=1).fit(X[:64], X[:64, 0]).ensemble_
    expected = ensemble.compute_eager_scores(Features.from_numbers(X))[0]
    predict = partial(predict_compiled, ensemble, core_count)
    for row_count in (8192, 8255, 10_001, 20_011):
        np.testing.assert_allclose(predict(X[:row_count]), expected[:row_count], atol=1e-9)
    np.testing.assert_allclose(predict(X[::-1]), expected[::-1], atol=1e-9)
    assert ensemble.predictor in program_cache
