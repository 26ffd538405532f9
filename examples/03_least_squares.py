"""Least squares as Gaussian likelihood.

If y is a line plus Gaussian noise, the log likelihood is −N/2·ln(2πσ²) − Σ residual² / 2σ². Only
the sum depends on the line, so the likeliest line is that of least squares, and the likeliest σ²
is the mean squared residual.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

import foldwise as fw

random = np.random.default_rng(0)
X = random.uniform(-2, 2, (30, 1))
x = X[:, 0]
y = 1 + 2 * x + random.normal(0, 1, 30)

model = fw.LinearRegressor(alpha=0).fit(X, y)
summary = model.summary()
print(summary)

slopes = np.linspace(1, 3, 201)
residuals = y - (model.intercept_ + slopes[:, None] * x)
squares = (residuals**2).sum(axis=1)
log_likelihoods = norm.logpdf(residuals, scale=np.sqrt(summary.sigma2)).sum(axis=1)

figure, (data, least, most) = plt.subplots(1, 3, figsize=(9, 3.4), layout="constrained")
data.vlines(x, y, model.predict(X), color="grey", linewidth=0.8)
data.plot(x, y, "k.", x, model.predict(X), "C0")
data.set(xlabel="x", ylabel="y", title="The line and its residuals")
least.plot(slopes, squares)
least.set(xlabel="slope", ylabel="sum of squared residuals", title="Least squares")
most.plot(slopes, log_likelihoods)
most.set(xlabel="slope", ylabel="log likelihood", title="Maximum likelihood")
for ax in (least, most):
    ax.axvline(model.coef_[0], color="grey", linestyle="--", label="the fitted slope")
least.legend()
plt.show()
