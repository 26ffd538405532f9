"""Add the missing fixtures of the current format: python -m tests.store.write_fixtures

An existing file is never rewritten. Once a format is released, only the code of that release may
add to its fixtures. All rows are synthetic.
"""

import json
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array

import foldwise as fw
from foldwise import nn
from foldwise.estimators.baseline import BaselineClassifier, BaselineRegressor
from foldwise.estimators.randomized_trees import RandomizedTreesRegressor
from foldwise.store.migrations import FORMAT
from tests.store.observations import Shift, load_model, observe_model, observe_study

DIRECTORY = Path(__file__).parent / "formats" / str(FORMAT)
OBSERVED_ROW_COUNT = 4


def make_table(row_count):
    random = np.random.default_rng(0)
    size = random.normal(size=row_count).round(2)
    columns = {
        "size": [None if row % 7 == 0 else value for row, value in enumerate(size.tolist())],
        "colour": random.choice(["red", "Zoë", ""], row_count),
        "day": (np.datetime64("2024-01-01") + random.integers(30, size=row_count)).astype(str),
    }
    value = 2 * size + random.normal(size=row_count)
    return pl.DataFrame(columns).with_columns(
        value=value.round(2),
        shop=np.arange(row_count) // 2,
        weight=random.integers(1, 4, row_count),
        town=random.choice(list("ABCDEFGHIJ"), row_count),
        answer=np.where(value > 0, "yes", "no"),
        state=np.where(value > 1, "abnormal", "Normal"),
        grade=np.digitize(value, [-1, 1]),
        fanned=(value + np.exp(size) * random.normal(size=row_count)).round(2),
    )


def fit_models(table, long_table):
    """Yield (name, fitted model)."""
    X, value = table.select("size", "colour", "day"), table["value"].to_numpy()
    answer, grade, shop = (table[name].to_numpy() for name in ("answer", "grade", "shop"))
    weight, matrix = table["weight"].to_numpy(), table.select("size", "weight").to_numpy()
    narrow, both = X.drop("day"), np.c_[value, table["fanned"]]
    network, cv = {"hidden": (3,), "epochs": 2, "cv": 2}, {"alpha": [0.1], "cv": 2}

    yield "baseline", BaselineClassifier().fit(X, grade)
    yield "baseline-regressor", BaselineRegressor().fit(X, value)
    yield "polynomial", fw.LinearRegressor(**cv, degree=2).fit(X, value)
    yield "logistic", fw.LinearClassifier(**cv).fit(X, answer)
    yield "softmax", fw.LinearClassifier(**cv).fit(X, grade)
    yield "cost", fw.LinearClassifier(**cv).fit(X, answer).set_cost(4, "no")
    yield "class-weights", fw.LinearClassifier(**cv, class_weight={"no": 2}).fit(X, answer)
    yield "array", fw.LinearRegressor(**cv).fit(np.nan_to_num(matrix), both)
    yield "sparse", fw.LinearRegressor(**cv, l1_ratio=1).fit(csr_array(matrix), value)
    yield "search", fw.Search(fw.LinearRegressor(), {"alpha": [0.1, 1]}, cv=2).fit(X, value)
    long_X = long_table.select("size", "colour", "town")
    yield "stretched-intervals", fw.LinearRegressor(**cv).fit(long_X, long_table["fanned"])

    yield "summary-least-squares", fw.LinearRegressor(0).fit(X, value)
    yield "summary-two-targets", fw.LinearRegressor(0).fit(narrow, both)
    yield "summary-weights", fw.LinearRegressor(0).fit(narrow, value, weight)
    yield "summary-clustered", fw.LinearRegressor(0).fit(narrow, value, groups=shop)
    aliased = narrow.with_columns(weight=pl.lit(1))
    yield "summary-aliased", fw.LinearRegressor(0).fit(aliased, value)
    yield "summary-logistic", fw.LinearClassifier(0).fit(narrow, answer)
    yield "summary-softmax-firth", fw.LinearClassifier(0, firth=True).fit(narrow, grade)

    yield (
        "formula",
        fw.LinearRegressor(0, formula="bs(size, df=4) + colour").fit(
            X.drop_nulls(), value[X["size"].is_not_null()]
        ),
    )
    yield "poisson", fw.LinearRegressor(**cv, family="poisson").fit(X, weight)
    yield "additive", fw.AdditiveRegressor(cv=2).fit(X, value)
    trees = {
        "cv": 2,
        "max_rounds": 3,
        "pair_inputs": 2,
        "projection_inputs": 2,
        "linear_start": 0.5,
    }
    yield "trees", fw.BoostedTreesClassifier(**trees).fit(X, grade)
    yield "randomized-trees", RandomizedTreesRegressor(2).fit(X, value)
    members = [("linear", fw.LinearClassifier(**cv)), ("trees", fw.BoostedTreesClassifier(**trees))]
    yield "ensemble", fw.EnsembleClassifier(members, weights=[1, 2], temperature=0.9).fit(X, answer)

    yield "tuned-network", fw.MLPRegressor(**network).fit(X, value)
    yield "plain-network", fw.MLPClassifier("plain", **network).fit(X, answer)
    yield "embedding-network", fw.MLPClassifier(**network).fit(long_X, long_table["grade"])
    layers = [nn.Scale(0.5), nn.PeriodicEmbedding(1, 2, 2, 1.0, 4.0, 0.5), nn.Dense(2, "he", 0.5)]
    layers += [nn.Dropout(0.1), nn.Identity(), nn.LeakyReLU(0.2), nn.SELU(), nn.GELU(), nn.Mish()]
    layers += [nn.Sigmoid(2.0), nn.Tanh(1.5, 0.5), nn.ReLU(), Shift(0.25)]
    layers += [nn.PerNeuron([nn.ReLU(), nn.Tanh()]), nn.PiecewiseLinearEmbedding([[0, 0.5, 2]], 1)]
    yield "every-layer", fw.MLPRegressor("plain", layers=layers, epochs=2).fit(X, value)
    optimizers = nn.SGD(0.5), nn.Adam(0.8, 0.9, 1e-3), nn.AdamW(0.7, 0.95, 1e-4)
    for optimizer in (*optimizers, nn.AveragedAdamW(0.7, 0.95, 1e-4, 2.0)):
        model = fw.MLPRegressor("plain", optimizer=optimizer, weight_decay=0.1, **network)
        yield f"optimizer-{type(optimizer).__name__.lower()}", model.fit(X, value)


