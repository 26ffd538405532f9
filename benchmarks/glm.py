"""Penalised Poisson, gamma and Tweedie regression through `fit`, compared with glum.

Both sides get the same objective, grid and folds. glum gets its fastest solver and input form, at
the loosest tolerance that reaches our objective. Arguments select the cases whose labels contain
all of them:

    python -m benchmarks.glm motor_claims poisson
    python -m benchmarks.glm lasso path
"""

import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from timeit import timeit

import numpy as np
import pandas as pd
import tabmat
from glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV, TweedieDistribution
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import foldwise as fw
from benchmarks.linear_data import generate_categorical, generate_dense
from benchmarks.linear_peers import OBJECTIVE_TOLERANCE
from benchmarks.timing import SHARED_TABLES, Comparison, time_best

MOTOR_CLAIMS = SHARED_TABLES.parent / "applications" / "motor_claims.parquet"
POWERS = {"poisson": 1, "gamma": 2, "tweedie": 1.5}
L1_RATIOS = {"ridge": 0, "lasso": 1}
FOLDS = KFold(5, shuffle=True, random_state=0)


@dataclass(frozen=True)
class Rows:
    family: str
    x: np.ndarray | pd.DataFrame
    y: np.ndarray
    exposure: np.ndarray

    @property
    def distribution(self):
        return TweedieDistribution(POWERS[self.family])

    def create_peer_inputs(self):
        """Return our X, then the form that glum works on. That conversion is not timed."""
        if isinstance(self.x, pd.DataFrame):
            return {"the frame": self.x, "a tabmat matrix": tabmat.from_df(self.x)}
        return {"the array": self.x, "a column-major copy": np.asfortranarray(self.x)}


def load_motor_claims(family):
    """Frequency, severity (the total of each policy's claims) or pure premium."""
    frame = pd.read_parquet(MOTOR_CLAIMS)
    if family == "gamma":
        frame = frame.query("ClaimAmount > 0 and ClaimNb > 0")
    y = frame["ClaimNb" if family == "poisson" else "ClaimAmount"]
    exposure = frame["ClaimNb" if family == "gamma" else "Exposure"]
    # With the numbers first, both sides list their coefficients in one order.
    numbers = frame[["VehPower", "VehAge", "DrivAge", "BonusMalus", "Density"]].astype(float)
    x = numbers.join(frame[["Area", "VehBrand", "VehGas", "Region"]].astype("category"))
    return Rows(family, x, y.to_numpy(float), exposure.to_numpy(float))


def draw_rows(family, x, scores):
    random = np.random.default_rng(1)
    exposure = random.uniform(0.1, 1, len(x))
    mean = exposure * np.exp(0.7 * scores / scores.std())
    if family == "poisson":
        return Rows(family, x, random.poisson(mean).astype(float), exposure)
    if family == "gamma":
        return Rows(family, x, random.gamma(1, mean), exposure)
    return Rows(family, x, random.gamma(random.poisson(mean**0.5), mean**0.5), exposure)


TABLES = {
    **({"motor_claims": load_motor_claims} if MOTOR_CLAIMS.exists() else {}),
    "dense 50,000 x 100": lambda family: draw_rows(family, *generate_dense(50_000, 100)),
    "100,000 rows of 330 levels": lambda family: draw_rows(
        family, *generate_categorical(100_000, [10, 20, 100, 200])
    ),
}


def create_grid(rows, l1_ratio):
    """Return 20 α, from nearly the null model to nearly no penalty."""
    if not l1_ratio:
        return rows.y.mean() ** (2 - POWERS[rows.family]) * np.geomspace(10, 1e-4, 20)
    model = fw.LinearRegressor(family=rows.family, l1_ratio=1, cv=2)
    return model.fit(rows.x, rows.y, exposure=rows.exposure).path_.alphas[0] * np.geomspace(
        1, 1e-3, 20
    )


