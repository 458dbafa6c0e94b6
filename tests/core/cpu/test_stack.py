"""Every kernel fits in the smallest stack that a Python thread can have."""

import os

import pytest

from tests.core.harness import run_python

PROGRAM = """
import os, sys, threading, lightgrad
from lightgrad._core.cpu.isa import available_isas, set_isa
from lightgrad.nn import functional

def use_every_kernel(dtype):
    def leaf(*shape):
        return lightgrad.randn(*shape).to(dtype).requires_grad_()

    x, row, heads, tall = leaf(128, 128), leaf(128), leaf(1, 2, 70, 32), leaf(40000, 6)
    indices = lightgrad.arange(128)
    results = [
        x.T + x.T, x.T.exp(), x.abs() ** x.T, x * indices,
        lightgrad.where(x > 0, x.T, row), functional.gelu(x),
        tall[:, ::2].sum(0), tall.T[::2].amax(1), tall.sum(),
        x @ x, x.T @ x.T, leaf(250, 250) @ leaf(250, 250), x[:16] @ x.T, tall.T @ tall,
        x.softmax(0), x.softmax(1), x.log_softmax(0), x.log_softmax(1),
        functional.rms_norm(x, (128,), row), functional.swiglu(x, x), functional.embedding(indices, x),
        functional.conv2d(leaf(4, 16, 8, 8), leaf(16, 16, 3, 3), padding=1),
        functional.cross_entropy(x, indices), *lightgrad.rope(heads, heads),
        functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True),
        functional.scaled_dot_product_attention(heads[:, :, :1], heads, heads),
    ]
    sum(result.sum() for result in results).backward()
    lightgrad.optim.AdamW([x, row]).step()

def run_all():
    for isa in available_isas():
        set_isa(isa)
        for dtype in (lightgrad.float32, lightgrad.float64, lightgrad.bfloat16):
            use_every_kernel(dtype)
    print("finished")

use_every_kernel(lightgrad.bfloat16)  # the lazy imports, for which Python itself needs more
least = 52 << 10 if sys.version_info >= (3, 14) else 32 << 10
threading.stack_size(max(least, os.sysconf("SC_THREAD_STACK_MIN")))
threading.Thread(target=run_all).start()
"""


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="instrumented frames are larger")
def test_kernels_run_in_the_smallest_stack():
    result = run_python(PROGRAM, LIGHTGRAD_NUM_THREADS="1")
    assert (result.returncode, result.stdout) == (0, "finished\n"), result.stderr
