"""Hoeffding's bound against simulation, and what reusing a test set does to it.

On N fresh rows, a model's error rate is within √(ln(2/δ) / 2N) of its true risk, except with
probability δ. Test M models on the same rows and report the best, and the bound no longer holds. It
returns with 2M in place of 2. Here every model tosses a coin, so each has a true risk of one half.
"""

import matplotlib.pyplot as plt
import numpy as np

import foldwise as fw

random = np.random.default_rng(0)
TRIALS, ROWS = 1000, 200

sizes = np.array([25, 50, 100, 200, 400, 800, 1600])
gaps = abs(random.binomial(sizes, 0.5, (TRIALS, len(sizes))) / sizes - 0.5)
simulated = np.quantile(gaps, 0.95, axis=0)
bounds = [fw.bounds.hoeffding(int(rows)) for rows in sizes]

counts = np.array([1, 3, 10, 30, 100, 300, 1000])
error_rates = random.binomial(ROWS, 0.5, (TRIALS, counts.max())) / ROWS
best_so_far = np.minimum.accumulate(error_rates, axis=1)[:, counts - 1]
margins = [fw.bounds.hoeffding(ROWS, models=int(count)) for count in counts]
violation_rate_one = (abs(best_so_far - 0.5) > margins[0]).mean(axis=0)
violation_rate_all = (abs(best_so_far - 0.5) > margins).mean(axis=0)
print(f"The best of 1,000 coins has an error rate of {best_so_far[:, -1].mean():.2f} on average.")
print(f"A margin of 0.05 needs {fw.bounds.rows_needed(0.05):,} rows for one model,")
print(f"and {fw.bounds.rows_needed(0.05, models=1000):,} for a thousand.")

figure, (fresh, reused) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
fresh.semilogx(sizes, bounds, "o-", label="Hoeffding's bound")
fresh.semilogx(sizes, simulated, "o-", label="95% of simulations are below")
fresh.set(xlabel="test rows, N", ylabel="|error rate − true risk|", title="One model")
reused.semilogx(counts, violation_rate_all, "o-", label="the bound for M models")
reused.semilogx(counts, violation_rate_one, "o-", label="the bound for one model")
reused.axhline(0.05, color="grey", linestyle="--", label="δ = 0.05")
reused.set(xlabel="models tested, M", ylabel="how often the bound is violated")
reused.set_title(f"The best of M, on the same {ROWS} rows")
fresh.legend()
reused.legend()
plt.show()
