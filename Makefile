# Options for `make run`, as in: make run ARGS="--batch 1..4"
ARGS ?=
# Python 3.11 or newer is looked for. To name one: make run PYTHON=/path/to/python3
export PYTHON
BIN := .venv/bin
AGAIN := To call it yourself: $(BIN)/energy --help, or plain `energy` after `source $(BIN)/activate`.

.PHONY: run install install-light install-dev test test-slow lint

run:
	@scripts/install any
	@$(BIN)/energy run $(ARGS); status=$$?; printf '\n%s\n' '$(AGAIN)' >&2; exit $$status

install:
	@scripts/install full
	@echo 'Installed. $(AGAIN)'

# Without PyTorch and MLX. `make run` then keeps to it.
install-light:
	@scripts/install light
	@echo 'Installed. $(AGAIN)'

install-dev:
	@scripts/install dev

test: install-dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

# Many of these wait on a real clock, so there are more workers than cores.
test-slow: install-dev
	$(BIN)/pytest -m alone
	$(BIN)/pytest -n 4 --dist worksteal -m "slow and not alone and not vllm"

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
