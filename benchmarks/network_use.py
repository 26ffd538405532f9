"""Prediction, small fits and searches compared with scikit-learn's MLP; and step time by size."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier

import foldwise as fw
from benchmarks.networks import format_case, make_data, make_plain_model
from benchmarks.timing import Comparison, time_best, time_interleaved
from foldwise import nn

PLOT_PATH = Path(__file__).parents[1] / "docs" / "step-time.svg"


def make_model_pair(sizes, batch_size, epoch_count):
    """Without early stopping or a penalty, scikit-learn takes the same number of steps."""
    settings = {
        "batch_size": batch_size,
        "max_iter": epoch_count,
        "n_iter_no_change": epoch_count,
        "alpha": 0,
    }
    return make_plain_model(sizes, batch_size, epoch_count), MLPClassifier(sizes[1:-1], **settings)


def compare_calls(label, subject, peer, target=None, repeat_count=1) -> Comparison:
    times = time_interleaved(
        *(lambda f=f: [f() for _ in range(repeat_count)] for f in (subject, peer)), time_budget=1
    )
    return Comparison(
        label, times[0] / repeat_count, {"scikit-learn": times[1] / repeat_count}, target
    )


def compare_predictions(sizes, dtype) -> Iterator[Comparison]:
    x, y = make_data(sizes, 1_000_000 if sizes[0] < 100 else 30_000)
    x = x.astype(dtype)
    models = [model.fit(x[:2000], y[:2000]) for model in make_model_pair(sizes, 200, 1)]
    for row_count, repeat_count in ((1, 500), (1000, 20), (30_000, 1), (1_000_000, 1)):
        if row_count > len(x):
            return
        label = f"predict, {'-'.join(map(str, sizes))}, {row_count:,} rows of {dtype}"
        calls = (partial(model.predict, x[:row_count]) for model in models)
        yield compare_calls(label, *calls, 2 if row_count in (1, 1_000_000) else None, repeat_count)


def compare_small_fits(sizes=(10, 32, 3)) -> Iterator[Comparison]:
    (x, y), models = make_data(sizes, 200), make_model_pair(sizes, 32, 100)
    label = f"{format_case(sizes, 32)}, 200 rows"
    yield compare_calls(f"{label}, 100 epochs", *(partial(model.fit, x, y) for model in models))
    calls = (partial(model.partial_fit, x, y) for model in models)
    yield compare_calls(f"{label}, partial_fit", *calls, repeat_count=50)


def compare_search(sizes=(20, 32, 2)) -> Comparison:
    (x, y), (subject, peer) = make_data(sizes, 2000), make_model_pair(sizes, 32, 15)
    widths, rates = [(32,), (64, 32)], [1e-4, 1e-3, 1e-2, 1e-1]
    subject = fw.Search(subject, {"hidden": widths, "learning_rate": rates})
    grid = {"hidden_layer_sizes": widths, "learning_rate_init": rates}
    peer = GridSearchCV(peer, grid, scoring="neg_log_loss", n_jobs=-1)
    label = "Search, 8 networks x 5 folds, 2,000 x 20"
    return compare_calls(label, partial(subject.fit, x, y), partial(peer.fit, x, y), 10)


class CustomReLU(nn.Activation):
    def forward(self, x):
        return np.maximum(x, 0)

    def derivative(self, x, y):
        return x > 0


def compare_custom_layer() -> Comparison:
    x, y = make_data((20, 2), 32_000)
    fits = (
        partial(
            fw.MLPClassifier("plain", hidden=(32, 16), activation=activation, epochs=40).fit, x, y
        )
        for activation in (CustomReLU(), nn.ReLU())
    )
    custom, built_in = time_interleaved(*fits, time_budget=3)
    return Comparison("a custom layer", custom, {"the built-in layer": built_in}, None)


def plot_step_times(batch_size=128, row_count=12_800) -> str:
    (x, y), weights, times = make_data((64, 2), row_count), [], []
    for width in (64, 128, 192, 256, 320, 384, 448, 512):
        model = make_plain_model((64, width, width, 2), batch_size, 4)
        times.append(
            time_best(partial(model.fit, x, y), time_budget=0.5) / (4 * row_count // batch_size)
        )
        weights.append(model.ensemble_.weights.size)
    line, figure = np.polynomial.Polynomial.fit(weights, times, 1), Figure((5, 3), layout="tight")
    ax = figure.add_subplot(
        xlabel="thousands of weights", ylabel=f"ms per step of {batch_size} rows"
    )
    ax.plot(np.divide(weights, 1e3), line(np.array(weights)) * 1e3, color="grey")
    ax.plot(np.divide(weights, 1e3), np.multiply(times, 1e3), "o")
    figure.savefig(PLOT_PATH, metadata={"Date": None})
    r_squared = np.corrcoef(weights, times)[0, 1] ** 2
    return f"step time against weights: a line has R² {r_squared:.3f}; see docs/{PLOT_PATH.name}"


def iter_comparisons() -> Iterator[Comparison | str]:
    with warnings.catch_warnings(action="ignore"):
        for sizes in ((20, 32, 16, 2), (54, 100, 7), (784, 128, 10)):
            for dtype in ("float32", "float64"):
                yield from compare_predictions(sizes, dtype)
        yield from compare_small_fits()
        yield compare_search()
    yield compare_custom_layer()
    yield plot_step_times()
