PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable

# Bytecode is written on first import, which is much quicker than compiling all of it on install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest test-fast lint docs key-tables gpu-check

demo: .venv/.runtime
	$(BIN)/iclbayes risk -o risk.nc --plot risk.png

# Idle OpenMP threads would spin, and starve the other test process.
PYTEST := OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# The linters use one core, so they run beside the tests.
test: .venv/.development
	@$(MAKE) --no-print-directory --jobs=2 --keep-going lint pytest

pytest: .venv/.development
	$(PYTEST)

test-fast: .venv/.development
	$(PYTEST) -m "not slow"

# It installs nothing, so that it runs without a network, in .venv or in the active environment.
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check

# Warnings are errors, so a broken link or anchor fails the build.
docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs site

key-tables: .venv/.development
	$(BIN)/python -m tests.key_tables

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/.development: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]"
	@touch $@ .venv/.runtime

.venv/.docs: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[docs]"
	@touch $@ .venv/.runtime

$(BIN)/python:
	$(PYTHON) -m venv .venv
