PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test quick slow lint acceptance docs

# This environment has no accelerator's plug-in, and a GPU that is left unused is an error.
export JAX_PLATFORMS ?= cpu

demo: .venv/installed
	$(BIN)/roberta-jax demo

# Side by side, since mypy uses only one core.
test: .venv/installed-dev
	$(MAKE) --no-print-directory --jobs 2 --keep-going lint quick

quick: .venv/installed-dev
	$(PYTEST)

slow: .venv/installed-slow
	$(PYTEST) -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The reference of commands and keys, from the code.
docs: .venv/installed
	$(BIN)/python docs/generate.py

# Real models need the optimisations that tests/conftest.py turns off.
acceptance: .venv/installed-slow
	$(INSTALL) '.[acceptance]' --use-pep517
	XLA_FLAGS= $(BIN)/pytest -m acceptance

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.py constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: setup.py constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	$(INSTALL) '.[tpu]' || echo 'libtpu did not install, so the tests that need it are skipped.'
	touch $@ .venv/installed

.venv/installed-slow: .venv/installed-dev
	$(INSTALL) '.[slow,plan,onnx]' --use-pep517
	touch $@
