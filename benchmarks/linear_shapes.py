"""Each use of a linear model, on tables of each size and type, compared with its usual peer.

Arguments select sizes, table types and uses:

    python -m benchmarks.linear_shapes 200 20000 narrow strings ridge predict

2000000 runs only when named, as its peers take hours for all types and uses.
Both sides start from the same array or frame, so a peer's time includes one-hot encoding.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import (
    Lasso,
    LassoCV,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
)
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

import foldwise as fw
from benchmarks.linear_data import generate_categorical, generate_dense
from benchmarks.linear_peers import (
    OBJECTIVE_TOLERANCE,
    BenchmarkCase,
    create_logistic_peers,
    match_objectives,
)
from benchmarks.timing import Comparison

WIDE_COLUMN_COUNTS = {200: 2000, 20_000: 500, 2_000_000: 50}  # columns, by rows
LEVEL_COUNTS = [3, 5, 8, 10, 20]
FOLDS = KFold(5, shuffle=True, random_state=0)
ALPHA, ALPHAS = 1e-2, np.geomspace(1, 1e-3, 10)


class Table:
    def __init__(self, x, y):
        self.x, self.y, self.classes = x, y, (y > 0).astype(int)
        self.row_count, self.training_rows = len(y), 0.8 * len(y)
        self.labels = list(x.select_dtypes(exclude="number")) if hasattr(x, "columns") else []

    def create_encoder(self, **options):
        one_hot = OneHotEncoder(handle_unknown="ignore", **options), self.labels
        return make_column_transformer(one_hot, remainder="passthrough")

    def wrap_in_pipeline(self, peer):
        return Pipeline([("encode", self.create_encoder()), ("fit", peer)]) if self.labels else peer

    @cached_property
    def encoded(self):
        return self.create_encoder().fit_transform(self.x) if self.labels else np.asarray(self.x)

    def encode_full_rank(self):
        """Dense, and without each column's first level, as an unpenalised peer needs it."""
        if not self.labels:
            return np.asarray(self.x)
        return self.create_encoder(drop="first", sparse_output=False).fit_transform(self.x)

    @property
    def is_tall(self):
        return self.row_count > 5 * self.encoded.shape[1]


def create_numeric_table(row_count, column_count, as_frame=False):
    x, y = generate_dense(row_count, column_count)
    return Table(pd.DataFrame(x).add_prefix("x") if as_frame else x, y)


def create_categorical_table(row_count, level_counts, dtype="category"):
    frame, y = generate_categorical(row_count, level_counts)
    return Table(frame.astype(dict.fromkeys(frame.columns[2:], dtype)), y)


TABLE_FACTORIES = {
    "narrow": lambda row_count: create_numeric_table(row_count, 20),
    "wide": lambda row_count: create_numeric_table(row_count, WIDE_COLUMN_COUNTS[row_count]),
    "frame": lambda row_count: create_numeric_table(row_count, 20, as_frame=True),
    "wide_frame": lambda row_count: create_numeric_table(
        row_count, WIDE_COLUMN_COUNTS[row_count], as_frame=True
    ),
    "categories": lambda row_count: create_categorical_table(row_count, LEVEL_COUNTS),
    "strings": lambda row_count: create_categorical_table(row_count, LEVEL_COUNTS, "str"),
    "wide_categories": lambda row_count: create_categorical_table(row_count, 6 * LEVEL_COUNTS),
}


def create_regressor(alpha=ALPHA, **options):
    return fw.LinearRegressor(alpha, standardize=False, **options)


def create_classifier(alpha=ALPHA, **options):
    return fw.LinearClassifier(alpha, standardize=False, **options)


def describe_difference(actual, expected, quantity):
    difference = np.max(abs(np.asarray(actual) - expected)) / np.max(np.abs(expected))
    return f"{quantity} differ by {difference:.0e}"