def compute_objective(rows, model, means, coef):
    """Return the objective of `model` at another fit's `means` and `coef`."""
    standardized, l1_ratio = coef * model.term_scales_, model.l1_ratio_
    penalty = np.sum(l1_ratio * abs(standardized) + (1 - l1_ratio) / 2 * standardized**2)
    return rows.distribution.deviance(rows.y, means) / (2 * len(means)) + model.alpha_ * penalty


def time_fit(peer, x, rows) -> float:
    return timeit(lambda: peer.fit(x, rows.y, offset=np.log(rows.exposure)), number=1)


def find_peer_options(rows, model):
    """Return glum's options with the loosest tolerance that reaches our objective, and its gap."""
    minimum = compute_objective(rows, model, model.predict(rows.x, rows.exposure), model.coef_)
    options = {"family": rows.distribution, "link": "log", "scale_predictors": True}
    options |= {"l1_ratio": model.l1_ratio_}
    for tolerance in 10.0 ** np.arange(0, -9, -1):
        peer = GeneralizedLinearRegressor(alpha=model.alpha_, gradient_tol=tolerance, **options)
        time_fit(peer, rows.x, rows)
        means = peer.predict(rows.x, offset=np.log(rows.exposure))
        if (gap := compute_objective(rows, model, means, peer.coef_) / minimum - 1) < (
            OBJECTIVE_TOLERANCE
        ):
            break
    return options | {"gradient_tol": tolerance}, gap


def compare_fit(label, rows, model, options, gap) -> Comparison:
    seconds = time_best(lambda: model.fit(rows.x, rows.y, exposure=rows.exposure), 1)
    # Its "lbfgs" raises TypeError with the current SciPy.
    solvers = ["irls-cd"] if model.l1_ratio_ else ["irls-ls", "irls-cd"]
    peers = [GeneralizedLinearRegressor(alpha=model.alpha_, solver=s, **options) for s in solvers]
    times = {
        f"glum on {form}": min(time_fit(peer, x, rows) for peer in 2 * peers)
        for form, x in rows.create_peer_inputs().items()
    }
    return Comparison(label, seconds, times, 3, f"its objective exceeds ours by {gap:.0e}")


def compare_path(label, rows, alphas, options) -> Comparison:
    model = fw.LinearRegressor(alphas, family=rows.family, l1_ratio=options["l1_ratio"], cv=FOLDS)
    seconds = time_best(lambda: model.fit(rows.x, rows.y, exposure=rows.exposure), 1)
    peer = GeneralizedLinearRegressorCV(alphas=alphas, cv=FOLDS, **options)
    form, x = rows.create_peer_inputs().popitem()
    times = {f"glum on {form}": time_fit(peer, x, rows)}
    gap = abs(peer.deviance_path_[:, 0].mean(axis=0) / 2 / model.path_.risks - 1).max()
    return Comparison(label, seconds, times, 10, f"held-out losses differ by at most {gap:.0e}")


def iter_comparisons(words=()) -> Iterator[Comparison]:
    for table, family, penalty in product(TABLES, POWERS, L1_RATIOS):
        labels = [f"{family} {penalty} {kind}, {table}" for kind in ("fit", "path")]
        is_selected = [all(word in label for word in words) for label in labels]
        if not any(is_selected):
            continue
        rows, l1_ratio = TABLES[table](family), L1_RATIOS[penalty]
        alphas = create_grid(rows, l1_ratio)
        model = fw.LinearRegressor(alphas[12], family=family, l1_ratio=l1_ratio)
        model.fit(rows.x, rows.y, exposure=rows.exposure)
        # glum's loops use OpenMP, whose threads would compete with those of BLAS.
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
            options, gap = find_peer_options(rows, model)
            if is_selected[0]:
                yield compare_fit(labels[0], rows, model, options, gap)
            if is_selected[1]:
                yield compare_path(labels[1], rows, alphas, options)


if __name__ == "__main__":
    for comparison in iter_comparisons(sys.argv[1:]):
        print(comparison, flush=True)
