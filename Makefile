PYTHON ?= python3
BIN := .venv/bin
export REQUEST

.PHONY: setup demo test test-slow test-promises test-live test-interop test-lowest check docs simulate chaos operations outages migration bench

setup: .venv/dev

# The demo needs only its own extra, which is quicker to install than the test tools.
.venv/product: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Surecall needs Python 3.11 or newer: try make PYTHON=python3.12")'
	@echo "Installing Surecall into .venv (a minute or two, once)" >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet -c constraints.txt -e '.[demo]' >&2
	@touch $@

.venv/dev: .venv/product
	@echo "Installing the test tools into .venv" >&2
	@$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]' >&2
	@touch $@

demo: .venv/product
	@$(BIN)/surecall demo $${REQUEST:+"$$REQUEST"}

test: .venv/dev
	$(BIN)/pytest -n 4 --dist worksteal

# TESTS can name a part of them, as in `make test-slow TESTS=tests/crashes`.
test-slow: .venv/dev
	$(BIN)/pytest -n 4 --dist worksteal -m slow --timeout 600 $(TESTS)

# The slow tests of crashes and upgrades, and those that docs/guarantees.md cites.
test-promises: .venv/dev
	$(BIN)/pytest -n 4 --dist worksteal -m "promise and (slow or interop)" --timeout 600

test-live: .venv/dev
	$(BIN)/pytest -m live --timeout 1800

test-interop: .venv/dev
	$(BIN)/pytest -m interop

# Each dependency at the lower bound that pyproject.toml gives it.
.venv/lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet uv
	$(@D)/bin/uv pip install --quiet --python $(@D) --resolution lowest-direct --compile-bytecode -e '.[dev]'
	@touch $@

test-lowest: .venv/lowest/installed
	.venv/lowest/bin/pytest -n 4 --dist worksteal

check: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual into site/. A broken link, or a page that mkdocs.yml does not list, fails the build.
docs: .venv/dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

simulate: .venv/dev
	$(BIN)/python -m benchmarks.simulator

chaos: .venv/dev
	$(BIN)/python -m benchmarks.chaos

operations: .venv/dev
	$(BIN)/python -m benchmarks.operations

outages: .venv/dev
	$(BIN)/python -m benchmarks.outages

migration: .venv/dev
	$(BIN)/python -m benchmarks.migration

bench: .venv/dev
	$(BIN)/python -m benchmarks.peers
