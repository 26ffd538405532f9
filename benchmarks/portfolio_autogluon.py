"""AutoGluon on the Parquet table of standard input, for `benchmarks.portfolio`.

It needs an environment of its own, with Python 3.13 and `plum-dispatch<2.6`.
Arguments: the target, the task, and the JSON time limit of best_quality, or null for the default.
"""

import io
import json
import sys
import tempfile
import time
import timeit

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

target, is_regression, time_limit = (
    sys.argv[1],
    sys.argv[2] == "regression",
    json.loads(sys.argv[3]),
)
frame = pd.read_parquet(io.BytesIO(sys.stdin.buffer.read()))
is_test = np.arange(len(frame)) % 4 == 3
options = {}
if time_limit:
    options = {"presets": "best_quality", "time_limit": time_limit}
    options["ag_args_ensemble"] = {"fold_fitting_strategy": "sequential_local"}
with tempfile.TemporaryDirectory() as directory:
    predictor = TabularPredictor(
        target,
        problem_type="regression" if is_regression else None,
        eval_metric="rmse" if is_regression else "log_loss",
        path=directory,
        verbosity=0,
    )
    start = time.process_time()
    predictor.fit(frame[~is_test], num_cpus=1, **options)
    seconds = time.process_time() - start
    predictor.persist()
    (score,) = predictor.evaluate(frame[is_test], auxiliary_metrics=False).values()
    predict, row = (
        predictor.predict if is_regression else predictor.predict_proba,
        frame[is_test][:1],
    )
    row_seconds = min(timeit.repeat(lambda: predict(row), number=1, repeat=6))
print(json.dumps({"loss": -score, "cpu_s": seconds, "row_s": row_seconds}))