INPUTS = ["size", "colour", "day"]
STREAMED = {"memory": "10kB"}
# By name: the columns beside INPUTS (the target first), the options, and the methods called.
STUDIES = {
    "in-memory": (["value", "shop"], {}, ["test"]),
    "streamed": (["value", "shop"], {"group": "shop", **STREAMED}, ["test"]),
    "binary-cost": (["answer"], {"cost": 4, "positive": "no"}, ["test", "refit"]),
    "binary-streamed": (["state"], STREAMED, []),
    "label-order": (["state"], {"cost": 3}, []),
    "multiclass-diagnosed": (["grade"], {}, ["diagnose", "test"]),
    "groups": (["value", "shop", "weight"], {"group": "shop", "weight": "weight"}, ["refit"]),
    "time-diagnosed": (["value"], {"time": "day", "models": "linear,polynomial"}, ["diagnose"]),
    "time-streamed": (["value"], {"time": "day", **STREAMED}, []),
    "network-trees": (["answer"], {"models": "mlp", "trees": True, "folds": 2}, ["test"]),
    "no-test-set": (["value"], {"test_size": 0}, []),
    "copies": (["value"], {}, []),
    "two-looks": (["value"], {}, ["test", "fit again", "test"]),
}


def write_study(directory, table, target, options, methods):
    options = {"models": "linear", **options}
    study = fw.Study(table, target, out=directory, **options).fit()
    for method in methods:
        if method == "fit again":
            study = fw.Study(table, target, out=directory, drop="colour", **options).fit()
        else:
            getattr(study, method)()
    for name in ("report.html", "pictures.safetensors", ".foldwise-lock"):
        (directory / name).unlink()


def main():
    warnings.simplefilter("ignore", fw.FoldwiseWarning)
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    table = make_table(40)
    rows = table.head(OBSERVED_ROW_COUNT)
    targets = {"classes": rows["answer"].to_list(), "values": rows["value"].to_list()}
    record = {"table": table.to_dict(as_series=False), "targets": targets}
    record |= {"models": {}, "studies": {}}

    for name, model in fit_models(table, make_table(400)):
        if not (path := DIRECTORY / f"{name}.safetensors").exists():
            fw.save(model, path)
        record["models"][name] = observe_model(load_model(path), rows, targets)

    for name, (columns, options, methods) in STUDIES.items():
        indices = list(range(len(table))) * (2 if name == "copies" else 1)
        data, target = table[indices].select(*INPUTS, *columns), columns[0]
        if not (directory := DIRECTORY / name).exists():
            write_study(directory, data, target, options, methods)
        with tempfile.TemporaryDirectory() as temporary:
            copy = shutil.copytree(directory, Path(temporary) / name)
            record["studies"][name] = {
                "rows": indices,
                "columns": data.columns,
                "options": {"target": target, **options},
                "test_indices": fw.Study(data, target, out=copy, **options).sealed_rows.tolist(),
                "observed": observe_study(fw.Study.open(copy, data=data), rows),
            }
    (DIRECTORY / "expected.json").write_text(json.dumps(record, allow_nan=False) + "\n")


if __name__ == "__main__":
    main()
