PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# Packages are installed uncompiled, since little of them is ever imported.
unexport PYTHONDONTWRITEBYTECODE

MATRIX ?= 3.10/2.6 3.13/2.14.1 3.14/2.10
ACTIONLINT := $(VENV)/actionlint/bin/actionlint
IN_VENV := PATH="$(abspath $(BIN)):$$PATH"

.PHONY: check test bench bench-why scorecard lint gate matrix installs docs repro reports compiled clean

# Scorecard of torch's loader and a plain psutil logger beside ours. Only ours decide the status.
check: compiled
	$(BIN)/loaderproof check --require recovery --out out/check \
		--compare-loader torch.utils.data:DataLoader \
		--compare-monitor fixtures.psutil_logger:sample $(ARGS)

# More processes than cores, since a trial that hangs only waits.
test: $(VENV)/.frameworks compiled
	$(BIN)/pytest -n 6 --dist worksteal $(ARGS)

# The loader beside its peers. It takes about 20 minutes, on a machine that does nothing else.
bench: $(VENV)/.bench compiled
	$(BIN)/python -m bench $(ARGS)

# `loaderproof why` on every hang of torch's, on 200 healthy trials under load, and on 32 workers.
bench-why: $(VENV)/.frameworks compiled
	$(BIN)/python -m bench.why $(ARGS)

# Every loader against the catalogue, into out/scorecard. It goes on where it was stopped.
scorecard: compiled
	$(BIN)/python -m scorecard $(ARGS)

lint: $(READY) $(ACTIONLINT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(ACTIONLINT) ci/github-workflow.yml

gate: $(VENV)/.frameworks compiled
	$(IN_VENV) ci/gate $(ARGS)

matrix: $(READY)
	$(IN_VENV) ci/matrix $(MATRIX)

installs:
	PYTHON=$(PYTHON) ci/installs

docs: $(READY)
	$(BIN)/python ci/scenario_table.py

repro: $(READY)
	$(BIN)/loaderproof repro $(ARGS)

# A bug of another maker's loader runs in the scorecard's environment for it.
repro-%: $(READY)
	python=$$($(BIN)/python -m scorecard.environments $*) && "$$python" -m loaderproof repro $* $(ARGS)

# A script and a report for each failure that `make check` has saved.
reports: $(READY)
	rm -rf out/reports
	$(BIN)/loaderproof report out/check/failures/*.json --out out/reports $(ARGS)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile torch==2.13.0
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@

$(ACTIONLINT): | $(READY)
	$(BIN)/python ci/conda_env.py $(VENV)/actionlint actionlint

$(VENV)/.frameworks: $(READY)
	$(BIN)/pip install --quiet --no-compile --editable '.[frameworks]'
	touch $@

$(VENV)/.bench: $(READY)
	$(BIN)/pip install --quiet --editable '.[bench]'
	touch $@

# As an installed wheel is, since a trial that runs as another user can't write bytecode.
compiled: $(READY)
	$(BIN)/python -m compileall -q src fixtures bench
	$(BIN)/python -c 'import loaderproof.cli, loaderproof.loader.api'

clean:
	rm -rf $(VENV) out
