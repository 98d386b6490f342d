PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint acceptance

# This environment has no accelerator's plug-in, and a GPU that is left unused is an error.
export JAX_PLATFORMS ?= cpu

demo: .venv/installed
	$(BIN)/roberta-jax demo

# Compiling the tests' tiny models takes far longer than running them; acceptance optimises as usual.
test: lint
	XLA_FLAGS=--xla_backend_optimization_level=0 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

acceptance: .venv/installed-dev
	$(INSTALL) '.[acceptance]' --use-pep517
	$(BIN)/pytest -m acceptance

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.py constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: setup.py constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	$(INSTALL) '.[tpu]' || echo 'libtpu did not install, so the tests that need it are skipped.'
	touch $@ .venv/installed
