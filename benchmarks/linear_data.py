"""Inputs for the linear benchmarks."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.timing import SHARED_TABLES


def generate_dense(row_count, column_count, class_count=None, active=None):
    """AR(1) features, and a noisy linear target that depends on `active` of them, or on all."""
    random = np.random.default_rng(0)
    x = random.normal(size=(column_count, row_count))
    for column in range(1, column_count):
        x[column] = 0.7 * x[column - 1] + np.sqrt(0.51) * x[column]
    x = np.ascontiguousarray(x.T)
    effects = random.normal(size=(column_count, class_count or 1)) * (
        1.5 / np.sqrt(active or column_count)
    )
    if active:
        effects[random.permutation(column_count)[active:]] = 0
    scores = x @ effects
    if class_count is None:
        return x, scores[:, 0] + random.normal(size=row_count)
    return x, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def generate_tfidf(row_count, column_count, length=60):
    """TF-IDF of documents whose words follow Zipf's law, and a class that a tenth of them move."""
    random = np.random.default_rng(0)
    probabilities = 1 / np.arange(10, column_count + 10)
    word_indices = random.choice(
        column_count, row_count * length, p=random.permutation(probabilities / probabilities.sum())
    )
    indices = (np.arange(row_count, dtype=np.int32).repeat(length), word_indices.astype(np.int32))
    counts = sparse.csr_array((np.ones(len(word_indices)), indices), (row_count, column_count))
    x = TfidfTransformer().fit_transform(counts)
    scores = x @ (random.normal(size=column_count) * (random.random(column_count) < 0.1))
    scores = 3 * (scores - scores.mean()) / scores.std()
    return x, (scores + random.logistic(size=row_count) > 0).astype(int)


def generate_categorical(row_count, level_counts):
    """A frame of two numbers and a category column for each count of levels, and its scores."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(row_count, 2)), columns=["a", "b"])
    scores = frame["a"].to_numpy().copy()
    for index, count in enumerate(level_counts):
        codes = (count * random.random(row_count) ** 2).astype(int)
        frame[f"c{index}"] = pd.Categorical.from_codes(codes, [f"l{n:03}" for n in range(count)])
        scores += random.normal(size=count)[codes] / 2
    return frame, scores - scores.mean() + random.logistic(size=row_count)


def load_table(name):
    """The columns of `letter` are standardised, and pixels are divided by 255."""
    frame = pd.read_csv(SHARED_TABLES / name)
    y = frame.pop("label" if "label" in frame else frame.columns[0]).to_numpy()
    x = np.ascontiguousarray(frame, float)
    return x / 255 if "mnist" in name else (x - x.mean(axis=0)) / x.std(axis=0), y
