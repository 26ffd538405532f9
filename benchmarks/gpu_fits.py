"""Full fits on one GPU: first fits, the default MLP, the portfolio and a logistic path."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import foldwise as fw
from benchmarks.accuracy import load_tables
from benchmarks.timing import SHARED_TABLES, Comparison, time_best


def measure_first_fit(table) -> str:
    """Kernels are cached only from earlier tables, if TRITON_CACHE_DIR is an empty directory."""
    first, warm = (table.evaluate_model(table.make_mlp(device="cuda")).wall_time for _ in range(2))
    return f"{table.name}: first fit {first:.2f} s, warm {warm:.2f} s (target: under 1 s more)"


def compare_with_realmlp(table) -> Comparison:
    """The peer compiles nothing and takes minutes, so it runs once."""
    models = table.make_mlp(device="cuda"), table.make_realmlp(device="cuda")
    mlp, peer = map(table.evaluate_model, models)
    check = f"test loss {mlp.loss:.5g} against {peer.loss:.5g}"
    peers = {"RealMLP-TD": peer.wall_time}
    return Comparison(f"default MLP on {table.name}", mlp.wall_time, peers, 20, check)


def compare_portfolio(table) -> Comparison:
    """Each device's second fit is timed."""
    model_type = fw.AutoRegressor if table.is_regression else fw.AutoClassifier
    devices = "cuda", "cpu", "cuda", "cpu"
    *_, gpu, cpu = (table.evaluate_model(model_type("best", device=d)) for d in devices)
    check = f"test loss {gpu.loss:.5g} against {cpu.loss:.5g}"
    peers = {"foldwise on the CPU": cpu.wall_time}
    return Comparison(f'preset="best" on {table.name}', gpu.wall_time, peers, None, check)


def compare_with_cpu(table) -> str:
    gpu = table.evaluate_model(table.make_mlp(device="cuda")).loss
    cpu = [table.evaluate_model(table.make_mlp(random_state=seed)).loss for seed in range(3)]
    return f"{table.name}: test loss {gpu:.5g}; three CPU seeds {min(cpu):.5g} to {max(cpu):.5g}"


def compare_logistic_path(row_count=10_000_000, column_count=100) -> Comparison:
    import torch

    # Drawn on the GPU only for speed: the fits receive a NumPy array.
    torch.manual_seed(0)
    lags = np.abs(np.subtract.outer(np.arange(column_count), np.arange(column_count)))
    factor = torch.tensor(np.linalg.cholesky(0.7**lags).T).cuda()
    X = (
        (torch.randn(row_count, column_count, dtype=factor.dtype, device="cuda") @ factor)
        .cpu()
        .numpy()
    )
    random = np.random.default_rng(0)
    y = X @ random.normal(size=column_count) / np.sqrt(column_count) > random.logistic(
        size=row_count
    )
    alphas = np.geomspace(1, 1e-6, 20)
    gpu, cpu = (fw.LinearClassifier(alphas, device=device) for device in ("cuda", "cpu"))
    gpu_time, cpu_time = (
        time_best(partial(model.fit, X, y), time_budget=5) for model in (gpu, cpu)
    )
    check = f"coefficients differ by at most {abs(gpu.coef_ - cpu.coef_).max():.1g}"
    label = f"logistic path, 5 folds x 20 α, {row_count:,} x {column_count}, upload included"
    return Comparison(label, gpu_time, {"foldwise on the CPU": cpu_time}, 10, check)


def iter_comparisons() -> Iterator[Comparison | str]:
    yield compare_logistic_path()
    if SHARED_TABLES.is_dir():
        tables = load_tables()
        yield from map(measure_first_fit, tables.values())
        yield from (compare_with_realmlp(tables[name]) for name in ("adult", "diamonds"))
        yield compare_portfolio(tables["adult"])
        yield from map(compare_with_cpu, tables.values())
