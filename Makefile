PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# TensorRT-RTX 1.7 refuses Hopper GPUs (H100, H200), which 1.6 runs on.
HOPPER := $(filter 9.0,$(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null))
RTX ?= $(if $(HOPPER),1.6,1.7)

# The least that pyproject.toml allows.
OLDEST := 'onnx==1.23.*' 'onnxruntime==1.30.*'
ON_ONNX := tests/graph tests/rewrites tests/validate tests/test_cases.py

.PHONY: demo check schema test gpu-test oldest-test lint

demo: .venv/runtime-$(RTX)
	$(BIN)/python models/demo.py out/demo.onnx
	$(BIN)/trtgraft convert out/demo.onnx --dim batch=1:2:4 --dim frames=1:48000:96000

# With no GPU: make check CHECK_FLAGS="--require build"
check: .venv/runtime-$(RTX)
	$(BIN)/python -m models.samples out
	$(BIN)/trtgraft check models/suite.toml --jobs 2 --cache out/cache \
		--report out/report.json --junit out/report.xml --html out/report.html $(CHECK_FLAGS)

schema: .venv/runtime-$(RTX)
	$(BIN)/python -m trtgraft.report.schema > docs/report.schema.json

test: .venv/runtime-$(RTX) .venv/tools .venv/peers/ready
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(PYTEST_FLAGS)

gpu-test:
	$(MAKE) test PYTEST_FLAGS="-m gpu"

oldest-test: .venv/oldest
	PYTHONPATH=$(CURDIR)/.venv/oldest $(MAKE) test PYTEST_FLAGS="$(ON_ONNX)"
	$(MAKE) test PYTEST_FLAGS="-m builds $(addprefix --ignore=,$(ON_ONNX))"

lint: .venv/runtime-$(RTX) .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/mypy --strict --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11+: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/runtime-$(RTX): pyproject.toml | $(BIN)/python
	$(PIP) --editable . 'tensorrt-rtx==$(RTX).*'
	rm -f .venv/runtime-*
	touch $@

.venv/tools: pyproject.toml | .venv/runtime-$(RTX)
	$(PIP) --editable '.[dev]'
	touch $@

# NVIDIA's own Triton server, and the bindings of the oldest and a recent TensorRT, for the tests
# that use them. Each has a folder of its own, since their requirements conflict with ours.
# Where one has no wheel, its tests are skipped.
PEER := $(PIP) --no-deps --no-compile --only-binary :all: --target .venv/peers
.venv/peers/ready: Makefile | $(BIN)/python
	rm -rf $(@D) && mkdir $(@D)
	-$(PEER)/triton nvidia-pytriton==0.7.0
	-$(PEER)/tensorrt-10 tensorrt-cu12-bindings==10.8.0.43
	-$(PEER)/tensorrt-11 tensorrt-cu13-bindings==11.4.0.106
	touch $@

.venv/oldest: Makefile | $(BIN)/python
	rm -rf $@
	$(PIP) --no-deps --target $@ $(OLDEST)
