"""Writing your own layer.

A layer is three rules in NumPy, on arrays of shape (features, rows): its output, the gradient at
its input, and the gradient of its parameters. This one is sin(frequency·x), with a frequency to
learn for each neuron. foldwise checks the rules, then records and compiles them like its own.
"""

import matplotlib.pyplot as plt
import numpy as np

import foldwise as fw
from foldwise import nn


class Wave(nn.Layer):
    def parameters(self, inputs, random):
        return (nn.Parameter(random.uniform(1, 4, (inputs, 1))),)

    def forward(self, x, frequency):
        return np.sin(frequency * x)

    def backward(self, grad, x, y, frequency):
        return grad * frequency * np.cos(frequency * x)

    def parameter_gradients(self, grad, x, frequency):
        return ((grad * x * np.cos(frequency * x)).sum(axis=1, keepdims=True),)


print(nn.gradcheck(Wave()))  # raises if a rule disagrees with finite differences

random = np.random.default_rng(0)
X = random.uniform(-3, 3, (300, 1))
y = np.sin(4 * X[:, 0]) + random.normal(0, 0.1, 300)
grid = np.linspace(-4.5, 4.5, 400)[:, None]

models = {
    name: fw.MLPRegressor("plain", layers=[nn.Dense(16), layer], learning_rate=0.01).fit(X, y)
    for name, layer in {"Wave": Wave(), "Tanh": nn.Tanh()}.items()
}

figure, ax = plt.subplots(figsize=(9, 3.4), layout="constrained")
ax.plot(X, y, ".", color="lightgrey")
for name, model in models.items():
    ax.plot(grid, model.predict(grid), label=f"16 {name} neurons")
ax.set(xlabel="x", ylabel="y", ylim=(-1.5, 2), title="After 100 epochs")
ax.legend(ncols=2, loc="upper center")
plt.show()
