"""A 2-4-3-2 network untangling two classes, layer by layer.

No line separates a disc from the ring around it. Each hidden layer bends the space of the one
before, until a plane does. The two outputs are the probabilities of the classes; as they sum to
one, foldwise computes a single score for both, their log odds.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import make_circles

import foldwise as fw
from foldwise.report.network_plots import plot_layers

X, y = make_circles(400, noise=0.08, factor=0.45, random_state=0)

line = fw.LinearClassifier(alpha=0).fit(X, y)
network = fw.MLPClassifier("plain", hidden=(4, 3), activation="tanh", learning_rate=0.01, epochs=60)
network.fit(X, y)
print(f"A line gets {line.score(X, y):.0%} of these rows right,")
print(f"and the network {network.score(X, y):.0%}.")

figure, (*layers, output) = plt.subplots(1, 4, figsize=(10, 2.8), layout="constrained")
plot_layers(layers, network, X, y)  # a layer of over two neurons shows its two main directions
output.scatter(*network.predict_proba(X).T, s=6, c=y, cmap="coolwarm", linewidths=0)
output.set(
    title="output (2 probabilities)", xlabel="ring", ylabel="disc", xticks=[0, 1], yticks=[0, 1]
)
plt.show()
