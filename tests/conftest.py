import gc
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

HAS_GPU = any(Path("/dev").glob("nvidia[0-9]*"))

settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_configure():
    # Triton decides when it is imported whether to compile kernels or to interpret them.
    if not HAS_GPU:
        os.environ["TRITON_INTERPRET"] = "1"


@given(st.none())
def initialize_hypothesis(_):
    """Its first run registers a PRNG, and warns if gc.freeze() has hidden that PRNG's owner."""


def pytest_collection_finish():
    initialize_hypothesis()
    # Otherwise the garbage collector spends a twelfth of the run scanning imported libraries.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="module")
def cuda():
    """The device "cuda". Without a GPU, the driver is stubbed and kernels run on CPU tensors."""
    pytest.importorskip("triton")
    import torch
    from triton.runtime import interpreter

    from foldwise.compute.cuda import arrays
    from foldwise.compute.cuda.backend import CudaBackend

    with pytest.MonkeyPatch.context() as patch:
        if not HAS_GPU:
            device, builder = torch.device("cpu"), interpreter.interpreter_builder
            # Its overflow checks are only reported in debug mode, but take half of its time.
            patch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
            patch.setattr(CudaBackend, "find_device", staticmethod(lambda: (device, 2)))
            patch.setattr(arrays, "get_free_bytes", lambda device: 2**32)
        yield "cuda"


@pytest.fixture(
    scope="module",
    params=["cpu", "cuda-persistent", pytest.param("cuda-graph", marks=pytest.mark.slow)],
)
def backend(request):
    """Each compiling back end, and on CUDA each program kind."""
    from foldwise.compute import open_backend

    device, _, program_kind = request.param.partition("-")
    if device == "cpu":
        with open_backend() as cpu:
            yield cpu
        return
    with open_backend(device=request.getfixturevalue("cuda"), program_kind=program_kind) as gpu:
        yield gpu
    assert {program.plan.kind for program in gpu.programs.values()} <= {program_kind}


@pytest.fixture(scope="session")
def shared_data():
    """The directory of public data sets, which is beside the checkout."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test("../shared/data is missing")
    return directory


@pytest.fixture
def customers():
    """Spend is 3·age + 20 on the gold plan + noise of sd 5, and P(leaves) rises with age."""
    import polars as pl

    random = np.random.default_rng(0)
    age, plan = random.uniform(20, 70, 300), random.choice(["basic", "gold"], 300, p=[0.7, 0.3])
    leaves = random.logistic(size=300) < 0.1 * (age - 45)
    return pl.DataFrame(
        {
            "id": [f"C{row:04}" for row in range(300)],
            "age": age,
            "plan": plan,
            "spend": 3 * age + 20 * (plan == "gold") + random.normal(0, 5, 300),
            "leaves": np.where(leaves, "yes", "no"),
        }
    )


@pytest.fixture
def skip_plots(monkeypatch):
    """Plots take a tenth of a small study's time, and the report has tests of its own."""
    monkeypatch.setattr("foldwise.report.figures.render_svg", lambda *_, **__: "")
