PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
HEART := ../shared/data/heart/heart.csv
CLINICS := examples/clinics.csv --client clinic --target readmitted --drop patient

.PHONY: demo install kernels test test-long lint format docs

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

# The workers fill the cores, so idle threads must sleep and not spin.
test: $(VENV)/.dev
	OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 POLARS_MAX_THREADS=1 \
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

test-long: $(VENV)/.dev
	$(BIN)/pytest -m long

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

# torch comes first and pinned: the extra's range would take the newest build, with gigabytes of CUDA.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/python -m pip install --quiet --editable '.[dev,torch,flower]'
	touch $@ $(VENV)/.base
