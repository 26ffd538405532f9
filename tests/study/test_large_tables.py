"""A table in memory is the oracle for the same table in partitions, on disk or on a cluster."""

import os
import signal
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import foldwise
from foldwise import FoldwiseError, Study
from foldwise.compute.imports import import_task_modules
from foldwise.data.execution import ExecutionConfig
from foldwise.data.readers.opening import ReadOptions
from foldwise.parallel.cluster import DaskExecutor
from foldwise.parallel.disk import DiskPartitions
from foldwise.study.predictions import iter_prediction_csv
from tests.text_tables import NOISE, make_reviews

ROW_COUNT = 3000
SMALL_MEMORY = "1500kB"  # about five partitions
ROLES = ["shop", "day", "counts", "buys", "spend", "tier"]


@pytest.fixture(scope="module")
def shops():
    random = np.random.default_rng(2)
    x = random.normal(size=(ROW_COUNT, 3))
    town = random.choice(["Ayr", "ayr", "Hull", "York", None], ROW_COUNT)
    signal = x[:, 0] - x[:, 1] + x[:, 0] * x[:, 1] + (town == "York")
    noisy = signal + random.logistic(size=ROW_COUNT)
    return pd.DataFrame(
        {
            "a": np.where(random.random(ROW_COUNT) < 0.1, np.nan, x[:, 0]),
            "b": x[:, 1] + 1e6,
            "price": [f"${1000 + 100 * value:,.2f}" for value in x[:, 2]],
            "town": town,
            "order_id": [f"r{row}" for row in range(ROW_COUNT)],
            "shop": [f"s{value}" for value in random.integers(150, size=ROW_COUNT)],
            "day": np.sort(random.uniform(0, 400, ROW_COUNT)),
            "counts": random.choice([0, 0.5, 1, 4], ROW_COUNT),
            "buys": np.where(
                random.random(ROW_COUNT) < 0.02, None, np.where(noisy > 0, "yes", "no")
            ),
            "spend": noisy,
            "tier": np.digitize(noisy, [-1, 1]),
        }
    )


