# Each target sets up what it needs in .venv. Run `make BASE_PYTHON=python3.12 ...` to choose the interpreter.
BASE_PYTHON ?= python3
VENV ?= .venv
PYTHON := $(VENV)/bin/python
INSTALL := $(PYTHON) -m pip install --quiet --disable-pip-version-check
# On PyPI the Linux build of PyTorch brings gigabytes of CUDA. For the CPU build, set
# PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu.
ORACLES := torch==2.13.0 'transformers>=5,<6' 'peft>=0.18,<1'
STEPS ?= 1000

.PHONY: demo test build oracles lint bench clean

demo: build
	$(VENV)/bin/lightgrad train --steps $(STEPS) --seed 0 --out runs/demo --overwrite

test: build $(VENV)/extra-test
	$(PYTHON) -m pytest -q -n auto --maxprocesses 4 --dist loadfile

# Recompiles what has changed.
build: $(VENV)/installed
	$(PYTHON) setup.py --quiet build_ext --inplace

# PyTorch, transformers and peft, without which the tests that compare with them are skipped.
oracles: $(VENV)/created
	$(INSTALL) $(ORACLES)

# cython-lint finds pycodestyle on the PATH.
lint: $(VENV)/extra-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	PATH=$(abspath $(VENV))/bin:$$PATH cython-lint $$(find lightgrad -name '*.pyx' -o -name '*.pxd')
	$(VENV)/bin/mypy

bench: build oracles $(VENV)/extra-bench $(if $(filter llama-cpp all,$(ROWS)),$(VENV)/llama-cpp)
	$(PYTHON) -m benchmarks $(ROWS)

clean:
	rm -rf build lightgrad.egg-info
	find lightgrad -name '*.so' -delete

$(VENV)/created:
	$(BASE_PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/installed: pyproject.toml $(VENV)/created
	$(INSTALL) 'setuptools>=77' 'Cython>=3.3'
	@echo "Compiling lightgrad; the first time takes a few minutes."
	$(INSTALL) --no-build-isolation --editable .
	touch $@

# A peer, which takes minutes to compile. GCC 12 takes its setup of the AMX tiles for dead stores, and its
# quantised products then crash.
KEEP_STORES = $(if $(findstring Free Software,$(shell c++ --version)),-fno-tree-dse -fno-dse)
$(VENV)/llama-cpp: $(VENV)/extra-gguf
	CXXFLAGS="$(CXXFLAGS) $(KEEP_STORES)" $(INSTALL) --no-cache-dir 'llama-cpp-python>=0.3.16'
	touch $@

$(VENV)/extra-%: $(VENV)/installed
	$(INSTALL) --no-build-isolation --editable '.[$*]'
	touch $@

include $(wildcard tests/*.mk tests/*/*.mk)
