"""Behaviour of the CUDA back end beyond the contract in test_scan.py."""

import sys

import numpy as np
import pytest
from scipy.sparse import csr_array

import foldwise as fw
from foldwise.compute import open_backend
from tests.compute.test_scan import check_scan, draw_normal
from tests.linear.solver_options import fit_with_options


def make_data(row_count):
    random = np.random.default_rng(0)
    X = random.normal(size=(row_count, 3)) * [1, 100, 0.01] + 5
    return X, X[:, 0] - X[:, 1] / 100 + random.normal(size=row_count)


@pytest.mark.parametrize("class_count", [0, 2, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_linear_fits_agree_with_the_cpu(cuda, class_count):
    solver = "subsampled_hessian" if class_count else "ridge"  # so that the steps are the same
    X, y = make_data(90)
    model_type = fw.LinearClassifier if class_count else fw.LinearRegressor
    y = np.digitize(y, [4.5, 5.5][: class_count - 1]) if class_count else y
    models = (model_type([0.1, 0.01], degree=2, cv=2, device=d) for d in (cuda, "cpu"))
    gpu, cpu = (fit_with_options(model, X, y, solver=solver) for model in models)
    np.testing.assert_allclose(gpu.coef_, cpu.coef_, rtol=1e-6)
    np.testing.assert_allclose(gpu.path_.risks, cpu.path_.risks, rtol=1e-6)


def test_a_sparse_matrix_is_rejected_and_not_silently_fitted_on_the_cpu(cuda):
    X, y = make_data(20)
    with pytest.raises(fw.FoldwiseError, match="fitted on the CPU"):
        fw.LinearRegressor(device=cuda).fit(csr_array(X), y)


@pytest.mark.slow
def test_a_network_trained_on_a_gpu_loads_and_predicts_without_one(cuda, tmp_path, monkeypatch):
    X, y = make_data(40)
    settings = {"hidden": (8,), "epochs": 2, "cv": 2, "learning_rate": 1e-3}
    gpu, cpu = (fw.MLPRegressor(device=d, **settings).fit(X, y) for d in (cuda, "cpu"))
    np.testing.assert_allclose(gpu.predict(X), cpu.predict(X), rtol=1e-3)
    pytest.importorskip("msgspec")  # GPU hosts may lack it
    fw.save(gpu, tmp_path / "model.safetensors")
    monkeypatch.setitem(sys.modules, "foldwise.compute.cuda.backend", None)
    np.testing.assert_array_equal(
        fw.load(tmp_path / "model.safetensors").predict(X), gpu.predict(X)
    )


@pytest.mark.parametrize(
    ("program_kind", "size", "step_count", "expected"),
    [
        ("persistent", 4, 1, "persistent"),
        ("graph", 4, 11, "graph"),
        (None, 4, 11, "persistent"),
        (None, 4, 1, "graph"),
        (None, 64, 11, "graph"),
    ],
)
def test_the_program_kind_follows_the_option_or_else_the_cost(
    cuda, program_kind, size, step_count, expected
):
    with open_backend(device=cuda, program_kind=program_kind) as backend:
        feeds = [draw_normal(1, step_count, size, size)]
        scan = check_scan(backend, lambda x: (x @ x,), feeds=feeds)
    assert scan.program.plan.kind == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("row_count", "depth", "column_count"), [(7, 40, 256), (120, 36, 60), (250, 33, 255)]
)
def test_products_that_fill_the_gpu_match_numpy(cuda, dtype, row_count, depth, column_count):
    """These get large tiles, with and without vector loads. TF32 holds small integers exactly."""
    random = np.random.default_rng(0)
    with open_backend(device=cuda) as backend:
        a, b = (
            random.integers(-9, 9, (backend.sm_count // 2, 1, *shape)).astype(dtype)
            for shape in [(row_count, depth), (column_count, depth)]
        )
        check_scan(backend, lambda a, b: (np.maximum(a @ b.T + a[:, :1], 0),), feeds=[a, b])


def test_independent_stages_of_different_sizes_share_a_launch(cuda):
    def step(a, b):
        first, second = a @ a, b @ b
        return first, second, first @ a, second @ b

    feeds = [draw_normal(3, 1, 3, 3), draw_normal(3, 1, 33, 33)]
    with open_backend(device=cuda, program_kind="graph") as backend:
        backend.sm_count = 132  # so that all products have the small tile
        scan = check_scan(backend, step, feeds=feeds)
    assert [launch.frame_count for launch in scan.program.plan.launches] == [2, 2]


def test_replicas_that_exceed_gpu_memory_run_in_groups(cuda):
    x = np.random.default_rng(0).normal(size=(7, 2, 32, 32))
    with open_backend(device=cuda, max_allocation_bytes=50_000) as backend:
        total, feed = backend.allocate_zeros((7, 32, 32), float), backend.upload_array(x)
        scan = backend.prepare(lambda s, x: (s + np.exp(x) @ x,), state=[total], feeds=[feed])
        for call_count in (1, 2):
            scan()
            np.testing.assert_allclose(
                backend.download_array(total), call_count * (np.exp(x) @ x).sum(axis=1)
            )
    assert not feed.is_cuda
    assert scan.group_count > 1


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_chunked_upload_preserves_values_and_memory_order(cuda, is_transposed):
    x = np.arange(35 * 6.0).reshape(35, 6)
    x = x.T if is_transposed else x
    x.flags.writeable = False
    with open_backend(device=cuda, upload_chunk_bytes=64) as backend:
        uploaded = backend.upload_array(x)
        np.testing.assert_array_equal(backend.download_array(uploaded), x)
    assert uploaded.is_contiguous() != is_transposed
