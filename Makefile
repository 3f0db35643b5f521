PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The CUDA version that the NVIDIA driver supports; empty without a driver.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]*Version: *\([0-9]*\).*/\1/p')
GPU := $(if $(filter 12,$(CUDA)),cuda12,$(if $(filter-out 10 11,$(CUDA)),cuda13))
# Without a GPU, the tests still compile every kernel and check calls against CuPy.
GPU_FOR_TESTS := $(or $(GPU),nvrtc)

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/bfr-gpu demo

test: $(VENV)/installed-for-tests
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.$(if $(GPU),[$(GPU)])'
	touch $@

$(VENV)/installed-for-tests: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[test,$(GPU_FOR_TESTS)]'
	touch $@
