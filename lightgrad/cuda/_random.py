"""Launches kernels/random.cu."""

from __future__ import annotations

from typing import Any

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._elementwise import fill
from lightgrad.cuda._launch import Kernel, thread_each
from lightgrad.cuda._views import View, ceil_div

PCG64_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
THREAD_SHARE = 64  # draws, which repay the thread's jump to its first

_uniform = Kernel("random.cu", "uniform", [(dtypes.float32,), (dtypes.float64,)], Stream=np.dtype("V48"))


def _skip(bits: Any, draws: int) -> bytes:
    """Moves the generator on, and returns the kernel's `Stream` for the draws that it skipped."""
    with bits.lock:
        before = bits.state
        # `advance` alone would drop the half of a draw that NumPy keeps for the next 32-bit number.
        bits.state = before | {"state": bits.advance(draws).state["state"]}
    numbers = (before["state"]["state"], PCG64_MULTIPLIER, before["state"]["inc"])
    return b"".join(number.to_bytes(16, "little") for number in numbers)


def uniform(out: View, stream: np.random.Generator) -> None:
    """Fills a float32 or float64 vector with what `stream.random` would give."""
    per_draw = 8 // out.dtype.itemsize
    # A float32 that is half of a draw, at either end, is left to NumPy.
    first = min(int(per_draw == 2 and stream.bit_generator.state["has_uint32"]), out.size)
    draws, last = divmod(out.size - first, per_draw)
    if first:
        fill(out.narrowed(0, 0, 1), stream.random(dtype=np.float32))
    grid = thread_each(ceil_div(draws, THREAD_SHARE))
    _uniform[out.dtype](grid, out.narrowed(0, first, out.size), _skip(stream.bit_generator, draws), draws)
    if last:
        fill(out.narrowed(0, out.size - 1, out.size), stream.random(dtype=np.float32))
