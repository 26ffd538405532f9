"""The default fit on a text column, against TF-IDF with cross-validated logistic regression."""

import warnings
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline, make_union

import foldwise as fw
from benchmarks.timing import SHARED_TABLES, Comparison

REVIEWS = SHARED_TABLES.parent / "applications" / "food_reviews.csv.gz"

type Predictor = Callable[[pd.DataFrame], Any]


def fit_default(training: pd.DataFrame) -> Predictor:
    return fw.Study(training, "score", test_size=0).fit().model.predict_proba


def fit_linear(training: pd.DataFrame) -> Predictor:
    return fw.LinearClassifier().fit(training[["review"]], training.score).predict_proba


def make_peer(*, has_characters: bool) -> Callable[[pd.DataFrame], Predictor]:
    def fit_peer(training: pd.DataFrame) -> Predictor:
        options = {"sublinear_tf": True, "min_df": 2}
        vectorizers = [TfidfVectorizer(ngram_range=(1, 2), **options)]
        if has_characters:
            vectorizers.append(TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), **options))
        regression = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
        pipeline = make_pipeline(make_union(*vectorizers), regression)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            pipeline.fit(training.review, training.score)
        return lambda rows: pipeline.predict_proba(rows.review)

    return fit_peer


def measure_fit(fit: Callable[[pd.DataFrame], Predictor]) -> tuple[float, float]:
    """Return the seconds of one fit, and its test log loss."""
    table = pd.read_csv(REVIEWS, usecols=["review", "score"])
    is_test = np.arange(len(table)) % 4 == 3
    start = perf_counter()
    predict = fit(table[~is_test])
    return perf_counter() - start, log_loss(table.score[is_test], predict(table[is_test]))


def iter_comparisons() -> Iterator[Comparison]:
    peers = {
        "words": measure_fit(make_peer(has_characters=False)),
        "words and characters": measure_fit(make_peer(has_characters=True)),
    }
    for label, fit in (("LinearClassifier", fit_linear), ("default fit", fit_default)):
        measure_fit(fit)  # which compiles the kernels
        seconds, loss = measure_fit(fit)
        for name, (peer_seconds, peer_loss) in peers.items():
            check = f"test log loss {loss:.4f} against {peer_loss:.4f}"
            yield Comparison(
                f"food_reviews, {label}",
                seconds,
                {f"scikit-learn on {name}": peer_seconds},
                1,
                check,
            )
