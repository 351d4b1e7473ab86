# make sweep-gamma [DATA=dir] [PRESET=demo] [ARGS="--trainer.devices 2"]
PYTHON ?= python3
BIN := .venv/bin

# Through the environment, so that the shell never reads a path as code.
export FGVC_SWEEP_DATA := $(value DATA)
unexport DATA

.PHONY: help install test check format bench gpu-check

help:
	@echo "make sweep-NAME   fill a table: $(basename $(notdir $(wildcard sweeps/*.yaml))), or all"
	@echo "make install      create .venv, with .venv/bin/fgvc"
	@echo "make test         run the tests"
	@echo "make check        run the linters and the type checker"
	@echo "make format       format the code"
	@echo "make bench        time every feature beside its reference: about 20 minutes on 2 cores"
	@echo "make gpu-check    run the GPU tests and time a step on the GPU"

sweep-%: .venv/installed
	@$(BIN)/fgvc sweep $* $(if $(value DATA),--data.root "$$FGVC_SWEEP_DATA") $(if $(PRESET),--preset $(PRESET)) $(ARGS)

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: .venv/installed
	$(BIN)/python -m benchmarks.step $(ARGS)
	$(BIN)/python -m benchmarks.loader --image-size 128
	$(BIN)/python -m benchmarks.loader
	$(BIN)/python -m benchmarks.predict $(ARGS)
	$(BIN)/python -m benchmarks.commands $(ARGS)

gpu-check: .venv/installed-dev
	@$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no CUDA GPU')"
	$(BIN)/pytest tests/gpu
	$(BIN)/python -m benchmarks.step --sizes small large --batch 8 --compile

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --editable .
	@touch $@

.venv/installed-dev: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev]'
	@touch $@ .venv/installed
