"""Weight initialisers. Each maps (fan_in, fan_out) to the limit a of Uniform(−a, a)."""

from collections.abc import Callable
from math import sqrt

INITIALIZERS: dict[str, Callable[[int, int], float]] = {
    "small": lambda fan_in, fan_out: 0.05,
    "lecun": lambda fan_in, fan_out: sqrt(3 / fan_in),  # variance 1 / fan_in
    "glorot": lambda fan_in, fan_out: sqrt(6 / (fan_in + fan_out)),  # 2 / (fan_in + fan_out)
    "he": lambda fan_in, fan_out: sqrt(6 / fan_in),  # 2 / fan_in, as ReLU halves E[x²]
}
