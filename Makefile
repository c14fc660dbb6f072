PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
# A GPU host's own Python has its CUDA torch, so nothing is installed for it.
GPU_PYTHON := $(if $(filter file,$(origin PYTHON)),$(firstword $(wildcard $(BIN)/python) $(PYTHON)),$(PYTHON))
NATIVE := $(shell find gnnreduce/csrc -name '*.h' -o -name '*.cpp')
# An editable install records which folders are packages.
PACKAGES := $(shell find gnnreduce -name __init__.py)
# Two workers keep two cores busy; idle pool threads must sleep, or they starve the other worker.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -q -n 2

.PHONY: train test test-slow test-arm test-gpu gpu-report sanitize lint format docs bench build compiler clean

train: build  ## Train a node classifier; pass options as ARGS="cora --runs 10"
	$(BIN)/gnnreduce train $(ARGS)

test: build
	$(PYTEST) $(ARGS)

test-slow: build  ## Accuracy tables, huge tensors and the wide compile matrix
	$(PYTEST) -m slow $(ARGS)

gpu-report: compiler  ## Tests, training and benchmarks on a GPU, offline; see docs/gpu.md
	$(GPU_PYTHON) -m benchmarks.gpu_report $(ARGS)

test-gpu: compiler  ## The report's tests in one process, with pytest's options and under $RUNNER
	$(GPU_PYTHON) -m benchmarks.gpu_report build doctor
	cd build/gpu && PYTHONPATH=site $(RUNNER) $(GPU_PYTHON) -m pytest -q --backend cuda ../../tests $(ARGS)

sanitize: build  ## The operator tests under AddressSanitizer and UBSan (Linux, GCC)
	PATH="$(BIN):$$PATH" tests/sanitize.sh $(ARGS)

test-arm: build  ## The kernels for aarch64, under qemu (Debian)
	PATH="$(BIN):$$PATH" tests/arm/run.sh $(ARGS)

docs: build  ## The site, in build/docs; a warning fails
	$(BIN)/python -m sphinx -q --fail-on-warning --fresh-env docs build/docs

bench: build
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	git ls-files '*.h' '*.cpp' '*.cu' '*.cuh' | xargs $(BIN)/clang-format --dry-run --Werror

format: $(VENV)/.installed
	$(BIN)/ruff check --fix --select I .
	$(BIN)/ruff format .
	git ls-files '*.h' '*.cpp' '*.cu' '*.cuh' | xargs $(BIN)/clang-format -i

build: $(VENV)/.built

compiler:
	@command -v $(firstword $(CXX)) >/dev/null || { \
	  echo "gnnreduce needs a C++20 compiler, and '$(CXX)' was not found."; \
	  echo "Install one (Debian, Ubuntu: apt install g++; macOS: xcode-select --install) or set CXX."; \
	  exit 1; } >&2

$(VENV)/.installed: requirements-dev.txt | compiler
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -r requirements-dev.txt
	touch $@

$(VENV)/.built: $(VENV)/.installed pyproject.toml CMakeLists.txt $(NATIVE) $(PACKAGES) | compiler
	@echo "Building the extension (a few minutes the first time)"
	PATH="$(BIN):$$PATH" $(BIN)/python -m pip install -q --no-build-isolation -e . \
	  -Cbuild-dir=build/dev -Ccmake.define.GNNREDUCE_EMULATE=ON
	touch $@

clean:
	rm -rf build $(VENV)/.built
