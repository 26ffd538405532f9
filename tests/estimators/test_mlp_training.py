"""Training controls: explicit weights, partial_fit, callbacks, early stopping and pruning."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss

import foldwise as fw
from foldwise import nn
from foldwise.errors import FitError
from foldwise.model_selection.splitting import make_folds
from foldwise.nn.trainer import BatchedTrainer
from tests.out_of_fold import fit_with_folds

RANDOM = np.random.default_rng(0)
X, NEW_X = RANDOM.normal(size=(2, 120, 3))
Y, NEW_Y = (x[:, 0] * x[:, 1] + RANDOM.normal(size=120) / 2 for x in (X, NEW_X))
LABELS, NEW_LABELS = (np.where(y > 0, "yes", "no") for y in (Y, NEW_Y))


def make_plain_model(model_type=fw.MLPRegressor, **settings):
    return model_type("plain", **{"hidden": (16,), "epochs": 10, "learning_rate": 0.02, **settings})


def test_one_step_of_textbook_backpropagation():
    """Sigmoid units throughout, two outputs and squared error, derived with the delta rule."""
    x, t = np.array([0.05, 0.1]), np.array([0.01, 0.99])
    w1, b1, w2, b2 = initial_arrays = [
        RANDOM.normal(size=shape) for shape in ((3, 2), 3, (2, 3), 2)
    ]
    h = 1 / (1 + np.exp(-2 * (w1 @ x + b1)))
    o = 1 / (1 + np.exp(-(w2 @ h + b2)))
    delta2 = (o - t) * o * (1 - o)
    delta1 = w2.T @ delta2 * 2 * h * (1 - h)
    layers = [nn.Dense(3), nn.Sigmoid(steepness=2), nn.Dense(), nn.Sigmoid()]
    model = make_plain_model(
        hidden=None, layers=layers, init=initial_arrays, standardize=False, dtype="float64"
    )
    model.set_params(optimizer="sgd", learning_rate=0.5, epochs=1).fit([x], [t])
    np.testing.assert_allclose(model.weights()[0][0], w1 - 0.5 * np.outer(delta1, x))
    np.testing.assert_allclose(model.weights()[2][1][:, 0], b2 - 0.5 * delta2)


def test_the_gradients_are_those_of_the_next_full_batch_step():
    model = make_plain_model(optimizer="sgd", batch_size="full", dtype="float64").fit(X, 1000 * Y)
    before, gradients = model.weights(), model.gradients(X, 1000 * Y)
    after = model.partial_fit(X, 1000 * Y).weights()
    for layer in (0, 2):
        np.testing.assert_allclose(after[layer][0], before[layer][0] - 0.02 * gradients[layer][0])


@pytest.mark.parametrize("settings", [{}, {"dropout": 0.2, "schedule": "cosine"}])
def test_ten_partial_fits_with_a_save_between_equal_ten_epochs(tmp_path, settings):
    expected = make_plain_model(fw.MLPClassifier, optimizer=nn.Adam(0.8), **settings).fit(X, LABELS)
    incremental = clone(expected)
    for epoch in range(10):
        incremental.partial_fit(X, LABELS)
        if epoch == 4:
            fw.save(incremental, tmp_path / "model.safetensors")
            incremental = fw.load(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(incremental.ensemble_.weights, expected.ensemble_.weights)
    np.testing.assert_array_equal(incremental.curve_.training, expected.curve_.training)


def test_partial_fit_can_start_on_one_row():
    classifier = make_plain_model(fw.MLPClassifier).partial_fit(
        X[:1], ["no"], classes=["yes", "no"]
    )
    regressor = make_plain_model().partial_fit(X[:1], Y[:1])
    for _ in range(60):
        classifier.partial_fit(X, LABELS)
        regressor.partial_fit(X, Y)
    assert classifier.score(X, LABELS) > 0.7
    assert regressor.score(X, Y) > 0.6
    with pytest.raises(fw.FoldwiseError, match="maybe"):
        classifier.partial_fit(X[:1], ["maybe"])
    assert not hasattr(fw.MLPRegressor(), "partial_fit")


def test_patience_restores_the_best_epoch_on_explicit_validation_rows():
    model = make_plain_model(fw.MLPClassifier, epochs=500, patience=5)
    curve = model.fit(X, LABELS, validation=(NEW_X, NEW_LABELS)).curve_
    assert curve.epochs[-1] == model.epochs_ + 5 < 500
    assert curve.validation.min() == pytest.approx(log_loss(NEW_LABELS, model.predict_proba(NEW_X)))
    training = log_loss(LABELS, model.predict_proba(X))
    assert curve.training[model.epochs_ - 1] == pytest.approx(training)


def test_validation_rows_do_not_affect_training_and_the_curve_is_in_the_target_unit():
    model = make_plain_model().fit(X, 1000 * Y, validation=(NEW_X + 1, NEW_Y))
    np.testing.assert_array_equal(model.predict(X), make_plain_model().fit(X, 1000 * Y).predict(X))
    half_squared_error = np.mean((model.predict(NEW_X + 1) - NEW_Y) ** 2) / 2
    assert model.curve_.validation[-1] == pytest.approx(half_squared_error, rel=1e-5)


def test_a_callback_sees_each_epoch_and_can_stop_training():
    history = []
    model = make_plain_model(callbacks=[history.append, lambda epoch: epoch.number == 3]).fit(X, Y)
    assert [epoch.training for epoch in history] == model.curve_.training.tolist()
    np.testing.assert_array_equal(
        history[-1].weights, make_plain_model(epochs=3).fit(X, Y).ensemble_.weights
    )


def test_class_weights_are_row_weights():
    by_class = make_plain_model(fw.MLPClassifier, class_weight={"yes": 3}).fit(X, LABELS)
    by_row = make_plain_model(fw.MLPClassifier).fit(X, LABELS, np.where(LABELS == "yes", 3, 1))
    np.testing.assert_array_equal(by_class.predict_proba(X), by_row.predict_proba(X))


def test_the_model_is_refitted_if_some_rows_are_in_no_training_fold():
    model = fw.MLPRegressor(hidden=(16,), epochs=15, cv=[(np.arange(80), np.arange(80, 120))])
    refitted = clone(model.fit(X, Y)).set_params(cv=5, **model.chosen_params_).fit(X, Y)
    assert refitted.epochs_ == model.epochs_ == model.curve_.validation.argmin() + 1
    assert len(refitted.curve_.validation) == 0
    assert model.curve_.training[model.epochs_ - 1] != refitted.curve_.training[-1]
    assert np.corrcoef(refitted.predict(X), model.predict(X))[0, 1] > 0.9


def test_held_out_scores_equal_the_fold_predictions_at_the_selected_epoch():
    model = fw.MLPRegressor(hidden=(16,), epochs=60, learning_rate=0.05, patience=3)
    held_out = fit_with_folds(model, X[:118], 1000 * Y[:118] + 1e6, make_folds(5, 118))
    assert model.epochs_ < model.curve_.epochs[-1]
    features = model.encode_features(X[held_out.row_indices])
    by_fold = np.vstack(
        [model.ensemble_.select_network(k).compute_scores(features, 1) for k in range(5)]
    )
    expected = by_fold[held_out.fold_indices, np.arange(118)]
    np.testing.assert_allclose(held_out.scores[0], expected, rtol=0, atol=0.01)


def test_candidates_train_as_one_batch_and_poor_ones_are_pruned(monkeypatch):
    epoch_rates, train_epoch = [], BatchedTrainer.train_epoch

    def spy_on_epoch(self):
        epoch_rates.append([config.learning_rate for config in self.configs])
        train_epoch(self)

    model, rates = make_plain_model(epochs=30), [1e6, 0.02, 1e-7]
    data = model.prepare_dataset(X, Y, None, None, folds := make_folds(3, 120))
    monkeypatch.setattr(BatchedTrainer, "train_epoch", spy_on_epoch)
    failed, best, pruned = model._score_candidates(data, [{"learning_rate": r} for r in rates])
    assert (epoch_rates[0], epoch_rates[-1], len(epoch_rates)) == (rates, [0.02], 30)
    assert isinstance(failed, FitError)
    np.testing.assert_array_equal(best.scores, fit_with_folds(model, X, Y, folds).scores)
    assert np.std(pruned.scores - Y[pruned.row_indices]) > np.std(best.scores - Y[best.row_indices])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers": [nn.ReLU()]}, "layers replaces hidden"),
        ({"activation": ["relu", "tanh"]}, "hidden has length 1, but activation has length 2"),
        ({"activation": nn.PerNeuron([nn.ReLU()])}, "1 activations for 16 neurons"),
        ({"init": [np.zeros((3, 16))]}, r"shapes \[\(16, 3\), \(16, 1\)"),
        ({"learning_rate": lambda step: 3 - step}, "at step 4 is -1"),
        ({"stop_at": 11}, "stop_at=11 must not exceed epochs=10"),
        ({"schedule": lambda progress: 1 if progress < 0.5 else -1}, "at step 21 is -0.02"),
        (
            {"hidden": None, "layers": [nn.PeriodicEmbedding(4)]},
            "from 1 to 3, the number of inputs, not 4",
        ),
        ({"dropout": 1}, r"must be in \[0, 1\)"),
        ({"dtype": "float16"}, "float32"),
        ({"hidden": None, "layers": [nn.Dense(), nn.Dense(4)]}, "ends in 4 outputs"),
    ],
)
def test_inconsistent_parameters_are_named(settings, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        make_plain_model(**settings).fit(X, Y)


def test_a_schedule_can_depend_on_a_callback():
    random = np.random.default_rng(0)
    x, y, factor, history = random.normal(size=(64, 3)), random.normal(size=64), [1.0], []

    def freeze_weights(epoch):
        history.append(np.array(epoch.weights))
        factor[0] = 0.0

    fw.MLPRegressor(
        "plain",
        hidden=(4,),
        optimizer="sgd",
        learning_rate=0.05,
        epochs=3,
        schedule=lambda progress: factor[0],
        callbacks=[freeze_weights],
    ).fit(x, y)
    np.testing.assert_array_equal(history[-1], history[0])
