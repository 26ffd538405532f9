"""Overfitting with polynomial degree, and its cure by ridge and lasso.

Each further degree lowers the error on the training rows, but soon raises it on held-out rows. A
penalty tames a degree that is too high: ridge shrinks every coefficient, and the lasso sets some
to zero.
"""

import matplotlib.pyplot as plt
import numpy as np

import foldwise as fw
from foldwise.report.plots import plot_curve

random = np.random.default_rng(1)
X = random.uniform(-1, 1, (25, 1))
y = np.sin(np.pi * X[:, 0]) + random.normal(0, 0.3, 25)
grid = np.linspace(X.min(), X.max(), 200)[:, None]
truth = np.sin(np.pi * grid[:, 0])

curve = fw.risk_curve(fw.LinearRegressor(alpha=0), X, y, "degree", range(1, 9))
print(curve)

POWERS = np.arange(1, 13)
models = {
    "no penalty": fw.LinearRegressor(alpha=0).fit(X**POWERS, y),
    "ridge": fw.LinearRegressor().fit(X**POWERS, y),  # cross-validation sets the penalty
    "lasso": fw.LinearRegressor(l1_ratio=1).fit(X**POWERS, y),
}

figure, (risks, fits) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
plot_curve(risks, curve)
risks.set_ylim(0, 1)
fits.plot(X, y, "k.")
fits.plot(grid, truth, "--", color="grey", label="truth")
errors = {}
for name, model in models.items():
    errors[name] = np.sqrt(np.mean((model.predict(grid**POWERS) - truth) ** 2))
    print(f"{name}: {np.count_nonzero(model.coef_)} terms, {errors[name]:.2f} from the truth")
    fits.plot(grid, model.predict(grid**POWERS), label=name)
fits.set(xlabel="x", ylabel="y", ylim=(-2, 2), title="Three fits of degree 12")
fits.legend(ncols=2, loc="lower right", fontsize="small")
plt.show()
