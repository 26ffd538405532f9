"""A plain network on frames of each size and shape, compared with a scikit-learn pipeline."""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import product

from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.commands import SHAPES, SIZES, make_table
from benchmarks.network_use import make_model_pair
from benchmarks.timing import Comparison, time_interleaved


def iter_comparisons() -> Iterator[Comparison]:
    for row_count, shape in product(SIZES, SHAPES):
        X = make_table(row_count, *SHAPES[shape])
        y, category_columns = X.pop("y"), list(X.select_dtypes(exclude="number"))
        epoch_count = min(200, max(1, 200_000 // row_count))
        network, peer = make_model_pair((0, 100, 2), 200, epoch_count)
        encoder = make_column_transformer(
            (OneHotEncoder(sparse_output=False), category_columns), remainder=StandardScaler()
        )
        models = network, make_pipeline(encoder, peer)
        for method, arguments in (("fit", (X, y)), ("predict_proba", (X,))):
            with warnings.catch_warnings(action="ignore"):
                calls = (partial(getattr(model, method), *arguments) for model in models)
                foldwise_time, peer_time = time_interleaved(*calls, time_budget=0.5)
            yield Comparison(
                f"{method}, {row_count:,} rows, {shape}",
                foldwise_time,
                {"scikit-learn": peer_time},
                1,
            )
