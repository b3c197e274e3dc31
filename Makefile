PYTHON ?= python3
BIN := .venv/bin
# Options for `make run`, as in: make run ARGS="--batch 1..4"
ARGS ?=

.PHONY: run test test-slow lint

run: .venv/.run
	$(BIN)/energy run $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

# Many of these wait on a real clock, so there are more workers than cores.
test-slow: .venv/.dev
	$(BIN)/pytest -m alone
	$(BIN)/pytest -n 4 --dist worksteal -m "slow and not alone and not vllm"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/.run
