"""What the kernels' tests share: inputs, comparisons, and ways to run a kernel that bring out its faults."""

import contextlib
import ctypes
import mmap
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import lightgrad
from lightgrad._core.cpu.extensions import allow_bfloat16_unit

bfloat16 = ml_dtypes.bfloat16
FLOATS = [np.float32, np.float64, bfloat16]
INTEGERS = [np.uint8, np.int32, np.int64]
DTYPES = [np.bool_, *INTEGERS, *FLOATS]

# Each gives the same values in other memory. They need at least two axes.
LAYOUTS = {
    "contiguous": lambda x: x.copy(),
    "transposed": lambda x: x.T.copy().T,
    "padded rows": lambda x: np.concatenate([x[..., :1], x], axis=-1)[..., 1:],
    "every other": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
}


def tensor(array, requires_grad=False):
    """Shares the array's memory and strides."""
    return lightgrad.from_numpy(np.asarray(array)).requires_grad_(requires_grad)


def as_array(x):
    return x.detach().numpy() if isinstance(x, lightgrad.Tensor) else np.asarray(x)


def wide(x):
    """A tensor's or an array's values in float64."""
    return as_array(x).astype(np.float64)


def small_integers(rng, shape, dtype):
    """Values that every type holds, and whose sums and products are exact."""
    return np.asarray(rng.integers(0, 2 if dtype is np.bool_ else 12, shape)).astype(dtype)


def assert_rounded_once(actual, expected):
    """Allows a few roundings in the type of the arithmetic, and for bfloat16 one more at the end."""
    dtype = as_array(actual).dtype
    arithmetic = 16 * np.finfo(np.float64 if dtype == np.float64 else np.float32).eps
    scale = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(
        wide(actual), expected, rtol=2.0**-8 if dtype == bfloat16 else 0, atol=arithmetic * scale
    )


@contextlib.contextmanager
def threads(count):
    before = lightgrad.get_num_threads()
    lightgrad.set_num_threads(count)
    try:
        yield
    finally:
        lightgrad.set_num_threads(before)


@contextlib.contextmanager
def without_bfloat16_unit():
    before = allow_bfloat16_unit(False)
    try:
        yield
    finally:
        allow_bfloat16_unit(before)


def at_any_thread_count(compute):
    """The arrays or tensors that `compute` returns, which must be the same bits at 1, 2 and 5 threads."""
    with threads(1):
        alone = compute()
    assert len(alone) > 0
    for count in (2, 5):
        with threads(count):
            for together, expected in zip(compute(), alone, strict=True):
                same = as_array(together).tobytes() == as_array(expected).tobytes()
                assert same, f"other bits at {count} threads"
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
