"""Train, validate, test, then retrain.

Training rows fit each candidate, and validation rows choose among them. Test rows, which took no
part in either, say how good the choice is. Only then does the chosen model train on every row, for
use. `foldwise.Study` takes these steps for you.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import foldwise as fw
from foldwise.report.plots import plot_curve

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)

# Train and validate: each of five folds validates the fits to the other four.
alphas = np.geomspace(1e-5, 1, 11)
curve = fw.risk_curve(fw.LinearClassifier(), X_train, y_train, "alpha", alphas)
chosen = fw.LinearClassifier(alpha=curve.chosen).fit(X_train, y_train)
print(curve.reading)

# Test, once.
error_count = int((chosen.predict(X_test) != y_test).sum())
error_rate = fw.bounds.clopper_pearson(error_count, len(y_test))
print(f"{error_count} errors in {len(y_test)} test rows: an error rate of {error_rate.brief}.")

# Retrain. No rows are left to test this model, so quote the figure above for it.
final_model = fw.LinearClassifier(alpha=curve.chosen).fit(X, y)

figure, (choice, test) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
plot_curve(choice, curve)
test.plot([error_rate.low, error_rate.high], [0, 0], "C0|-", markersize=12)
test.plot(error_rate.estimate, 0, "C0o")
test.set(xlim=(0, 0.15), xlabel="error rate, with its 95% interval", yticks=[])
test.set_title(f"The choice, on {len(y_test)} test rows")
plt.show()
