PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint bench build

demo: build
	$(BIN)/python -m interop

test: lint
	$(BIN)/python -m pytest -q -n 2

lint: build $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: build $(VENV)/.test
	$(BIN)/python -m benchmarks

# Compiles only what has changed.
build: $(VENV)/.base
	$(BIN)/python setup.py --quiet build_ext --inplace

$(VENV)/.base: requirements/base.txt requirements/build.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) -r requirements/base.txt
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(PIP) --no-build-isolation --no-deps --editable .
	touch $@

$(VENV)/.test: requirements/test.txt $(VENV)/.base
	$(PIP) -r requirements/test.txt
	touch $@
