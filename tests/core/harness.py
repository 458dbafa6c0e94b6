"""Ways to run a kernel that bring out its faults."""

import contextlib
import ctypes
import mmap
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import lightgrad


@contextlib.contextmanager
def threads(count):
    before = lightgrad.get_num_threads()
    lightgrad.set_num_threads(count)
    try:
        yield
    finally:
        lightgrad.set_num_threads(before)


def at_any_thread_count(compute):
    """The arrays that `compute` returns, which must be the same bits at 1, 2 and 5 threads."""
    with threads(1):
        alone = compute()
    for count in (2, 5):
        with threads(count):
            for together, expected in zip(compute(), alone, strict=True):
                assert together.tobytes() == expected.tobytes(), f"other bits at {count} threads"
    return alone


def fenced(array):
    """A row-major copy that ends at an unreadable page, so that reading past it is a crash."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run_python(code, **variables):
    """Runs `code` in a new interpreter whose only LIGHTGRAD_ variables are these."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LIGHTGRAD_")}
    return subprocess.run(
        [sys.executable, "-c", code],
        env={**environment, "OPENBLAS_NUM_THREADS": "1", **variables},
        cwd=Path(lightgrad.__file__).parent.parent,
        capture_output=True,
        text=True,
        timeout=120,
    )
