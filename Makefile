PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: check test bench lint gate repro reports compiled clean

# Scorecard of torch's loader and a plain psutil logger beside ours. Only ours decide the status.
check: compiled
	$(BIN)/loaderproof check --require recovery --out out/check \
		--compare-loader torch.utils.data:DataLoader \
		--compare-monitor fixtures.psutil_logger:sample $(ARGS)

test: $(VENV)/.frameworks compiled
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

# The loader beside its peers. It takes half an hour, on a machine that does nothing else.
bench: $(VENV)/.bench compiled
	$(BIN)/python -m bench $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gate: compiled
	PATH="$(abspath $(BIN)):$$PATH" ci/gate

repro: $(READY)
	$(BIN)/loaderproof repro $(ARGS)

repro-%: $(READY)
	$(BIN)/loaderproof repro $* $(ARGS)

# A script and a report for each failure that `make check` has saved.
reports: $(READY)
	rm -rf out/reports
	status=0; for failure in out/check/failures/*.json; do \
		$(BIN)/loaderproof report $$failure --out out/reports/$$(basename $$failure .json) $(ARGS) \
			|| status=1; \
	done; exit $$status

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(VENV)/.frameworks: $(READY)
	$(BIN)/pip install --quiet --no-compile --editable '.[frameworks]'
	touch $@

$(VENV)/.bench: $(READY)
	$(BIN)/pip install --quiet --editable '.[bench]'
	touch $@

# As an installed wheel is. Under PYTHONDONTWRITEBYTECODE every trial would compile its subject.
compiled: $(READY)
	$(BIN)/python -m compileall -q src fixtures bench

clean:
	rm -rf $(VENV) out
