# Each target sets up its own environment. PYTHON chooses the interpreter, 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# test-lowest and test-latest take the oldest supported and the newest installed Python, unless
# these name another, by version or by path.
LOWEST_PYTHON ?= 3.11
LATEST_PYTHON ?= $$($(UV) python list --only-installed cpython | awk 'NR == 1 {print $$1}')
LOWEST_VENV ?= .venv-lowest
LATEST_VENV ?= .venv-latest
TESTS ?= -n 2 --dist loadfile
UV_VENV ?= .venv-uv
# uv finds pyenv's other versions only if they are on the path.
PYENV_BINS = $(wildcard $(shell pyenv root 2>/dev/null)/versions/3.*/bin)
UV = env PATH="$(subst $() ,,$(addsuffix :,$(PYENV_BINS)))$$PATH" $(UV_VENV)/bin/uv

.PHONY: demo docs check test test-all test-lowest test-latest latest lint bench

demo: $(VENV)/.installed
	$(BIN)/bayes-stpca run
	$(BIN)/bayes-stpca analyse

docs: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[docs]'
	$(BIN)/mkdocs build --strict

# The tests that fit no model, and so compile nothing.
check: lint
	$(BIN)/pytest -q -n 2 --dist loadfile tests/data tests/scan tests/prediction \
		tests/test_layout.py --ignore tests/data/test_misleading_data.py

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile

test-all: test docs
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

test-lowest: $(UV_VENV)/bin/uv
	$(UV) venv --quiet --clear --python "$(LOWEST_PYTHON)" $(LOWEST_VENV)
	$(UV) pip install --quiet --python $(LOWEST_VENV) --resolution lowest-direct --editable '.[dev]'
	$(LOWEST_VENV)/bin/pytest -q $(TESTS)

test-latest: latest
	$(LATEST_VENV)/bin/pytest -q $(TESTS)

latest: $(UV_VENV)/bin/uv
	$(UV) venv --quiet --clear --python "$(LATEST_PYTHON)" $(LATEST_VENV)
	$(UV) pip install --quiet --python $(LATEST_VENV) --upgrade --editable '.[dev]'
	$(LATEST_VENV)/bin/python --version

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed latest
	$(BIN)/python -m benchmarks --latest $(LATEST_VENV) $(BENCH)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

$(UV_VENV)/bin/uv:
	$(PYTHON) -m venv $(UV_VENV)
	$(UV_VENV)/bin/python -m pip install --quiet uv
