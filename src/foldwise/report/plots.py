"""Plots of the results of a study and of the diagnostic functions, each on a Matplotlib Axes.

In the docstrings, `result` is `Study.result` and `diagnostics` is `result.diagnostics`.
"""

from collections.abc import Sequence

from matplotlib.axes import Axes

from foldwise.inspection.curves import BiasVariance, Importance, RiskCurve
from foldwise.inspection.diagnostics import Calibration, Confusion, Residuals, Roc
from foldwise.inspection.partial_dependence import PartialDependence
from foldwise.report import chart_builders
from foldwise.report.additive_plots import plot_term_effect as plot_term_effect
from foldwise.report.plot_style import draw_chart
from foldwise.report.results import Effect, ModelComparison


def plot_ladder(ax: Axes, ladder: ModelComparison) -> None:
    """Plot each candidate model's cross-validated loss, with its 95% confidence interval.

    The chosen model is blue, and the reference model has a hollow marker.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    ladder : ModelComparison
        `result.ladder`.
    """
    draw_chart(ax, chart_builders.build_comparison_chart(ladder))


def plot_effects(ax: Axes, effects: Sequence[Effect], unit: str) -> None:
    """Plot each term's coefficient times its standard deviation, with any 95% interval.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    effects : sequence of Effect
        `result.effects`.
    unit : str
        The unit of the effects, for the axis label: the target's name, or "log odds".
    """
    draw_chart(ax, chart_builders.build_effects_chart(effects, unit))


def plot_importance(ax: Axes, importance: Importance) -> None:
    """Plot each column's permutation importance, with its 95% confidence interval.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    importance : Importance
        `diagnostics.importance`, or the result of `foldwise.permutation_importance`.
    """
    draw_chart(ax, chart_builders.build_importance_chart(importance))


def plot_partial_dependence(ax: Axes, dependence: PartialDependence) -> None:
    """Plot the mean prediction along one column, with any 95% band.

    A number is a curve above a histogram of the training rows, and each level is a bar.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    dependence : PartialDependence
        One of `diagnostics.partial_dependence`.
    """
    draw_chart(ax, chart_builders.build_dependence_chart(dependence))


def plot_curve(ax: Axes, curve: RiskCurve) -> None:
    """Plot the validation and training loss against a hyperparameter or the training set size.

    The band is the 95% confidence interval, and the dashed line marks the chosen value.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    curve : RiskCurve
        One of `diagnostics.curves`, `diagnostics.learning`, or the result of `foldwise.risk_curve`
        or `foldwise.learning_curve`.
    """
    draw_chart(ax, chart_builders.build_curve_chart(curve))


def plot_bias_variance(ax: Axes, parts: BiasVariance) -> None:
    """Plot the variance, the squared bias and the noise as fractions of the squared error.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    parts : BiasVariance
        `diagnostics.bias_variance`, or the result of `foldwise.bias_variance`. If its `noise` is
        None, the squared bias and the noise are one bar.
    """
    draw_chart(ax, chart_builders.build_bias_variance_chart(parts))


def plot_predictions(ax: Axes, residuals: Residuals) -> None:
    """Plot true values against out-of-fold predictions, with the identity line.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    residuals : Residuals
        `diagnostics.residuals`, which holds a sample of the rows.
    """
    draw_chart(ax, chart_builders.build_predictions_chart(residuals))


def plot_residuals(ax: Axes, residuals: Residuals) -> None:
    """Plot residuals against out-of-fold predictions.

    The orange lines are ± the mean absolute residual in each quintile of the predictions.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    residuals : Residuals
        `diagnostics.residuals`, which holds a sample of the rows.
    """
    draw_chart(ax, chart_builders.build_residuals_chart(residuals))


def plot_confusion(ax: Axes, confusion: Confusion) -> None:
    """Plot the confusion matrix, with a row for each true class.

    A cell's shade is its fraction of that class. With at most 10 classes, it also shows its count.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    confusion : Confusion
        `diagnostics.confusion`.
    """
    draw_chart(ax, chart_builders.build_confusion_chart(confusion))


def plot_roc(ax: Axes, roc: Roc) -> None:
    """Plot the ROC curve of a binary classifier. The dashed diagonal is a random ranking.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    roc : Roc
        `diagnostics.roc`.
    """
    draw_chart(ax, chart_builders.build_roc_chart(roc))


def plot_calibration(ax: Axes, calibration: Calibration) -> None:
    """Plot the observed frequency against the mean predicted probability of each bin.

    A point's area grows with the number of rows in its bin.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    calibration : Calibration
        `diagnostics.calibration`, or the result of `foldwise.calibration`.
    """
    draw_chart(ax, chart_builders.build_calibration_chart(calibration))
