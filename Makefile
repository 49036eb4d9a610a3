PYTHON ?= python3
BIN := .venv/bin

export AWS_EC2_METADATA_DISABLED := true
export SAM_CLI_TELEMETRY := 0

ENGINE_TESTS := $(addprefix tests/,admin cli dashboard dispatch execution features scheduling storage)

SLOW_TESTS := $(addprefix tests/,simulation deploy races examples features/drain \
	workers/test_leases.py integrations/test_outbox_crashes.py)

.PHONY: run test test-slow test-backends test-versions lint docs bench simulate install pins

run: install
	@$(BIN)/stoker run events/

test: install
	$(BIN)/pytest -n 2 --dist loadfile $(addprefix --ignore=,$(SLOW_TESTS)) $(ARGS)

test-slow: install
	$(BIN)/pytest -n 2 --dist loadfile $(SLOW_TESTS) $(ARGS)

test-backends: install
	for backend in sqlite postgres redis; do \
		$(BIN)/pytest -n 2 --backend $$backend $(ENGINE_TESTS) $(ARGS) || exit; \
	done
	$(BIN)/pytest tests/races/soak/check_soak.py $(ARGS)

test-versions: install
	.ci/test-versions lowest
	.ci/test-versions newest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

simulate: install
	$(BIN)/python -m tests.simulation --seeds 100000 $(ARGS)
	$(BIN)/python -m tests.simulation --seeds 30000 --supervised $(ARGS)

install: .venv/installed

.venv/installed: pyproject.toml requirements-dev.txt
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv -r requirements-dev.txt -e .
	touch $@

pins: install
	$(BIN)/uv pip compile --quiet pyproject.toml --extra cli --group dev --group docs --universal \
		--python-version 3.11 --no-header --no-annotate -o requirements-dev.txt
	$(BIN)/stoker build --pin
