PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
HEART := ../shared/data/heart/heart.csv
LOWEST := $(VENV)-lowest
# Installed first and pinned: the extra's range would take the newest build, with gigabytes of CUDA.
TORCH := torch==2.13.0
CLINICS := examples/clinics.csv --client clinic --target readmitted --group patient
# The workers fill the cores, so idle threads must sleep and not spin.
ONE_THREAD := OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 POLARS_MAX_THREADS=1
WORKERS := -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo install kernels test test-long test-lowest lint format docs

demo: $(VENV)/.base
ifneq ($(wildcard $(HEART)),)
	$(BIN)/evenfed train $(HEART) --client hospital --target disease
else
	$(BIN)/evenfed train $(CLINICS)
endif

install: $(VENV)/.dev

# Has Numba compile the usual kernels once, which each worker of the tests would else do for itself.
kernels: $(VENV)/.dev
	$(BIN)/evenfed train $(CLINICS) --out $(VENV)/run --overwrite >/dev/null
	$(BIN)/evenfed train $(CLINICS) --out $(VENV)/run --overwrite --algorithm fedavg >/dev/null

test: $(VENV)/.dev
	$(ONE_THREAD) $(BIN)/pytest $(WORKERS)

test-long: $(VENV)/.dev
	$(BIN)/pytest -m long

test-lowest: $(LOWEST)/.dev
	$(ONE_THREAD) $(LOWEST)/bin/pytest $(WORKERS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: $(VENV)/.dev
	$(BIN)/python -m tests.commands_page

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(BIN)/python -m pip install --quiet --editable '.[dev,torch,flower]'
	touch $@ $(VENV)/.base

# Each lower bound in pyproject.toml becomes a pin, except torch's. Flower asks for newer releases of a few
# of these packages, so it is installed after them, and then they are put back.
$(LOWEST)/.dev: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	grep -oE '"[a-z0-9-]+>=[0-9.]+"' $< | tr -d '"' | sed '/^torch>/d; s/>=/==/' >$(LOWEST)/pins.txt
	$(LOWEST)/bin/python -m pip install --quiet $(TORCH)
	$(LOWEST)/bin/python -m pip install --quiet --requirement $(LOWEST)/pins.txt --editable '.[dev,torch]'
	$(LOWEST)/bin/python -m pip install --quiet --editable '.[flower]'
	$(LOWEST)/bin/python -m pip install --quiet --requirement $(LOWEST)/pins.txt --no-deps
	touch $@
