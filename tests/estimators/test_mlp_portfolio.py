"""The tuned preset's defaults, and the variants of it that a study tries."""

import numpy as np
import pytest
from scipy.special import softmax

import foldwise as fw
from foldwise import nn
from foldwise.estimators.mlp_jobs import JobFactory, Split
from foldwise.estimators.mlp_portfolio import list_network_variants

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 3))
SKEWED_Y = np.exp(X[:, 0])


def prepare_dataset(y, model=None):
    return (model or fw.MLPRegressor()).prepare_dataset(X, y, None, None, 5)


def create_job(model, y=SKEWED_Y):
    return JobFactory(prepare_dataset(y, model)).create_job(model, Split([np.arange(len(X))]))[0]


def test_each_preset_extends_the_previous_one_with_distinct_networks():
    data = prepare_dataset(SKEWED_Y)
    fast, default, best = (list_network_variants(p, data) for p in ("fast", "default", "best"))
    assert fast.items() < default.items() < best.items()
    jobs = [create_job(fw.MLPRegressor(**options)) for options in best.values()]
    assert len({(job.train_step.network.layers, job.config) for job in jobs}) == len(best)


@pytest.mark.parametrize(
    ("y", "family", "expected"),
    [
        (SKEWED_Y, "gaussian", True),
        (SKEWED_Y - SKEWED_Y.min(), "gaussian", False),
        (10 + X[:, 0], "gaussian", False),
        (np.ones(len(X)), "gaussian", False),
        (SKEWED_Y, "poisson", False),
    ],
)
def test_only_a_skewed_positive_target_gets_the_log_link(y, family, expected):
    data = prepare_dataset(y, fw.MLPRegressor(family=family))
    assert ("log_mlp" in list_network_variants("default", data)) == expected


@pytest.mark.parametrize(
    ("embedding", "expected"),
    [(None, nn.PiecewiseLinearEmbedding), ("periodic", nn.PeriodicEmbedding), ("none", nn.Scale)],
)
def test_embedding_selects_the_first_layer(embedding, expected):
    job = create_job(fw.MLPRegressor(embedding=embedding))
    assert type(job.train_step.network.layers[0]) is expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"embedding": "spline"}, "embedding must be one of piecewise_linear, periodic, none"),
        ({"embedding": "periodic", "recipe": "plain"}, 'requires recipe="tuned"'),
        ({"embedding": "periodic", "layers": [nn.ReLU()]}, "layers replaces embedding"),
    ],
)
def test_an_inapplicable_embedding_is_refused(settings, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        create_job(fw.MLPRegressor(**settings))


def test_a_list_of_activations_sets_the_default_depth():
    job = create_job(fw.MLPRegressor(activation=["relu", "tanh", "relu"]))
    layers = job.train_step.network.layers
    assert [layer.outputs for layer in layers if isinstance(layer, nn.Dense)] == [64, 64, 64, 1]


def test_a_classifier_starts_at_the_class_frequencies():
    job = create_job(fw.MLPClassifier(), np.repeat([0, 1, 2], [210, 60, 30]))
    _, bias = job.train_step.network.unpack(job.start.weights[0])[-1]
    np.testing.assert_allclose(softmax(bias[:, 0]), [0.7, 0.2, 0.1], rtol=1e-6)
