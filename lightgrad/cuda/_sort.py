"""The order of each row, by CuPy, and the position of its extreme, by kernels/reduce.cu."""

from __future__ import annotations

from typing import Any

import cupy

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._elementwise import copied, fill
from lightgrad.cuda._launch import Kernel, thread_each
from lightgrad.cuda._reduce import MAX, MIN, reduce
from lightgrad.cuda._steps import call_on_arrays, empty
from lightgrad.cuda._views import View

_find = Kernel("reduce.cu", "find", [(dtypes.int64,), (dtypes.float32,), (dtypes.float64,)])


def first_in_order(out: View, x: View, descending: bool) -> None:
    # The keys must keep both axes: CuPy sorts a vector by its bits, which puts a negative NaN first.
    def sort(positions: Any, keys: Any) -> None:
        if descending:  # reversing before and after keeps ties in order, and not all keys can be negated
            order = keys.shape[1] - 1 - cupy.argsort(keys[:, ::-1], axis=1, kind="stable")[:, ::-1]
        else:
            order = cupy.argsort(keys, axis=1, kind="stable")
        positions[...] = order[:, : positions.shape[1]]

    if out.size:
        call_on_arrays(sort, out, copied(x))


def first_extreme(out: View, x: View, largest: bool) -> None:
    """CuPy's argmax gives any of several NaNs."""
    extremes = empty(out.shape, x.dtype)
    reduce(MAX if largest else MIN, extremes, x)
    fill(out, x.shape[1])
    _find[x.dtype](thread_each(x.size), out, x, extremes, x.size, *x.shape[1:])
