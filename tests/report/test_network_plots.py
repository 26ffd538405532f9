import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import make_circles
from sklearn.decomposition import PCA

import foldwise as fw
from foldwise.report.network_plots import plot_layers, plot_training

X, Y = make_circles(100, factor=0.4, random_state=0)


@pytest.fixture(scope="module")
def model():
    return fw.MLPClassifier("plain", hidden=(4, 2), epochs=3).fit(X, Y, validation=(X, Y))


def test_each_hidden_layer_is_plotted_directly_or_by_its_principal_components(model):
    axes, outputs = Figure().subplots(1, 3), model.layer_outputs(X)
    plot_layers(axes, model, X, Y)
    _, wide, narrow = (ax.collections[0].get_offsets().data for ax in axes)
    np.testing.assert_allclose(abs(wide), abs(PCA(2).fit_transform(outputs[1])), atol=1e-9)
    np.testing.assert_array_equal(narrow, outputs[3])
    with pytest.raises(fw.FoldwiseError, match="needs 3 axes"):
        plot_layers(axes[:2], model, X, Y)


def test_both_curves_are_plotted(model):
    plot_training(ax := Figure().subplots(), model.curve_)
    plotted = [line.get_ydata() for line in ax.lines]
    np.testing.assert_array_equal(plotted, [model.curve_.training, model.curve_.validation])
