"""What an analyst would write with pandas and scikit-learn in place of each command.

It draws no report and gives no intervals. Each step imports only what it needs, as a script of its
own would. Run it as `python script.py STEP ARGUMENT...` in the directory for its files.
"""

import sys
import time
from pathlib import Path

import pandas as pd

MODEL_FILE, TEST_SET_FILE = "model.joblib", "test.pkl"


def select_model(frame, models):
    """The pipeline of least cross-validated log loss, fitted; and the rows that it never saw."""
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import cross_val_score, train_test_split
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    start = time.perf_counter()
    X, test_set = train_test_split(frame, test_size=0.2, random_state=0, stratify=frame["y"])
    y, labels = X.pop("y"), list(X.select_dtypes(exclude="number"))
    steps = [(StandardScaler(), list(X.select_dtypes("number")))]
    steps += [(OneHotEncoder(handle_unknown="ignore"), labels)] * bool(labels)
    linear = LogisticRegressionCV(scoring="neg_log_loss")
    best = make_pipeline(make_column_transformer(*steps), linear)
    if models != "linear":

        def score(model):
            jobs = -1 if len(X) > 5000 else None  # on fewer rows, processes take longer to start
            return cross_val_score(model, X, y, scoring="neg_log_loss", n_jobs=jobs).mean()

        encoder = make_column_transformer(*steps, sparse_threshold=0)
        score(make_pipeline(encoder, HistGradientBoostingClassifier()))
        network = make_pipeline(encoder, MLPClassifier(early_stopping=True, random_state=0))
        best = max(best, network, key=score)
    best.fit(X, y)
    print(time.perf_counter() - start)
    return best, test_set


def fit(path, models):
    import joblib

    model, test_set = select_model(pd.read_csv(path), models)
    joblib.dump(model, MODEL_FILE)
    test_set.to_pickle(TEST_SET_FILE)


def test():
    import joblib
    from sklearn.metrics import classification_report, log_loss, roc_auc_score

    model, X = joblib.load(MODEL_FILE), pd.read_pickle(TEST_SET_FILE)
    y, probabilities = X.pop("y"), model.predict_proba(X)
    print(
        classification_report(y, probabilities.argmax(axis=1)),
        roc_auc_score(y, probabilities[:, 1]),
    )
    print(log_loss(y, probabilities))


def refit(path):
    import joblib
    from sklearn.linear_model import LogisticRegression

    model, X = joblib.load(MODEL_FILE), pd.read_csv(path)
    if hasattr(model[-1], "alpha_"):
        model.steps[-1] = "linear", LogisticRegression(alpha=model[-1].alpha_)
    y = X.pop("y")
    joblib.dump(model.fit(X, y), MODEL_FILE)


def predict(path, out):
    import joblib

    model = joblib.load(MODEL_FILE)
    probabilities = pd.DataFrame(model.predict_proba(pd.read_csv(path)), columns=model.classes_)
    probabilities.assign(prediction=probabilities.idxmax(axis=1)).to_csv(out, index=False)


def inspect(path):
    print(pd.read_csv(path).describe(include="all").T)


def export(out):
    import joblib
    from skl2onnx import to_onnx

    row = pd.read_pickle(TEST_SET_FILE).drop(columns="y")[:1]
    row = row.astype(dict.fromkeys(row.select_dtypes(exclude="number"), object))
    Path(out).write_bytes(to_onnx(joblib.load(MODEL_FILE), row).SerializeToString())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
