# make sweep-gamma [DATA=dir] [PRESET=demo] [ARGS="--trainer.devices 2"]
PYTHON ?= python3
# An environment that exists already is used as it is, with what it lacks added.
VENV ?= .venv
# Where torch comes from, such as https://download.pytorch.org/whl/cu126.
TORCH_INDEX ?=
# A folder from `make wheels`, to install from without a network.
WHEELS ?=
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install $(if $(WHEELS),--no-index --find-links '$(WHEELS)')

# Through the environment, so that the shell never reads a path as code.
export FGVC_SWEEP_DATA := $(value DATA)
unexport DATA

.PHONY: help install wheels test test-oldest check format bench gpu-check

help:
	@echo "make sweep-NAME   fill a table: $(basename $(notdir $(wildcard sweeps/*.yaml))), or all"
	@echo "make install      create .venv, with .venv/bin/fgvc"
	@echo "make wheels       download what a machine without a network needs"
	@echo "make test         run the tests"
	@echo "make test-oldest  run them with the oldest versions that setup.cfg allows"
	@echo "make check        run the linters and the type checker"
	@echo "make format       format the code"
	@echo "make bench        time every feature beside its reference: about 20 minutes on 2 cores"
	@echo "make gpu-check    run the GPU tests and time a step on the GPU"

sweep-%: $(VENV)/installed
	@$(BIN)/fgvc sweep $* $(if $(value DATA),--data.root "$$FGVC_SWEEP_DATA") $(if $(PRESET),--preset $(PRESET)) $(ARGS)

install: $(VENV)/installed

wheels:
	$(PYTHON) -m pip download --dest '$(or $(WHEELS),wheels)' . pytest setuptools

test: $(VENV)/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

test-oldest:
	$(PYTHON) -m venv .venv-oldest
	sed -n 's/^    \([a-z-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg > .venv-oldest/floors.txt
	.venv-oldest/bin/python -m pip install --constraint .venv-oldest/floors.txt --editable '.[dev]'
	.venv-oldest/bin/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

check: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(VENV)/installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(VENV)/installed
	$(BIN)/python -m benchmarks.step $(ARGS)
	$(BIN)/python -m benchmarks.loader --image-size 128
	$(BIN)/python -m benchmarks.loader
	$(BIN)/python -m benchmarks.predict $(ARGS)
	$(BIN)/python -m benchmarks.commands $(ARGS)

gpu-check: $(VENV)/installed
	@$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no CUDA GPU')"
	$(INSTALL) --quiet pytest
	$(BIN)/python -m pytest tests/gpu
	$(BIN)/python -m benchmarks.step --sizes small large --batch 8 --compile

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(if $(TORCH_INDEX),$(BIN)/python -m pip install --index-url '$(TORCH_INDEX)' torch torchvision)

$(VENV)/installed: setup.cfg | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/installed-dev: setup.cfg | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/installed
