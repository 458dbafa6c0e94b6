.PHONY: test-cuda test-gpu

# In a folder of their own, so that the virtual environment stays without CuPy. The tests use private parts of
# CuPy, hence the exact versions.
CUDA_PACKAGES := $(abspath $(VENV))/cuda-packages
CUDA_ROOT := $(CUDA_PACKAGES)/nvidia/cu13
WITH_CUPY := PYTHONPATH=$(CUDA_PACKAGES) CUDA_PATH=$(CUDA_ROOT) \
	LD_LIBRARY_PATH=$(CUDA_ROOT)/lib:$$LD_LIBRARY_PATH
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
CUDA_TESTS ?= tests/cuda

# Needs Linux and g++, but no GPU.
test-cuda: build $(VENV)/extra-test $(CUDA_PACKAGES)/installed
	$(WITH_CUPY) LIGHTGRAD_TEST_CUDA=compiler $(PYTHON) -m pytest -q -n auto --maxprocesses 4 tests/cuda
	$(WITH_CUPY) $(ONE_THREAD) $(PYTHON) -m tests.cuda.run -q -n auto --maxprocesses 4 $(CUDA_TESTS)

$(CUDA_PACKAGES)/installed: tests/cuda/cuda.mk | $(VENV)/created
	rm -rf $(CUDA_PACKAGES)
	$(INSTALL) --target $(CUDA_PACKAGES) --no-deps cupy-cuda13x==14.2.0 cuda-pathfinder==1.10.2 \
		nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96
	touch $@

# Installs nothing, and needs a GPU. Without make, run the script itself.
test-gpu:
	$(BASE_PYTHON) tests/cuda/on_gpu.py $(CUDA_TESTS)
