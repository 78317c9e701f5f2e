PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-slow test-slurm test-vllm test-bounds gpu-check gpu-bundle lint setup

demo: $(READY)
	$(BIN)/python launch.py experiment=cpu_demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow"

test-slow: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal -m slow

test-slurm: $(READY)
	OMP_NUM_THREADS=1 .ci/with-slurm $(BIN)/python -m pytest tests/slurm/test_cluster.py

# VLLM is the path of a `vllm` program, in an environment of its own.
test-vllm: $(READY)
	@test -n "$(VLLM)" || { echo "Usage: make test-vllm VLLM=path/to/bin/vllm"; exit 2; }
	OMP_NUM_THREADS=1 VLLM="$(abspath $(VLLM))" $(BIN)/python -m pytest tests/vllm

test-bounds:
	PYTHON=$(PYTHON) .ci/bounds

gpu-check: $(READY)
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

gpu-bundle: $(READY)
	rm -rf build/gpu-bundle
	$(BIN)/python -m benchmarks.gpu_check.bundle build/gpu-bundle $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
