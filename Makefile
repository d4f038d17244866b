PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-fast test-vllm chaos bench bench-all bench-agentdojo bench-vllm screenshot reference lint pins clean

install: .venv/installed  ## Build .venv, with the embedded model's runtime and the development tools

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $$(grep '^uv==' requirements.txt)
	$(BIN)/python -m uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--requirements requirements.txt --editable .
	touch $@

demo: install  ## Run a real model through two governed tasks
	$(BIN)/pawl demo

test: install  ## Run every test
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 3 --dist loadgroup

FAST_TESTS := tests/unit tests/domain tests/workspace tests/test_architecture.py tests/policies/test_policy.py \
	tests/gateway/test_known_values.py tests/gateway/detection/test_built_in.py tests/gateway/detection/test_people.py \
	tests/model_runtime/test_parsing.py tests/model_runtime/test_rendering.py tests/net/test_addresses.py \
	tests/kernel/test_snapshots.py tests/kernel/test_gate.py tests/features/erasure/test_matching.py

test-fast: install  ## Run the tests of the core logic, which need no other program, in under a minute
	$(BIN)/pytest -q -k 'not postgres' $(FAST_TESTS)

test-vllm: install  ## Run the real-model tests and the demo's task on real vLLM, on the CPU
	scripts/test-vllm

chaos: install  ## Kill a real server, and then kill and freeze a cluster, amid racing approvals and switches
	$(BIN)/python -m benchmarks.chaos
	$(BIN)/python -m benchmarks.chaos --cluster

bench: install .venv-peers/installed  ## Race LangGraph, DBOS and the raw driver, and write build/bench.json
	$(BIN)/python -m benchmarks.steps

.venv-peers/installed: benchmarks/steps/peers.txt | .venv/installed
	$(BIN)/python -m venv --without-pip .venv-peers
	$(BIN)/python -m uv pip install --quiet --python .venv-peers/bin/python --compile-bytecode --requirements $<
	touch $@

bench-all: bench  ## Every other benchmark too, for about an hour. It goes on after one that misses its bar
	-$(BIN)/python -m benchmarks.detection
	-$(BIN)/python -m benchmarks.verify
	-$(BIN)/python -m benchmarks.kill_latency
	-$(BIN)/python -m benchmarks.console
	-$(BIN)/python -m benchmarks.erasure
	-$(BIN)/python -m benchmarks.policy
	-$(BIN)/python -m benchmarks.knowledge
	-$(BIN)/python -m benchmarks.memory
	-$(BIN)/python -m benchmarks.baselines
	-$(BIN)/python -m benchmarks.cluster
	-$(BIN)/python -m benchmarks.soak
	-$(BIN)/python -m benchmarks.waiting
	-$(BIN)/python -m benchmarks.crowd

bench-agentdojo: install  ## Play AgentDojo's attacks against a hijacked model, in an environment of its own
	scripts/bench-agentdojo

bench-vllm: install  ## Measure the hit rate of real vLLM's prefix cache over a run of ten steps
	scripts/test-vllm --prefix-cache

screenshot: install  ## Take the README's picture of the console
	$(BIN)/python scripts/screenshots

reference: install  ## Write docs/reference/ from the code
	$(BIN)/python scripts/reference

lint: install  ## Check style, types and the import layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

pins: install  ## Pin the development environment anew in requirements.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra browser --extra knowledge --extra local --extra mcp --extra opa --extra otel --extra postgres \
		--extra presidio --group dev --output-file requirements.txt pyproject.toml

clean:
	rm -rf .venv .venv-* build dist
