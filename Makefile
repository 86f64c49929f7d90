# Each target does its own set-up, and needs only Python 3.11 to 3.14.
PYTHON ?= python3
# The newest Python for which Ray has a wheel.
NEWEST_PYTHON ?= python3.14
VENV ?= .venv
BIN = $(VENV)/bin
# A command prefix for whatever starts Ray or a server, such as a network sandbox.
RUN ?=

.PHONY: demo test test-slow lint test-lowest test-newest schemas benchmarks install install-newest

demo: $(VENV)/.base
	$(RUN) $(BIN)/attrisk demo

test: $(VENV)/.dev
	$(RUN) $(BIN)/python -m pytest -n 2 --dist loadgroup -m "not slow" $(TESTS)

test-slow: $(VENV)/.dev
	$(RUN) $(BIN)/python -m pytest -n 2 --dist loadgroup -m slow $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: $(VENV)/.dev
	$(BIN)/python schemas/generate.py

benchmarks: $(VENV)/.dev .venv-peers/.peers
	ATTRISK_PEERS=.venv-peers/bin/python $(RUN) $(BIN)/python -m benchmarks $(NAMES)

install: $(VENV)/.dev

test-lowest: .venv-lowest/mlserver/.served
	ATTRISK_MLSERVER=$(CURDIR)/.venv-lowest/mlserver/bin/mlserver \
	$(RUN) .venv-lowest/bin/python -m pytest -n 2 --dist loadgroup $(TESTS)

install-newest: .venv-newest/.newest

test-newest: .venv-newest/.newest
	$(RUN) .venv-newest/bin/python -m pytest -n 2 --dist loadgroup -m "not slow" $(TESTS)

# uv installs in a fraction of pip's time, and can resolve to the lowest versions.
%/bin/uv:
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --disable-pip-version-check uv

INSTALL = $(@D)/bin/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --constraint constraints.txt --editable ".[dev]"
	@touch $@

.venv-newest/bin/uv: override PYTHON = $(NEWEST_PYTHON)
.venv-newest/.newest: pyproject.toml | .venv-newest/bin/uv
	$(INSTALL) --no-compile-bytecode --upgrade --editable ".[dev]"
	@touch $@

# MLflow 2's model server, which the tests start, fails on Starlette 1 and does not say so in its bounds.
.venv-lowest/.lowest: pyproject.toml | .venv-lowest/bin/uv
	echo "starlette<1" | $(INSTALL) --resolution lowest-direct --constraint - --editable ".[dev]"
	@touch $@

# MLServer unpickles the tests' models, so it needs the versions that pickled them.
.venv-lowest/mlserver/.served: .ci/mlserver.txt .venv-lowest/.lowest
	.venv-lowest/bin/uv venv --quiet --allow-existing --python .venv-lowest/bin/python $(@D)
	.venv-lowest/bin/uv pip freeze --quiet --python .venv-lowest/bin/python \
	| grep -E '^(numpy|pandas|scikit-learn|scipy)==' > $(@D)/versions.txt
	.venv-lowest/bin/uv pip install --quiet --python $(@D)/bin/python --requirement $< --override $(@D)/versions.txt
	@touch $@

.venv-peers/.peers: benchmarks/peers.txt | .venv-peers/bin/uv
	$(INSTALL) --requirement benchmarks/peers.txt
	@touch $@
