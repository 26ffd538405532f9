"""A coin's maximum likelihood.

After h heads in N tosses, the likelihood pʰ·(1 − p)ᴺ⁻ʰ is greatest at p = h/N. A logistic model
whose only input is the constant 1 is that coin, so it finds the same p.
"""

import matplotlib.pyplot as plt
import numpy as np

import foldwise as fw

tosses = np.array([1, 1, 0, 0, 1])
ones = np.ones((len(tosses), 1))

model = fw.LinearClassifier(alpha=0, fit_intercept=False).fit(ones, tosses)
probability = model.predict_proba(ones)[0, 1]
print(f"The fitted probability of heads is {probability:.3f}.")

p = np.linspace(0.01, 0.99, 99)
heads, tails = tosses.sum(), (1 - tosses).sum()
likelihood = p**heads * (1 - p) ** tails
log_loss = -np.log(likelihood) / len(tosses)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
left.plot(p, likelihood)
left.set(title="Tosses 1, 1, 0, 0, 1", ylabel="likelihood")
right.plot(p, log_loss)
right.set(title="Most likely is least log loss", ylabel="log loss = −ln(likelihood) / N")
for ax in (left, right):
    ax.axvline(probability, color="grey", linestyle="--", label=f"the fit, p = {probability:.2f}")
    ax.set_xlabel("probability of heads, p")
right.legend()
plt.show()