@pytest.fixture(scope="module")
def csv(shops, tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "shops.csv"
    shops.to_csv(path, index=False)
    return path


@pytest.fixture(autouse=True)
def shrink_sample(monkeypatch, skip_plots):
    """So that these rows are more than a sample, and share units, as a large table's do."""
    monkeypatch.setattr("foldwise.data.sampling.SAMPLE_ROWS", 1000)


@pytest.fixture(scope="module")
def client():
    cluster = DaskExecutor("local", import_task_modules, local_worker_count=2)
    yield cluster.client
    cluster.client.close()


@pytest.mark.slow
def test_a_summary_on_a_cluster_equals_that_in_memory(csv, client):
    options = {"target": "buys", "group": "shop", "models": "linear"}
    options["drop"] = [name for name in ROLES if name not in options.values()]
    actual = Study(csv, memory=SMALL_MEMORY, cluster=client, **options).fit().summary()
    expected = Study(csv, **options).fit().summary()
    assert actual.errors == "clustered"
    np.testing.assert_allclose(actual.std_errors, expected.std_errors, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["poisson", "gamma", "tweedie"])
def test_a_fit_with_an_exposure_is_the_same_on_disk_and_on_a_cluster(shops, client, family):
    frame = shops[["a", "b", "town", "shop"]].assign(years=1e3 + shops.day)
    frame["y"] = 1e3 * frame.years * np.exp(shops.spend / 4)
    options = {"models": "linear", "family": family, "exposure": "years", "split": "random"}
    expected = Study(frame, "y", **options).fit().model
    for storage in ({"memory": "300kB"}, {"memory": "300kB", "cluster": client}):
        study = Study(frame, "y", **options, **storage).fit()
        assert "partitions" in str(study.reading)
        assert study.model.alpha_ == expected.alpha_
        np.testing.assert_allclose(study.model.coef_, expected.coef_, rtol=0, atol=1e-7)


def test_local_workers_listen_on_loopback_and_leave_ctrl_c_to_the_command(client):
    handlers = client.run(lambda: signal.getsignal(signal.SIGINT))
    assert list(handlers.values()) == [signal.SIG_IGN] * 2
    assert all("//127.0.0.1:" in address for address in [*handlers, client.scheduler.address])


def create_study(data, target="buys", models="linear", **options):
    used = {target, *(options.get(role) for role in ("group", "time", "weight"))}
    return Study(data, target, models=models, drop=[c for c in ROLES if c not in used], **options)


def assert_same_fit(first, second):
    assert first.sealed_rows.tolist() == second.sealed_rows.tolist()
    assert first.reading.columns == second.reading.columns
    assert first.result.ladder.chosen == second.result.ladder.chosen != "baseline"
    assert first.model.alpha_ == second.model.alpha_
    np.testing.assert_allclose(first.model.coef_, second.model.coef_, rtol=0, atol=1e-8)
    np.testing.assert_allclose(
        first.model.path_.fold_risks, second.model.path_.fold_risks, rtol=3e-5
    )
    for a, b in zip(first.result.ladder.candidates, second.result.ladder.candidates, strict=True):
        assert a.risk.estimate == pytest.approx(b.risk.estimate, rel=3e-5)
        assert a.risk.high - a.risk.low == pytest.approx(b.risk.high - b.risk.low, rel=0.3)


@pytest.mark.parametrize(
    "options",
    [
        {"cost": 3},
        {"target": "spend", "models": "linear,polynomial", "weight": "counts"},
        {"target": "tier", "group": "shop"},
        {"time": "day", "alpha": 0},
    ],
    ids=str,
)
def test_streaming_changes_no_result(csv, options):
    in_memory, streamed = (
        create_study(csv, **options).fit(),
        create_study(csv, memory=SMALL_MEMORY, **options).fit(),
    )
    assert "partitions" in str(streamed.reading) and "partitions" not in str(in_memory.reading)
    assert_same_fit(in_memory, streamed)
    expected, actual = in_memory.test(), streamed.test()
    assert (actual.rows, list(actual.metrics)) == (expected.rows, list(expected.metrics))
    for name, interval in expected.metrics.items():
        actual_interval, width = actual.metrics[name], interval.high - interval.low
        if name == "coverage":  # a streamed fit learns its prediction intervals from a sample
            assert interval.low < actual_interval.estimate < interval.high
            continue
        if name in expected.baseline:
            assert actual.baseline[name].estimate == pytest.approx(expected.baseline[name].estimate)
        assert actual_interval.estimate == pytest.approx(interval.estimate, rel=1e-7)
        assert (actual_interval.method, actual_interval.exact) == (interval.method, interval.exact)
        assert actual_interval.high - actual_interval.low == pytest.approx(
            width, rel=1e-6 if actual_interval.exact else 0.3
        )
    np.testing.assert_allclose(streamed.refit().coef_, in_memory.refit().coef_, rtol=0, atol=1e-8)


def test_a_streamed_fit_matches_scikit_learn_where_rows_share_units(monkeypatch):
    for module in ("splitting.split", "splitting.fold_assignment"):
        monkeypatch.setattr(f"foldwise.study.{module}.ROW_UNIT_COUNT", 1009)
    random = np.random.default_rng(1)
    X = pd.DataFrame(random.normal(size=(20_000, 3))).add_prefix("x")
    y = X.x0 + random.logistic(size=len(X)) > 4
    streamed = Study(X.assign(y=y), "y", models="linear", alpha=0, memory="4MB").fit()
    is_test = X.index.isin(streamed.sealed_rows)
    assert is_test.mean() == pytest.approx(0.2, abs=0.002)
    assert (Study(X.assign(y=y), "y").sealed_rows == streamed.sealed_rows).all()
    peer = LogisticRegression(alpha=1e-12, solver="newton-cholesky", tol=1e-12).fit(
        X[~is_test], y[~is_test]
    )
    np.testing.assert_allclose(streamed.model.coef_, peer.coef_, atol=1e-7)
    result = streamed.test()
    expected = log_loss(y[is_test], peer.predict_proba(X[is_test]))
    assert result.metrics["log_loss"].estimate == pytest.approx(expected)
    assert any("AUC is of" in note for note in result.notes)


def test_the_passes_and_their_sums_are_as_the_manual_counts_them(shops, monkeypatch):
    results, iter_results = [], DiskPartitions.iter_results

    def record_pass(self, *arguments):
        results.append(pass_results := list(iter_results(self, *arguments)))
        return iter(pass_results)

    monkeypatch.setattr(DiskPartitions, "iter_results", record_pass)
    create_study(shops, "spend", memory=SMALL_MEMORY).fit()
    assert len(results) == 17 + 2 + 2
    results.clear()
    term_count = len(create_study(shops, "tier", memory=SMALL_MEMORY).fit().model.terms_)
    fit_count, class_count = 6, 3
    assert {sum(array.nbytes for array in partition_sums) for partition_sums in results[-2]} == {
        8 * fit_count * (class_count * (term_count + 1) + 2)
    }


def test_a_mistyped_target_stops_the_reading_at_its_first_partition(csv):
    steps = []
    with pytest.raises(FoldwiseError, match=r'no column "buyz"\. Did you mean "buys"'):
        Study(csv, "buyz", memory=SMALL_MEMORY, progress=lambda *step: steps.append(step))
    assert not steps


def test_a_group_stays_together_in_any_letter_case(shops):
    names = [f"{'sS'[row % 2]}{row // 2}" for row in range(ROW_COUNT)]
    study = create_study(
        shops.assign(shop=names, buys=shops.spend > 0), group="shop", memory=SMALL_MEMORY
    )
    assert set(np.bincount(study.sealed_rows // 2)) == {0, 2}


def test_separation_is_found_outside_the_sample(shops):
    rare = np.zeros(ROW_COUNT)
    rare[np.flatnonzero(shops.buys == "yes")[:3]] = 1
    with pytest.raises(FoldwiseError, match='"rare" separates'):
        create_study(shops.assign(rare=rare), alpha=0, memory=SMALL_MEMORY).fit()


def test_copies_are_found_outside_the_sample(shops):
    duplicated = pd.concat([shops, shops.sample(frac=1, random_state=0)])
    assert create_study(duplicated, memory=SMALL_MEMORY).reading.split == "copies"
    assert (
        "Duplicate rows"
        in create_study(duplicated, memory=SMALL_MEMORY, split="random").findings[0]
    )
    assert not create_study(shops, memory=SMALL_MEMORY).findings


@pytest.mark.slow
def test_networks_learn_as_well_from_partitions_that_are_sorted_by_the_target(shops):
    in_memory, streamed = (
        create_study(
            shops.sort_values("spend"), "spend", "mlp", folds=2, memory=memory, trees=False
        )
        .fit()
        .result.ladder["mlp"]
        for memory in (None, SMALL_MEMORY)
    )
    assert streamed.risk.estimate == pytest.approx(in_memory.risk.estimate, rel=0.02)


def test_a_streamed_study_keeps_no_rows_and_checks_the_table(shops, tmp_path):
    path, out = tmp_path / "shops.parquet", tmp_path / "study"
    shops.to_parquet(path, row_group_size=700)
    expected = create_study(path, out=out, memory=SMALL_MEMORY).fit().test()
    assert not list(out.glob("[sr]*.safetensors"))
    assert Study.open(out).test() == expected
    moved = path.rename(tmp_path / "moved.parquet")
    with pytest.raises(FoldwiseError, match=r"no longer at .* --data"):
        Study.open(out).test()
    assert Study.open(out, data=moved).test() == expected
    with pytest.raises(FoldwiseError, match="has changed"):
        Study.open(out, data=shops.assign(spend=shops.spend.shift())).test()
    assert create_study(moved, out=out).fit().test().looks == 2  # the same split, in memory


def test_predictions_stream_in_order(csv, shops):
    model = foldwise.LinearClassifier(0.01).fit(shops[["a", "price", "town"]], shops.tier)
    options = ReadOptions(model.encoding_, keep=["order_id"])
    tables = [
        ExecutionConfig.from_options(memory, None, None).read(csv, options)
        for memory in ("1GB", SMALL_MEMORY)
    ]
    assert [len(table.partitions) > 1 for table in tables] == [False, True]
    in_memory, streamed = (
        b"".join(iter_prediction_csv(model, table)).splitlines() for table in tables
    )
    assert len(streamed) == ROW_COUNT + 1
    assert [line[:22] for line in streamed] == [line[:22] for line in in_memory]


def test_an_interrupted_fit_resumes_from_its_checkpoints(csv, tmp_path):
    def interrupt(step, fraction):
        if step == "polynomial":
            raise KeyboardInterrupt

    def resume_fit(**options):
        steps = set()
        study = create_study(csv, models="linear,polynomial", out=tmp_path, **options)
        with pytest.raises(KeyboardInterrupt):
            create_study(csv, models="linear,polynomial", out=tmp_path).fit(interrupt)
        return study.fit(lambda step, fraction: steps.add(step)), steps

    resumed, steps = resume_fit()
    assert {"baseline", "linear_ridge: from the interrupted fit", "polynomial"} <= steps
    assert resumed.result == create_study(csv, models="linear,polynomial").fit().result
    assert not (tmp_path / ".foldwise-finished").exists()
    assert "linear" in resume_fit(folds=3)[1]


@pytest.mark.slow
def test_a_killed_worker_does_not_change_the_result(csv, client):
    killed = []

    def kill_worker(step, fraction):
        if step == "linear" and fraction > 0.2 and not killed:
            killed.append(next(iter(client.run(os.getpid).values())))
            os.kill(killed[0], signal.SIGKILL)

    expected = create_study(csv, cluster=client).fit()
    assert_same_fit(expected, create_study(csv).fit())
    actual = create_study(csv, cluster=client).fit(kill_worker)
    assert killed and actual.result.model == expected.result.model
    assert actual.test() == expected.test()


def test_a_streamed_fit_spills_each_number_once(monkeypatch):
    spilled_bytes, persist = [], DiskPartitions.persist

    def record_bytes(self):
        spilled_bytes.append((persisted := persist(self)).spilled_bytes)
        return persisted

    monkeypatch.setattr(DiskPartitions, "persist", record_bytes)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(4000, 30))).add_prefix("x")
    frame["y"] = frame.x0 + random.normal(size=len(frame))
    frame.loc[::7, "x1"] = np.nan
    Study(frame, "y", models="linear", memory="6MB").fit()
    assert frame.size * 8 < sum(spilled_bytes) < 1.3 * frame.size * 8


@pytest.mark.slow
def test_a_tall_streamed_table_tries_fewer_penalties_and_loses_nothing():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(500_000, 2))).add_prefix("x")
    frame["y"] = frame.x0 + np.sin(frame.x1) + random.logistic(size=len(frame)) > 0
    for name, tolerance in (("additive", 1e-4), ("linear", 1e-6)):
        in_memory, streamed = (
            Study(frame, "y", models=name, test_size=0, folds=2, memory=memory).fit()
            for memory in (None, "100MB")
        )
        expected, actual = (s.result.ladder[name].risk.estimate for s in (in_memory, streamed))
        assert actual == pytest.approx(expected, rel=tolerance)
    assert streamed.model.path_.alphas[0] <= 1e-3 < in_memory.model.path_.alphas[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "grid", "nested"),
    [
        (foldwise.LinearClassifier(), {"alpha": [1e-3, 0.1, 10]}, False),
        (foldwise.MLPClassifier("plain", epochs=1), {"learning_rate": [1e-4, 1e-2]}, False),
        (LogisticRegression(), {"fit_intercept": [True, False]}, False),
        (foldwise.LinearClassifier(), {"alpha": [1e-3, 10]}, True),
    ],
    ids=["linear", "network", "scikit-learn", "nested"],
)
def test_a_search_on_a_cluster_equals_a_local_one(shops, client, estimator, grid, nested):
    X, y = shops[["a", "day"]].fillna(0), shops.spend > 0
    expected = foldwise.Search(estimator, grid, 2, nested=nested).fit(X, y)
    get_task_counts = partial(client.run, lambda dask_worker: dask_worker.state.executed_count)
    initial_counts = get_task_counts()
    actual = foldwise.Search(estimator, grid, 2, nested=nested, cluster=client).fit(X, y)
    assert all(count > initial_counts[address] for address, count in get_task_counts().items())
    assert actual.best_params_ == expected.best_params_
    assert actual.risk_.low == pytest.approx(expected.risk_.low, rel=1e-4)
    for a, b in zip(actual.candidates_, expected.candidates_, strict=True):
        assert a.estimate == pytest.approx(b.estimate, rel=1e-4)