def build_single_fit(table, model, peers, y):
    check = match_objectives(model.fit(table.x, y), peers, table.x, y, table.encoded)
    fits = {
        name: partial(table.wrap_in_pipeline(peer).fit, table.x, y) for name, peer in peers.items()
    }
    return BenchmarkCase(partial(model.fit, table.x, y), fits, lambda *_: check)


def build_ridge(table):
    solvers = "sparse_cg" if sparse.issparse(table.encoded) else "cholesky", "lsqr"
    peers = {solver: Ridge(ALPHA * table.row_count, solver=solver) for solver in solvers}
    return build_single_fit(table, create_regressor(), peers, table.y)


def build_lasso(table):
    peers = {"Lasso": Lasso(ALPHA, max_iter=99_999)}
    if table.is_tall and not sparse.issparse(table.encoded):
        peers["with a Gram matrix"] = Lasso(ALPHA, precompute=True)
    return build_single_fit(table, create_regressor(l1_ratio=1), peers, table.y)


def build_logistic(table, classes=None):
    solvers = ["lbfgs", "newton-cg", *["newton-cholesky"] * (table.encoded.shape[1] <= 500)]
    peers = create_logistic_peers(ALPHA, table.row_count, solvers)
    return build_single_fit(
        table, create_classifier(), peers, table.classes if classes is None else classes
    )


def build_softmax(table):
    return build_logistic(table, np.digitize(table.y, np.quantile(table.y, [0.2, 0.4, 0.6, 0.8])))


def build_path(table, model, peer, y, risks):
    def check_results(model, _):
        return describe_difference(model.path_.risks, risks(peer), "held-out losses")

    fits = {type(peer).__name__: partial(table.wrap_in_pipeline(peer).fit, table.x, y)}
    return BenchmarkCase(partial(model.fit, table.x, y), fits, check_results)


def build_leave_one_out(table):
    peer = RidgeCV(ALPHAS * (table.row_count - 1), store_cv_results=True)
    model = create_regressor(ALPHAS, cv="loo")
    return build_path(table, model, peer, table.y, lambda peer: peer.cv_results_.mean(axis=0) / 2)


def build_lasso_path(table):
    peer = LassoCV(alphas=ALPHAS, cv=FOLDS, max_iter=99_999)
    model = create_regressor(ALPHAS, l1_ratio=1, cv=FOLDS)
    return build_path(table, model, peer, table.y, lambda peer: peer.mse_path_.mean(axis=1) / 2)


def build_logistic_path(table):
    peer = LogisticRegressionCV(
        alphas=ALPHAS * table.training_rows, cv=FOLDS, scoring="neg_log_loss"
    )
    model = create_classifier(ALPHAS, cv=FOLDS)
    return build_path(
        table, model, peer, table.classes, lambda peer: -peer.scores_.mean(axis=0).ravel()
    )


def build_prediction(table, method, model, peer, y):
    x, y = table.x[:20_000], y[:20_000]
    predict, peer_result = (
        getattr(m.fit(x, y), method) for m in (model, table.wrap_in_pipeline(peer))
    )
    peers = {"scikit-learn": partial(peer_result, table.x)}
    return BenchmarkCase(
        partial(predict, table.x), peers, partial(describe_difference, quantity="predictions")
    )


def build_predict(table):
    peer = Ridge(ALPHA * min(table.row_count, 20_000), tol=1e-8)
    return build_prediction(table, "predict", create_regressor(), peer, table.y)


def build_predict_proba(table):
    peer = LogisticRegression(alpha=ALPHA * min(table.row_count, 20_000), tol=1e-8)
    return build_prediction(table, "predict_proba", create_classifier(), peer, table.classes)


def build_predict_interval(table):
    """The peer's intervals are those of normal theory, and ours are conformal."""
    from statsmodels.api import OLS, add_constant

    model = create_regressor("cv").fit(table.x[:20_000], table.y[:20_000])
    peer = OLS(table.y[:20_000], add_constant(table.encode_full_rank()[:20_000])).fit()

    def run_peer():
        return peer.get_prediction(add_constant(table.encode_full_rank())).conf_int(obs=True).T

    def check_results(*result):
        return "mean widths {:.3g} and {:.3g}".format(*(np.mean(b - a) for a, b in result))

    return BenchmarkCase(
        partial(model.predict_interval, table.x), {"statsmodels": run_peer}, check_results
    )


