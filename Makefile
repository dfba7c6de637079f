PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CORE := setup.py $(wildcard src/_core/*)

.PHONY: demo test lint bench clean

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: pyproject.toml $(CORE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.built

DEV := $(VENV)/.dev $(VENV)/.built

demo: $(VENV)/.built
	$(BIN)/deltawire inspect examples/weather.sse

test: $(DEV)
	$(BIN)/python -m pytest

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest deltawire._core
	PATH="$(BIN):$$PATH" cython-lint src/_core/*.pyx src/_core/*.pxi src/_core/*.pxd

clean:
	rm -rf build dist src/*.egg-info src/deltawire/*.so $(VENV)
