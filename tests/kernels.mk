.PHONY: test-isa test-isa-x86 test-isa-generic test-isa-arm test-sanitize test-sanitize-pool

VARIANTS := build/variants
BUILD_VARIANT := $(PYTHON) -m tests.variants.build
ABSOLUTE_PYTHON := $(abspath $(PYTHON))
PYTEST := -m pytest -q -p no:cacheprovider
# These ask about the processor, or start processes of their own.
NATIVE_ONLY := %/test_isa.py %/test_stack.py %/test_streaming.py
KERNEL_TESTS := $(filter-out $(NATIVE_ONLY),$(wildcard tests/core/cpu/test_*.py))
# This one is about threads, and its arithmetic would take an emulator many minutes.
EMULATED_TESTS := $(KERNEL_TESTS) -k 'not threads_that_finish_early'

# The kernels' own tests, on processors that this machine does not have. Needs x86-64 Debian, with the packages
# qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
test-isa: test-isa-x86 test-isa-arm $(if $(shell grep -s -m 1 -w avx512vl /proc/cpuinfo),,test-isa-generic)

# The ordinary build, on a processor without AVX. Emulation is slow, and `make test` has run these loops
# already, so every seventh test is enough to meet a stray instruction.
test-isa-x86: build $(VENV)/extra-test
	LIGHTGRAD_TEST_SHARE=0/7 tests/variants/without_avx.sh $(PYTHON) $(PYTEST) $(EMULATED_TESTS)

# AVX-512's tile shapes, on any processor. On one with AVX-512, `make test` runs the loops themselves.
test-isa-generic: build $(VENV)/extra-test
	$(BUILD_VARIANT) generic
	cd $(VARIANTS)/generic && LIGHTGRAD_ISA=baseline $(ABSOLUTE_PYTHON) $(PYTEST) -k 'not avx' $(KERNEL_TESTS)

ARM_ROOT := $(abspath $(VARIANTS))/arm-root
ARM_PYTHON := PYTHONPATH=$(ARM_ROOT)/packages qemu-aarch64 -cpu cortex-a72 -L $(ARM_ROOT) $(ARM_ROOT)/usr/bin/python3
ARM_SHARE ?= 0/3

# Every third test; ARM_SHARE=0/1 runs them all.
test-isa-arm: build $(ARM_ROOT)/installed
	$(BUILD_VARIANT) arm
	cd $(VARIANTS)/arm && LIGHTGRAD_TEST_SHARE=$(ARM_SHARE) $(ARM_PYTHON) $(PYTEST) $(EMULATED_TESTS)

$(ARM_ROOT)/installed: tests/variants/unpack_arm_python.sh | $(VENV)/created
	rm -rf $(ARM_ROOT)
	$< $(ARM_ROOT)
	$(INSTALL) --target $(ARM_ROOT)/packages --only-binary :all: \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
		--python-version $$(readlink $(ARM_ROOT)/usr/bin/python3 | sed s/python//) gguf ml_dtypes numpy pytest
	touch $@

# The core under AddressSanitizer and UBSan, with bounds checks; any report ends the run. Needs GCC on Linux.
# Python is not built with them, so their runtime is preloaded, and so is libstdc++, whose functions it wraps.
# Leaks are not reported, because Python leaves its own at exit.
SANITIZED_TESTS ?= tests/core tests/ops/test_ops.py -k 'not against_pytorch'
SANITIZED := PYTHONMALLOC=malloc UBSAN_OPTIONS=print_stacktrace=1 \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) libstdc++.so.6"

test-sanitize: test-sanitize-pool $(VENV)/extra-test
	LIGHTGRAD_DEBUG=1 $(BUILD_VARIANT) sanitized
	cd $(VARIANTS)/sanitized && $(SANITIZED) $(ABSOLUTE_PYTHON) $(PYTEST) -n auto --maxprocesses 4 --capture=sys $(SANITIZED_TESTS)

test-sanitize-pool:
	mkdir -p $(VARIANTS)
	gcc -O1 -g -fsanitize=thread -pthread -Ilightgrad/_core/kernels -o $(VARIANTS)/pool_stress \
		tests/variants/pool_stress.c lightgrad/_core/kernels/pool_impl.c
	TSAN_OPTIONS=halt_on_error=1 $(VARIANTS)/pool_stress
