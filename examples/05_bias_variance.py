"""Bias and variance.

Fit a model to many samples. Its bias is how far the average fit lies from the truth, and its
variance is how far the fits lie from their average. The squared error on a new row is
bias² + variance + noise, and a more flexible model trades the first for the second.
"""

import matplotlib.pyplot as plt
import numpy as np

import foldwise as fw

random = np.random.default_rng(0)
X = random.uniform(-1, 1, (100, 1))
truth = np.sin(np.pi * X[:, 0])
y = truth + random.normal(0, 0.5, 100)
grid = np.linspace(-1, 1, 100)[:, None]

models = {degree: fw.LinearRegressor(alpha=0, degree=degree) for degree in (1, 3, 9)}
decompositions = {
    degree: fw.bias_variance(model, X, y, truth=truth) for degree, model in models.items()
}

figure, axes = plt.subplots(1, 3, figsize=(9, 3.4), sharey=True, layout="constrained")
for ax, (degree, model) in zip(axes, models.items(), strict=True):
    decomposition = decompositions[degree]
    print(f"degree {degree}: {decomposition}")
    for rows in random.integers(100, size=(20, 70)):
        fits = ax.plot(grid, model.fit(X[rows], y[rows]).predict(grid), color="C0", alpha=0.25)
    sine = ax.plot(grid, np.sin(np.pi * grid), "k--")
    title = (
        f"Degree {degree}\nbias² {decomposition.bias:.3f}, variance {decomposition.variance:.3f}"
    )
    ax.set(xlabel="x", ylim=(-2, 2), title=title)
axes[0].set_ylabel("y")
axes[0].legend([*sine, *fits], ["truth", "fits to 20 resamples"])
plt.show()
