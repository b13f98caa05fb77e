# `make run` and `make test` set up .venv first. VENV=path uses another folder.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
FILE ?= submissions/eigh.py
export PATH := $(abspath $(BIN)):$(PATH)

# With a card, the newest torch, which PyPI builds for CUDA. Without one, the release that the
# input families' fingerprints were taken with.
TORCH ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep GPU),torch,torch==2.13.0)

.PHONY: run setup test lint bundle bench clean

run: setup
	$(BIN)/popkit test $(FILE)

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[dev]'
	touch $@

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bundle: setup
	$(BIN)/popkit bundle

bench: setup
	$(BIN)/popkit bench --baseline $(FILE)

clean:
	rm -rf build dist src/*.egg-info .mypy_cache .ruff_cache .pytest_cache .hypothesis
