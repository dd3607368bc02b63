# Every target sets up .venv when it needs to. After that, only test-lowest needs the network.
#   PYTHON    the interpreter that creates .venv, 3.11 or newer
#   PIP_ARGS  more arguments for pip, such as --extra-index-url with PyTorch's CPU index
#   TEST_ARGS more arguments for the tests' pytest
PYTHON ?= python3
PIP_ARGS ?=
BIN := .venv/bin
INSTALLED := .venv/.installed
# One single-threaded process for each core. Neighbouring tests share fixtures, and work stealing keeps them together.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest tests --numprocesses auto --maxprocesses 8 --dist worksteal
LOWEST_VENV := build/lowest
# Runs a command with an empty cache. The data directory defaults to a path in the cache, so it is resolved first.
COLD = data=$$($(BIN)/python -c 'from scene_lib.runtime.settings import get_data_directory as get; print(get().resolve())') && \
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && trap 'exit 130' INT TERM && \
	SCENE_LIB_DATA="$$data" SCENE_LIB_CACHE="$$cache"

.PHONY: book html refresh test test-slow test-lowest verify reproduce lint bench gpu

# Run every chapter and build the site in _build/html.
book: $(INSTALLED)
	$(BIN)/scene-lib book

# Build the site from stored outputs.
html: $(INSTALLED)
	$(BIN)/scene-lib book --stored

# Rewrite the committed notebooks from their scripts, and the README's chart from the records.
refresh: $(INSTALLED)
	$(BIN)/scene-lib book --refresh
	$(BIN)/python -m scene_lib.book.figures.leaderboards book/_static/findings.png

test: $(INSTALLED)
	$(PYTEST) -m "not slow" $(TEST_ARGS)

# The end-to-end tests of commands, processes, kernels, the site and whole fits.
test-slow: $(INSTALLED)
	$(PYTEST) -m slow $(TEST_ARGS)

# Run the tests in a separate environment, with every dependency at the lower bound that pyproject.toml declares.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST_VENV)
	$(LOWEST_VENV)/bin/python -m pip install $(PIP_ARGS) uv
	$(LOWEST_VENV)/bin/uv pip install --python $(LOWEST_VENV) --resolution lowest-direct -e ".[dev]"
	$(LOWEST_VENV)/bin/python -m pytest tests $(TEST_ARGS)

# Rerun every chapter, two at a time, and compare with the stored outputs. In alphabetical order, chapters that need the
# same features do not run together, so the later one finds them in the cache.
verify: $(INSTALLED)
	$(COLD) $(BIN)/python -m pytest --nbval book --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Rerun a few cheap records.
reproduce: $(INSTALLED)
	$(COLD) $(BIN)/scene-lib reproduce --sample 3 --within 10

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy scene_lib
	$(BIN)/lint-imports

bench: $(INSTALLED)-bench
	$(BIN)/python -m benchmarks

# Check every method on a CUDA GPU against the CPU, and time the steps there. It downloads nothing.
gpu: $(INSTALLED)-bench
	SCENE_LIB_DEVICE=cuda $(BIN)/python -m benchmarks
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 tests/methods/test_gpu.py \
		tests/features/test_transfers.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "scene_lib needs Python 3.11 or newer, and $(PYTHON) is not one. Try: make PYTHON=python3.11" >&2; \
		exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install $(PIP_ARGS) --upgrade pip

# One command, so that pip picks a torch and a torchvision that belong together.
$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install $(PIP_ARGS) -e ".[dev]"
	touch $@

$(INSTALLED)-bench: $(INSTALLED)
	$(BIN)/python -m pip install $(PIP_ARGS) -e ".[dev,bench]"
	touch $@
