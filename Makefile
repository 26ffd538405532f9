PYTHON ?= python$(shell cat .python-version)
GPU_PYTHON ?= python3
MARKERS = not slow
BIN := .venv/bin
UV := $(BIN)/uv --quiet

# uv installs no byte code, so let Python keep what it compiles of the modules that are imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint pytest docs pictures install-check bench gpu gpu-compile

demo: .venv/.has-foldwise
	$(BIN)/foldwise demo

test: lint pytest

test-all: MARKERS =
test-all: test

lint: .venv/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/.has-test
	$(BIN)/pytest -q -n 2 --dist worksteal --durations=10 -m "$(MARKERS)"

docs: .venv/.has-test
	$(BIN)/mkdocs build

pictures: .venv/.has-test
	$(BIN)/python docs/pictures/draw.py

# In an environment of its own, so that it need not wait for the tests' libraries.
install-check: $(BIN)/uv
	$(UV) tool run --python $(BIN)/python --with uv pytest -q checks -k "$(ONLY)"

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(ONLY)

# GPU hosts bring their own libraries, and a Python too old to install foldwise into.
gpu: export PYTHONPATH := $(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu:
	$(GPU_PYTHON) -c "import foldwise.compute as c; c.find_backend('cuda')"
	$(GPU_PYTHON) -m pytest -q tests/compute tests/nn
	$(GPU_PYTHON) -m benchmarks gpu_networks gpu_fits

gpu-compile: .venv/.has-test
	$(BIN)/python -m tests.compute.cuda_compilation

$(BIN)/uv: .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.has-foldwise: pyproject.toml $(BIN)/uv
	$(UV) pip install --python .venv --editable .
	touch $@

.venv/.has-%: pyproject.toml $(BIN)/uv
	$(UV) pip install --python .venv --editable ".[$*]"
	touch $@
