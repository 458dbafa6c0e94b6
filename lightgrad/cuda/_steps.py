"""Collects the steps of a call, which _core/kernels/launches.pyx keeps and runs.

So the functions of this package run once for each layout, and launch nothing themselves. The addresses in
their views are late values: they may add offsets to them, and look at their alignment.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import ContextVar
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import cupy

from lightgrad._core.kernels.launches import Call, Scratch, Step, late
from lightgrad.cuda._views import DType, Sizes, View, row_major_strides


class _Owner:
    """A slot of scratch memory is taken for as long as a view holds this."""


_preparing: ContextVar[tuple[list[Step], WeakValueDictionary[int, _Owner]]] = ContextVar("preparing")


def prepare(function: Callable[..., None], arguments: list[Any]) -> list[Step]:
    steps: list[Step] = []
    token = _preparing.set((steps, WeakValueDictionary()))
    try:
        function(*arguments)
    finally:
        _preparing.reset(token)
    return steps


def add_step(step: Step) -> None:
    _preparing.get()[0].append(step)


def empty(shape: Sizes, dtype: DType) -> View:
    """Row-major scratch. The stream's order makes it safe to drop while kernels still use it."""
    owners = _preparing.get()[1]
    slot = next(slot for slot in count() if slot not in owners)
    owner = owners[slot] = _Owner()
    add_step(Scratch(slot, math.prod(shape) * dtype.itemsize))
    return View(late(slot), dtype, shape, row_major_strides(shape), owner)


def call_on_arrays(function: Callable[..., object], *views: View) -> None:
    """A step that calls `function` with CuPy's arrays on row-major views that are not empty."""
    layouts = [(x.nbytes, x.shape, str(x.dtype).partition(".")[2]) for x in views]

    def array(address: int, layout: tuple[int, Sizes, str]) -> Any:
        memory = cupy.cuda.UnownedMemory(address, layout[0], None, 0)
        return cupy.ndarray(*layout[1:], cupy.cuda.MemoryPointer(memory, 0))

    add_step(Call(lambda *addresses: function(*map(array, addresses, layouts)), [x.address for x in views]))
