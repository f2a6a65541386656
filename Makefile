PYTHON ?= python3
BIN := .venv/bin
ARGS ?= env=breakout agent=sprint runner.total_steps=400_000 runner.final_eval_episodes=30
# Hydra's and the shell's own $ in ARGS are not make's to expand.
unexport ARGS
# Set-up leaves compiling to the first import. Were that not kept, each process would compile torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test pytest test-slow test-windows bench gpu wheels lint format docs keys accept-edits setup

train: .venv/.train
	$(BIN)/python train.py $(value ARGS)

# The linters run beside the tests, as each alone leaves a core idle for a while.
test: setup
	@$(MAKE) --no-print-directory -j 2 lint pytest

pytest: setup
	$(BIN)/pytest -q -n 2 --dist worksteal

VERSIONS := test-lowest test-python3.12 test-python3.13
.PHONY: $(VERSIONS)

test-slow: setup .venv/.docs .venv/.ray .venv/.browser
	@failed=; $(BIN)/pytest -q -n 2 -m slow || failed=" slow-tests"; \
	for target in $(VERSIONS) test-windows; do $(MAKE) $$target || failed="$$failed $$target"; done; \
	test -z "$$failed" || { echo "Failed:$$failed"; exit 1; }

# The Windows builds of Python and of every dependency, under Wine, in .venv-windows.
WINE := tests/systems/wine.sh
test-windows: setup
	@trap '$(WINE) --stop' EXIT; \
	$(WINE) python -m pytest -q -m slow -p no:cacheprovider tests/systems && $(BIN)/python -m pytest -q tests/systems/crossing.py

# CI's suite at the lowest version of each direct dependency, and on the other Pythons. Each target
# has an environment of its own, such as .venv-lowest. TESTS holds pytest's arguments.
UV ?= $(BIN)/uv
TESTS ?= -n 2 --dist worksteal
test-lowest: INTERPRETER := python3.11
test-lowest: RESOLVE := --resolution lowest-direct
test-python%: INTERPRETER = $(@:test-%=%)
test-python%: RESOLVE := --constraint constraints.txt

$(VERSIONS): test-%: | $(UV)
	@$(INTERPRETER) -c '' || { echo "make $@ needs $(INTERPRETER) on PATH. Install it, as with: $(UV) python install $(INTERPRETER:python%=%)"; exit 1; }
	$(UV) venv --quiet --clear --python "$$($(INTERPRETER) -c 'import sys; print(sys.executable)')" .venv-$*
	$(UV) pip install --quiet --python .venv-$* $(RESOLVE) --editable '.[dev]'
	.venv-$*/bin/pytest -q $(TESTS)

# Hours, on a machine with nothing else to do. Each script also runs by itself.
BENCHMARKS := startup envs compiling contention guards throughput small_speed arithmetic scaling checkpoint parallel report family slow_start other_envs reproduce_minatar memory scores replay_memory

bench: setup .venv/.bench
	@missed=; for name in $(BENCHMARKS); do \
		echo "== $$name"; $(BIN)/python benchmarks/$$name.py || missed="$$missed $$name"; \
	done; test -z "$$missed" || { echo "Missed or failed:$$missed"; exit 1; }

# With WHEELS, a folder from `make wheels`, it needs no network and uses the torch that PYTHON has.
DEVICE ?= auto
gpu: $(if $(WHEELS),.venv-gpu/.installed,setup .venv/.bench)
	$(if $(WHEELS),.venv-gpu/bin,$(BIN))/python benchmarks/gpu_report.py --device $(DEVICE)

wheels:
	$(PYTHON) benchmarks/gpu_wheels.py $(or $(WHEELS),wheels)

# A path file lets it see PYTHON's packages, even if PYTHON is in a virtual environment itself.
.venv-gpu/.installed: pyproject.toml
	@$(PYTHON) -c 'import pip, torch' || { echo "With WHEELS, $(PYTHON) must have pip and torch. Name a Python that does, with PYTHON=."; exit 1; }
	$(PYTHON) -m venv --clear --without-pip .venv-gpu
	$(PYTHON) -I -c 'import sys; print(*(p for p in sys.path if p.endswith("-packages")), sep="\n")' > "$$(echo .venv-gpu/lib/*/site-packages)/given.pth"
	.venv-gpu/bin/python -m pip install --quiet --no-compile --no-index --find-links '$(WHEELS)' --no-build-isolation 'setuptools>=77'
	.venv-gpu/bin/python -m pip install --quiet --no-compile --no-index --find-links '$(WHEELS)' --no-build-isolation -e '.[bench]' pytest pytest-xdist
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

keys: .venv/.train
	$(BIN)/python -m dqn.settings.reference docs/keys.md

accept-edits: .venv/.train
	$(BIN)/python -m dqn.support.edits

setup: .venv/.dev

# Each target installs only what it needs. A stamp file in .venv records that this has been done.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e

# The pip that comes with Python 3.11 takes twice as long to read the index.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit("This needs Python 3.11 to 3.13. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile 'pip>=25.3,<26'

$(BIN)/uv: constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt uv
	touch $@

.venv/.train: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.dev .venv/.docs .venv/.ray .venv/.browser .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@ .venv/.train
