"""Odds, logit and sigmoid.

A probability p has the odds p/(1 − p), and their logarithm is the logit. Logistic regression makes
the logit a straight line, so each step in x multiplies the odds by one factor. The sigmoid 1/(1 +
e⁻ᶻ) turns the logit z back into a probability.
"""

import matplotlib.pyplot as plt
import numpy as np

import foldwise as fw

random = np.random.default_rng(0)
hours = random.uniform(0, 8, (300, 1))
passed = random.random(300) < 1 / (1 + np.exp(3 - 0.7 * hours[:, 0]))

model = fw.LinearClassifier(alpha=0).fit(hours, passed)
print(model.summary())
factor = np.exp(model.coef_[0, 0])

grid = np.linspace(0, 8, 81)[:, None]
logit = model.decision_function(grid)
odds = np.exp(logit)
probability = odds / (1 + odds)  # the sigmoid, and what predict_proba gives

figure, axes = plt.subplots(1, 3, figsize=(9, 3.4), layout="constrained")
panels = [
    (logit, "logit z", "The logit is a line"),
    (odds, "odds = exp(z)", f"The odds grow ×{factor:.1f} an hour"),
    (probability, "probability = odds / (1 + odds)", "The probability is a sigmoid"),
]
for ax, (values, label, title) in zip(axes, panels, strict=True):
    ax.plot(grid, values)
    ax.set(xlabel="hours of study", ylabel=label, title=title)
axes[2].plot(hours, passed, "|", color="grey", alpha=0.4)
plt.show()
