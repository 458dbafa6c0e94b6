"""Runs pytest with the emulator in place of a GPU.

    python -m tests.cuda.run tests/cuda/test_op_table.py -k "[softmax]"

AddressSanitizer must be loaded before Python starts, which is why this is not a plain call of pytest.
"""

import os
import subprocess
import sys

ASAN_OPTIONS = "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0:quarantine_size_mb=32"


def runtime_library(name):
    return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()


if __name__ == "__main__":
    environment = {
        **os.environ,
        "LIGHTGRAD_TEST_CUDA": "emulator",
        "LD_PRELOAD": " ".join(map(runtime_library, ("libasan.so", "libstdc++.so"))),
        "ASAN_OPTIONS": ASAN_OPTIONS,
    }
    # A sanitizer ends the process, so its report must not wait in pytest's capture.
    os.execve(sys.executable, [sys.executable, "-m", "pytest", "--capture=sys", *sys.argv[1:]], environment)
