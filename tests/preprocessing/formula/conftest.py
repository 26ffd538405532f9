import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    """`y` is numeric, `event` is binary and `visits` is a count. `x` is positive."""
    random, row_count = np.random.default_rng(0), 400
    frame = pd.DataFrame(
        {
            "x": random.uniform(0.5, 4, row_count),
            "z": random.normal(size=row_count),
            "age": random.integers(20, 80, row_count),
            "dose": random.choice([5, 10, 20], row_count),
            "a": random.choice(["p", "q", "r"], row_count),
            "b": random.choice(["u", "v"], row_count),
            "c": random.choice(["k", "l", "m"], row_count),
            "flag": random.random(row_count) < 0.4,
            "net pay": random.uniform(1, 2, row_count),
        }
    )
    score = np.log(frame.x) + frame.z * (frame.a == "q") + np.sin(frame.age / 10) - 0.5
    return frame.assign(
        y=score + random.normal(size=row_count),
        event=(score > random.logistic(size=row_count)).astype(int),
        visits=random.poisson(np.exp(score / 2)),
    )