def build_standard_errors(table, model, y, peer):
    """A fit with its log likelihood, and its classical and robust standard errors."""

    def run_foldwise():
        model.fit(table.x, y)
        return model.summary().std_errors, model.summary("robust").std_errors

    def check_results(result, peer_result):
        return describe_difference(np.sort(result), np.sort(peer_result[:2]), "standard errors")

    return BenchmarkCase(run_foldwise, {"statsmodels": peer}, check_results)


def build_summary(table):
    from statsmodels.api import OLS, add_constant

    def run_peer():
        fit = OLS(table.y, add_constant(table.encode_full_rank())).fit()
        return fit.bse, fit.HC1_se, fit.llf, fit.rsquared

    return build_standard_errors(table, create_regressor(0), table.y, run_peer)


def find_max_peer_tolerance(objective):
    """Return the largest tolerance at which objective(tolerance) equals its value at 1e-8."""
    best = objective(1e-8)
    return next(
        tol
        for tol in 10.0 ** np.arange(-2, -9, -1)
        if abs(objective(tol) / best - 1) < OBJECTIVE_TOLERANCE
    )


def build_logistic_summary(table):
    from statsmodels.api import Logit, add_constant

    def fit_peer(tol):
        return Logit(table.classes, add_constant(table.encode_full_rank())).fit(disp=False, tol=tol)

    def run_peer():
        """Its own function for the sandwich would form the Hessian again."""
        fit = fit_peer(tol)
        bread, scores = fit.cov_params(), fit.model.score_obs(fit.params)
        robust = np.diag(bread @ (scores.T @ scores) @ bread) * fit.nobs / fit.df_resid
        return fit.bse, np.sqrt(robust), fit.llf

    model = create_classifier(0).fit(table.x, table.classes)  # separated classes raise here
    tol = find_max_peer_tolerance(lambda tol: fit_peer(tol).llf)
    return build_standard_errors(table, model, table.classes, run_peer)


def build_firth(table):
    """The peer's fit gives standard errors and p-values. It has no robust errors, as ours has."""
    from firthmodels import FirthLogisticRegression

    model = create_classifier(0, firth=True)

    def run_peer(backend, tol):
        peer = FirthLogisticRegression(backend=backend, max_iter=999, gtol=tol, xtol=tol)
        return peer.fit(table.encode_full_rank(), table.classes)

    def check_results(_, peer):
        scores = peer.decision_function(table.encode_full_rank())
        return describe_difference(model.decision_function(table.x), scores, "log odds")

    tol = find_max_peer_tolerance(lambda tol: run_peer("numpy", tol).loglik_)
    peers = {f"firthmodels {name}": partial(run_peer, name, tol) for name in ("numpy", "numba")}
    return BenchmarkCase(
        lambda: model.fit(table.x, table.classes).summary().p_values, peers, check_results
    )


def build_search(table):
    alphas, name = ALPHAS[::3], "fit__alpha" if table.labels else "alpha"
    search = fw.Search(create_classifier(), {"alpha": alphas}, cv=FOLDS)
    grid = {name: alphas * table.training_rows}
    peer = GridSearchCV(
        table.wrap_in_pipeline(LogisticRegression()), grid, cv=FOLDS, scoring="neg_log_loss"
    )

    def check_results(search, peer):
        risks = [risk.estimate for risk in search.candidates_]
        return describe_difference(risks, -peer.cv_results_["mean_test_score"], "held-out losses")

    peers = {"GridSearchCV": partial(peer.fit, table.x, table.classes)}
    return BenchmarkCase(partial(search.fit, table.x, table.classes), peers, check_results)


def compute_peer_risk(table, peer, y, scoring):
    return -cross_val_score(
        table.wrap_in_pipeline(peer), table.x, y, cv=FOLDS, scoring=scoring
    ).mean()


