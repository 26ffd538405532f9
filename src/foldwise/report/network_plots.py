"""Plots of a fitted neural network."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError
from foldwise.nn import Activation, Curve
from foldwise.report.chart import BLUE, ORANGE

if TYPE_CHECKING:
    from foldwise import MLPClassifier, MLPRegressor


def plot_training(ax: Axes, curve: Curve) -> None:
    """Plot the mean training loss, and any validation loss, against the epoch.

    A validation loss that rises while the training loss falls indicates overfitting.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    curve : foldwise.nn.Curve
        The `curve_` of a fitted network.
    """
    ax.plot(curve.epochs, curve.training, color=BLUE, label="training")
    if len(curve.validation):
        ax.plot(curve.epochs, curve.validation, color=ORANGE, label="validation")
    ax.set(xlabel="epoch", ylabel="mean loss")
    ax.legend(frameon=False)


def plot_layers(
    axes: Sequence[Axes], model: "MLPClassifier | MLPRegressor", X: ArrayLike, y: ArrayLike
) -> None:
    """Plot the rows at the network's input and after each activation, colored by the target.

    A layer of more than two units is projected on its first two principal components.

    Parameters
    ----------
    axes : sequence of matplotlib.axes.Axes
        One for the input, and one for each activation in `model.layers_`.
    model : MLPClassifier or MLPRegressor
        A fitted network.
    X : array-like or DataFrame of shape (rows, columns)
        The rows, in any form that `model.predict` accepts.
    y : array-like of shape (rows,)
        Their target values or classes.

    Raises
    ------
    FoldwiseError
        If `axes` has the wrong length.
    """
    pairs = zip(model.layers_, model.layer_outputs(X), strict=True)
    activations = [output for layer, output in pairs if isinstance(layer, Activation)]
    if len(axes) != 1 + len(activations):
        raise FoldwiseError(
            f"This network needs {1 + len(activations)} axes, one for the input and one for each "
            f"activation, but axes has {len(axes)}."
        )
    colors = model.encode_target(y)[0]
    colormap = "turbo" if len(getattr(model, "classes_", ())) > 2 else "coolwarm"
    for depth, (ax, values) in enumerate(zip(axes, [model.inputs(X), *activations], strict=True)):
        horizontal, vertical = _project_to_plane(values).T
        ax.scatter(horizontal, vertical, s=6, c=colors, cmap=colormap, linewidths=0)
        name = f"hidden layer {depth}" if depth else "input"
        ax.set(title=f"{name} ({values.shape[1]} wide)", xticks=[], yticks=[])


def _project_to_plane(values: Array) -> Array:
    """Return (rows, 2) coordinates: `values` padded with zeros, or their principal components."""
    if values.shape[1] <= 2:
        return np.pad(values, [(0, 0), (0, 2 - values.shape[1])])
    centered = values - values.mean(axis=0)
    return centered @ np.linalg.eigh(centered.T @ centered).eigenvectors[:, :-3:-1]
