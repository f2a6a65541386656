PYTHON ?= python3
BIN := .venv/bin
ARGS ?= env=pong agent=fast preprocessing=nature runner.max_minutes=5
# Hydra's and the shell's own $ in ARGS are not make's to expand.
unexport ARGS
# Set-up leaves compiling to the first import. Were that not kept, each process would compile torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test test-slow bench gpu lint format setup

train: setup
	$(BIN)/python train.py $(value ARGS)

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

test-slow: setup
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[ray]'
	$(BIN)/pytest -q -n 2 -m slow

# Hours, on a machine with nothing else to do. Each script also runs by itself.
BENCHMARKS := startup envs contention guards throughput arithmetic scaling checkpoint parallel report family scores replay_memory

bench: .venv/.bench
	@missed=; for name in $(BENCHMARKS); do \
		echo "== $$name"; $(BIN)/python benchmarks/$$name.py || missed="$$missed $$name"; \
	done; test -z "$$missed" || { echo "Missed or failed:$$missed"; exit 1; }

gpu: setup
	$(BIN)/pytest -q -rs tests/agent/test_cuda.py
	$(BIN)/python benchmarks/gpu.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit("This needs Python 3.11 to 3.13. Name one, as in: make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e '.[dev]'
	touch $@

.venv/.bench: .venv/.installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[bench]'
	touch $@
