"""An unpenalised fit with `summary()`, compared with statsmodels' GLM.

Both sides fit the model, format its summary, and give both deviances and the log likelihood.
statsmodels gets its design matrix ready-made. Arguments select the cases whose labels contain all
of them:

    python -m benchmarks.glm_summary poisson
"""

import sys
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
import statsmodels.api as sm

import foldwise as fw
from benchmarks.glm import MOTOR_CLAIMS, Rows, draw_rows, load_motor_claims
from benchmarks.linear_data import generate_dense
from benchmarks.timing import Comparison, time_best

THETA = 2.0
PEER_FAMILIES = {
    "poisson": sm.families.Poisson(),
    "negative_binomial": sm.families.NegativeBinomial(alpha=1 / THETA),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=1.5),
}


def load_motor_sample(family):
    """Every eighth policy keeps statsmodels to seconds. The severities are few, so all are used."""
    rows, step = load_motor_claims(family), 1 if family == "gamma" else 8
    return Rows(family, rows.x[::step], rows.y[::step], rows.exposure[::step])


TABLES = {
    "20,000 x 10": lambda family: draw_rows(family, *generate_dense(20_000, 10)),
    "20,000 x 50": lambda family: draw_rows(family, *generate_dense(20_000, 50)),
    "200,000 x 20": lambda family: draw_rows(family, *generate_dense(200_000, 20)),
    **({"motor_claims sample": load_motor_sample} if MOTOR_CLAIMS.exists() else {}),
}


def build_case(table, family):
    """Return the two functions to time."""
    rows = TABLES[table]("poisson" if family == "negative_binomial" else family)
    design = sm.add_constant(pd.get_dummies(pd.DataFrame(rows.x), drop_first=True).to_numpy(float))
    model = fw.LinearRegressor(0, family=family, theta=THETA)

    def run_foldwise():
        fit = model.fit(rows.x, rows.y, exposure=rows.exposure).summary()
        str(fit)
        errors = fit.std_errors / np.sqrt(fit.scale)
        return *np.sort(errors), fit.deviance, fit.null_deviance, fit.log_likelihood

    def run_peer():
        fit = sm.GLM(rows.y, design, PEER_FAMILIES[family], exposure=rows.exposure).fit()
        str(fit.summary())
        return *np.sort(fit.bse / np.sqrt(fit.scale)), fit.deviance, fit.null_deviance, fit.llf

    return run_foldwise, run_peer


def iter_comparisons(filters=()) -> Iterator[Comparison]:
    for table, family in product(TABLES, PEER_FAMILIES):
        label = f"{family} with summary(), {table}"
        if all(word in label for word in filters):
            run_foldwise, run_peer = build_case(table, family)
            difference = abs(np.divide(run_foldwise(), run_peer()) - 1).max()
            peers = {"statsmodels": time_best(run_peer, 1)}
            check = f"errors, deviances and log likelihood differ by {difference:.0e}"
            yield Comparison(label, time_best(run_foldwise), peers, 10, check)


if __name__ == "__main__":
    for comparison in iter_comparisons(sys.argv[1:]):
        print(comparison, flush=True)
