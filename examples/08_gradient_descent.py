"""Batch, online and minibatch descent.

Batch descent steps once an epoch, down the exact gradient. Online descent steps after every row,
so it arrives sooner and then keeps jittering. Minibatches lie between. A network with no hidden
layer is a line, whose two weights can be drawn.
"""

import matplotlib.pyplot as plt
import numpy as np

import foldwise as fw

random = np.random.default_rng(0)
X = random.normal(0.5, 1, (64, 1))
y = 1 + 2 * X[:, 0] + random.normal(0, 1, 64)
best = fw.LinearRegressor(alpha=0).fit(X, y)


def loss(slope, intercept):
    return np.mean((y - slope[..., None] * X[:, 0] - intercept[..., None]) ** 2, axis=-1) / 2


def descend(batch_size):
    """The slope and intercept at the start and after each epoch."""
    path = [np.array([-1.0, 2.0])]
    fw.MLPRegressor(
        "plain",
        hidden=(),
        init=[[[-1.0]], [2.0]],
        standardize=False,
        optimizer="sgd",
        learning_rate=0.06,
        batch_size=batch_size,
        epochs=30,
        callbacks=[lambda epoch: path.append(epoch.weights.ravel().copy())],
    ).fit(X, y)
    return np.array(path).T


paths = {"batch": descend("full"), "minibatches of 16": descend(16), "online": descend(1)}

figure, (plane, curves) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
mesh = np.meshgrid(np.linspace(-1.2, 2.6), np.linspace(0, 2.8))
plane.contour(*mesh, loss(*mesh), levels=15, colors="lightgrey", linewidths=0.8)
for name, path in paths.items():
    print(f"{name}: loss {loss(*path)[1]:.3f} after one epoch, {loss(*path)[-1]:.3f} after 30")
    plane.plot(*path, ".-", linewidth=0.8)
    curves.semilogy(loss(*path) - loss(best.coef_, np.array(best.intercept_)), label=name)
plane.plot(best.coef_, best.intercept_, "k*", markersize=10, label="least squares")
plane.set(xlabel="slope", ylabel="intercept", title="The weights after each epoch")
curves.set(xlabel="epoch", ylabel="loss above the least", title="All at one learning rate")
plane.legend(loc="lower left")
curves.legend(loc="lower left")
plt.show()
