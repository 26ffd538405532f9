"""Networks with the log link, exposures and offsets."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import foldwise as fw
from foldwise.data.partitioned_dataset import DatasetPartition, PartitionedDataset
from foldwise.estimators.baseline import BaselineRegressor
from foldwise.estimators.mlp_jobs import JobFactory, Split
from foldwise.parallel.disk import DiskExecutor
from foldwise.preprocessing.offsets import attach_offsets
from tests.estimators.test_offsets import PEER_FAMILIES, generate_rows

FAMILIES = [
    family if family == "poisson" else pytest.param(family, marks=pytest.mark.slow)
    for family in PEER_FAMILIES
]


def create_plain(family="poisson", **parameters):
    defaults = {"hidden": (8,), "epochs": 3, "theta": 2, "dtype": "float64"}
    return fw.MLPRegressor("plain", family=family, **defaults | parameters)


def create_tuned(family="poisson", **parameters):
    return fw.MLPRegressor(family=family, hidden=(8,), epochs=8, cv=3, **parameters)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_network_without_hidden_layers_converges_to_the_glm(family):
    x, y, exposure = generate_rows()
    y, arguments = y + (family == "gamma"), {"exposure": exposure, "offset": x[:, 0] / 10}
    settings = {"optimizer": "sgd", "learning_rate": 0.3, "batch_size": "full", "epochs": 200}
    network = create_plain(family, hidden=(), **settings).fit(x, y, **arguments)
    glm = fw.LinearRegressor(0, family=family, theta=2).fit(x, y, **arguments)
    assert_allclose(network.predict(x, **arguments), glm.predict(x, **arguments), rtol=1e-5)
    assert all(abs(g).max() < 1e-6 for g in network.gradients(x, y, **arguments)[0])


@pytest.mark.slow
def test_training_starts_at_the_intercept_only_fit_of_each_target():
    x, y, exposure = generate_rows()
    y = np.c_[y, 1000 * y[::-1]]
    network = create_plain(learning_rate=1e-12).fit(x, y, exposure=exposure)
    baseline = BaselineRegressor(family="poisson").fit(x, y, exposure=exposure)
    assert_allclose(network.predict(x, exposure), baseline.predict(x, exposure), rtol=1e-8)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family is not FAMILIES[1]])
def test_training_does_not_depend_on_the_unit_of_the_target_or_the_exposure(family):
    x, y, exposure = generate_rows()
    model = create_plain(family, optimizer="sgd", learning_rate=0.05)
    expected = model.fit(x, y + 1, exposure=exposure).predict(x, exposure)
    model.fit(x, 1e9 * (y + 1), exposure=365 * exposure)
    assert_allclose(model.predict(x, 365 * exposure), 1e9 * expected, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("family", PEER_FAMILIES)
def test_float32_survives_heavy_tails_in_the_inputs_and_the_target(family):
    random = np.random.default_rng(0)
    x = random.standard_cauchy((2000, 3))
    y = np.ceil(1e6 * random.pareto(0.7, 2000) * np.exp(np.tanh(x[:, 0])))
    model = fw.MLPRegressor("plain", family=family, theta=2, epochs=10, learning_rate=0.01)
    assert np.isfinite(model.fit(x, y).predict(x)).all()


@pytest.mark.slow
def test_an_ensemble_averages_means_and_predicts_the_total(tmp_path):
    x, y, exposure = generate_rows()
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "years": exposure})
    model = create_tuned(dropout=0.5).fit(frame, y, exposure="years")
    centers = model.ensemble_.target_scaler.centers.ravel()
    rates = [np.exp(c + model.layer_outputs(frame, k)[-1][:, 0]) for k, c in enumerate(centers)]
    assert_allclose(model.predict(frame), exposure * np.mean(rates, axis=0))
    compiled = model.ensemble_.compute_compiled_scores(model.encode_features(frame), 1)
    assert_allclose(np.exp(compiled[0]), np.mean(rates, axis=0))
    assert model.predict(frame).sum() == pytest.approx(y.sum(), rel=0.005)

    fw.save(model, tmp_path / "model")
    assert_array_equal(fw.load(tmp_path / "model").predict(frame), model.predict(frame))
    fw.export_onnx(model, tmp_path / "model.onnx")
    inputs = {name: column.to_numpy() for name, column in frame.items()}
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    assert_allclose(outputs, [model.predict(frame), *model.predict_interval(frame)], rtol=1e-6)


def test_partial_fit_continues_after_loading_and_accepts_a_batch_of_zeros(tmp_path):
    x, y, exposure = generate_rows()
    fw.save(create_plain().partial_fit(x, y, exposure=exposure), tmp_path / "model")
    model = fw.load(tmp_path / "model").partial_fit(x, y, exposure=exposure)
    expected = create_plain(epochs=2).fit(x, y, exposure=exposure).predict(x, 1)
    assert_array_equal(model.predict(x, 1), expected)
    assert model.partial_fit(x, 0 * y, exposure=exposure).predict(x, 1).sum() < expected.sum()
    with pytest.raises(fw.FoldwiseError, match="-1 in row 2"):
        model.partial_fit(x[:2], [1, -1], exposure=1)
    with pytest.raises(fw.FoldwiseError, match="cannot estimate theta"):
        create_plain("negative_binomial", theta=None).partial_fit(x, y)


def test_validation_rows_have_their_own_exposure():
    x, y, exposure = generate_rows()
    y[-1] = exposure[-1] = 0
    training, rows = {"X": x[:200], "y": y[:200], "exposure": exposure[:200]}, slice(200, None)
    validation = x[rows], y[rows], {"exposure": exposure[rows]}
    model = create_plain().fit(**training, validation=validation)
    scores = np.log(model.predict(x, exposure)[None, 200:-1])
    expected = model.family_.compute_loss(scores, y[None, 200:-1]).mean()
    assert model.curve_.validation[-1] == pytest.approx(expected)
    with pytest.raises(fw.FoldwiseError, match="fitted with an exposure"):
        model.fit(**training, validation=validation[:2])
    with pytest.raises(fw.FoldwiseError, match="requires a value in"):
        model.fit(**training, validation=(x[:1], [-1], {"exposure": 1}))


@pytest.mark.slow
def test_theta_is_estimated_on_the_validation_rows():
    x, y, exposure = generate_rows(3000)
    model = create_plain("negative_binomial", theta=None, learning_rate=0.01)
    validation = x[1000:], y[1000:], {"exposure": exposure[1000:]}
    model.fit(x[:1000], y[:1000], exposure=exposure[:1000], validation=validation)
    assert model.theta_ == pytest.approx(2, rel=0.15)


@pytest.mark.slow
def test_a_gaussian_offset_is_subtracted_in_every_procedure():
    x, y, offset = generate_rows()
    model = create_plain("gaussian")
    expected = clone(model).partial_fit(x, y - offset).partial_fit(x, y - offset).predict(x)
    model.partial_fit(x, y, offset=offset).partial_fit(x, y, offset=offset)
    assert_allclose(model.predict(x, offset=0), expected)
    expected = model.fit(x, y - offset, validation=(x, y - offset)).curve_.validation
    model.fit(x, y, offset=offset, validation=(x, y, {"offset": offset}))
    assert_allclose(model.curve_.validation, expected)


@pytest.mark.slow
def test_a_streamed_ensemble_finds_the_rate_and_the_total_of_all_partitions(tmp_path):
    x, y, exposure = generate_rows(3000)
    model = create_tuned()
    data = model.prepare_dataset(attach_offsets(x, exposure), y, None, None, 3)
    folds, indices = data.get_folds(), np.arange(len(y))
    rows = DatasetPartition(data.features, data.target, None, folds.block_indices, 0 * indices)
    executor = DiskExecutor(tmp_path, 1, 10**7)
    partitions = executor.create_partitions([rows.take(part) for part in np.split(indices, 3)])
    sample = rows.take(indices[::10])
    streamed = replace(
        data,
        features=sample.features,
        target=sample.target,
        get_folds=lambda: replace(folds, block_indices=sample.block_indices),
        partitioned=PartitionedDataset.from_partitions(partitions, folds.block_count, 0),
    )
    model.fit_dataset(streamed)
    assert model.predict(x, exposure).sum() == pytest.approx(y.sum(), rel=0.003)
    assert np.median(abs(np.log(model.predict(x, 1)) - 1 - x @ [0.5, -0.3])) < 0.1


@pytest.mark.parametrize(
    ("family", "period", "expected"),
    [
        ("poisson", 2, (0.025, 256)),
        ("poisson", 50, (0.00625, 1024)),
        ("gaussian", 50, (0.025, 256)),
    ],
)
def test_rare_events_get_a_lower_learning_rate_and_larger_batches(family, period, expected):
    rows, model = np.arange(40_000), fw.MLPRegressor(family=family)
    data = model.prepare_dataset(rows[:, None], 1.0 * (rows % period == 0), None, None, 5)
    job, _ = JobFactory(data).create_job(model, Split([rows]))
    assert (job.config.learning_rate, job.config.batch_size) == expected


def test_a_classifier_has_no_exposure():
    with pytest.raises(TypeError, match="exposure"):
        fw.MLPClassifier().fit([[0], [1]], [0, 1], exposure=[1, 1])


@pytest.mark.slow
@pytest.mark.parametrize("family", PEER_FAMILIES)
def test_the_gpu_agrees_with_the_cpu(cuda, family):
    x, y, exposure = generate_rows(40)
    gpu, cpu = (
        create_plain(family, epochs=2, device=device).fit(x, y + 1, exposure=exposure)
        for device in (cuda, "cpu")
    )
    assert_allclose(gpu.predict(x, 1), cpu.predict(x, 1), rtol=1e-6)
    assert_allclose(gpu.curve_.training, cpu.curve_.training, rtol=1e-6)
