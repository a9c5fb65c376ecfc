PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: check test lint gate repro clean

# Scorecard of torch's loader and a plain psutil logger beside ours. Only ours decide the status.
check: $(READY)
	$(BIN)/loaderproof check --require recovery --out out/check \
		--compare-loader torch.utils.data:DataLoader \
		--compare-monitor fixtures.psutil_logger:sample $(ARGS)

test: $(READY)
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gate: $(READY)
	PATH="$(abspath $(BIN)):$$PATH" ci/gate

repro: $(READY)
	$(BIN)/loaderproof repro $(ARGS)

repro-%: $(READY)
	$(BIN)/loaderproof repro $* $(ARGS)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

clean:
	rm -rf $(VENV) out