def build_estimate_risk(table):
    peer = LogisticRegression(alpha=ALPHA * table.training_rows)
    return BenchmarkCase(
        lambda: fw.estimate_risk(create_classifier(), table.x, table.classes, cv=FOLDS).estimate,
        {"cross_val_score": partial(compute_peer_risk, table, peer, table.classes, "neg_log_loss")},
        partial(describe_difference, quantity="risks"),
    )


def build_compare(table):
    models = {"ridge": create_regressor(), "lasso": create_regressor(l1_ratio=1)}
    is_gram = table.is_tall and not sparse.issparse(table.encoded)
    peers = Ridge(ALPHA * table.training_rows), Lasso(ALPHA, precompute=is_gram, max_iter=99_999)

    def run_foldwise():
        result = fw.compare(models, table.x, table.y, cv=FOLDS)
        return [risk.estimate**2 for risk in result.risks.values()]

    def run_peer():
        return [compute_peer_risk(table, peer, table.y, "neg_mean_squared_error") for peer in peers]

    return BenchmarkCase(
        run_foldwise, {"cross_val_score": run_peer}, partial(describe_difference, quantity="risks")
    )


UNPENALIZED_BUILDERS = [
    build_predict_interval,
    build_summary,
    build_logistic_summary,
    build_firth,
]  # these need a tall table
FIT_BUILDERS = [
    build_ridge,
    build_lasso,
    build_logistic,
    build_softmax,
    build_leave_one_out,
    build_lasso_path,
    build_logistic_path,
]
BUILDERS = [
    *FIT_BUILDERS,
    build_predict,
    build_predict_proba,
    *UNPENALIZED_BUILDERS,
    build_search,
    build_estimate_risk,
    build_compare,
]
OTHER_SHAPES = {
    (1000, 10): [build_ridge, build_lasso, build_logistic],
    (500, 5000): [build_leave_one_out],
    (20_000, 2000): [build_ridge, build_lasso, build_logistic],
}


def get_case_name(builder) -> str:
    return builder.__name__.removeprefix("build_")


def iter_cases(selected=()) -> Iterator[tuple[str, Callable[[], BenchmarkCase]]]:
    """Yield the cases of the `selected` sizes, table types and uses; for each, all by default."""

    def filter_selected(options, get_name=str):
        return [option for option in options if get_name(option) in selected] or options

    sizes = [size for size in [*WIDE_COLUMN_COUNTS, "others"] if str(size) in selected] or [
        200,
        20_000,
        "others",
    ]
    builders = filter_selected(BUILDERS, get_case_name)
    tables = [
        (
            f"{row_count:,} rows, {table_type}",
            partial(TABLE_FACTORIES[table_type], row_count),
            builders,
        )
        for row_count in WIDE_COLUMN_COUNTS
        for table_type in filter_selected(TABLE_FACTORIES)
        if row_count in sizes
    ]
    for shape, shape_builders in OTHER_SHAPES.items() if "others" in sizes else ():
        if shape_builders := [builder for builder in shape_builders if builder in builders]:
            tables.append(
                (
                    "{:,} x {:,}".format(*shape),
                    partial(create_numeric_table, *shape),
                    shape_builders,
                )
            )
    for name, create_table, shape_builders in tables:
        table = create_table()
        for builder in shape_builders:
            if builder not in UNPENALIZED_BUILDERS or table.is_tall:
                yield f"{get_case_name(builder)}, {name}", partial(builder, table)


def iter_comparisons(selected=()) -> Iterator[Comparison | str]:
    for name, build_case in iter_cases(selected):
        try:
            with warnings.catch_warnings(action="ignore"):
                result = build_case().run(name, 2)
        except fw.FoldwiseError as error:  # with few rows, a level separates the classes
            result = f"{name}: no fit. {error}"
        yield result


if __name__ == "__main__":
    for comparison in iter_comparisons(sys.argv[1:]):
        print(comparison, flush=True)