def test_a_dask_frame_stays_in_its_partitions(shops, client):
    import dask.dataframe

    frame = dask.dataframe.from_pandas(shops, npartitions=3)
    on_cluster = create_study(frame, "spend", cluster=client).fit()
    assert "3 partitions" in str(on_cluster.reading)
    assert_same_fit(on_cluster, create_study(shops, "spend").fit())


def test_networks_on_workers_equal_local_ones(shops, client, monkeypatch):
    import dask.dataframe

    monkeypatch.setattr(
        "foldwise.nn.presets.TunedPreset.build_config",
        lambda self, *_: self._apply_defaults(0.01, 64, 2, 0),
    )
    monkeypatch.setattr("foldwise.nn.config.TrainingConfig.uses_early_stopping", True)
    frame = dask.dataframe.from_pandas(shops, npartitions=3)
    local, on_cluster = (
        create_study(frame, "spend", "mlp", folds=2, cluster=c).fit() for c in (None, client)
    )
    assert on_cluster.result.ladder.chosen == "mlp"
    np.testing.assert_array_equal(on_cluster.model.ensemble_.weights, local.model.ensemble_.weights)


@pytest.mark.slow
def test_a_test_within_one_month_has_the_interval_that_it_has_in_memory(shops):
    monthly = shops.assign(day=np.arange(ROW_COUNT) // 600)
    in_memory, streamed = (
        create_study(monthly, "spend", "baseline", time="day", memory=memory)
        .fit()
        .test()
        .metrics["rmse"]
        for memory in (None, SMALL_MEMORY)
    )
    assert streamed.high - streamed.low == pytest.approx(in_memory.high - in_memory.low, rel=0.5)


@pytest.mark.slow
def test_an_additive_model_is_the_same_streamed_and_on_a_cluster(csv, client):
    expected, *others = (
        create_study(csv, "spend", "additive", weight="counts", **options).fit()
        for options in ({}, {"memory": SMALL_MEMORY}, {"cluster": client})
    )
    for study in others:
        assert "partitions" in str(study.reading)
        assert study.model.interactions_ == expected.model.interactions_ != []
        for name, effect in expected.model.compute_effects().items():
            actual = study.model.compute_effects()[name]
            np.testing.assert_allclose(actual.values, effect.values, atol=1e-5)


@pytest.mark.slow
def test_text_on_a_cluster_has_the_vocabulary_of_the_sample(client):
    X, y = make_reviews(2000)
    options = {"models": "linear,additive", "memory": "400kB", "cluster": client}
    study = Study(X.assign(y=y), "y", **options).fit()
    assert "partitions" in str(study.reading)
    assert all(c.risk.estimate < 1.3 * NOISE for c in study.result.ladder.candidates[1:])
