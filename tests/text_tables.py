"""A table with a text column whose effect is known."""

import numpy as np
import pandas as pd

NOISE = 0.5


def make_reviews(row_count, seed=0):
    """y is x + 2·(the review says "tasty") − 2·(it says "stale") + noise."""
    random = np.random.default_rng(seed)
    words = np.array([a + b + c for a in "bdfgk" for b in "aeiou" for c in "lmnr"])
    signs, x = random.integers(-1, 2, row_count), random.normal(size=row_count)
    reviews = [
        " ".join(random.permutation([*random.choice(words, 7), ["plain", "tasty", "stale"][sign]]))
        for sign in signs
    ]
    X = pd.DataFrame({"review": reviews, "x": x, "shop": random.choice(["a", "b"], row_count)})
    return X, x + 2 * signs + NOISE * random.normal(size=row_count)
