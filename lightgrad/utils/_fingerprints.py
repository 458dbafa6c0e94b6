"""Telling whether a checkpoint's second run saved the same values, without keeping those of the first."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from lightgrad._core.ops.slicing import cat
from lightgrad._core.tape.saving import checksum
from lightgrad.ops.host import host_call
from lightgrad.tensor import Array, Tensor

_Sketches = tuple[Tensor, Tensor]  # of both runs, still on the GPU

_SAMPLES = 1024
_TOLERANCE = 1e-2  # above a last bit of bfloat16


def _state_of(x: Tensor) -> Hashable:
    """Equal only for the same elements of the same memory, with no write in between."""
    return x._buffer.serial, x._buffer.version, x.data_ptr(), x.shape, x.stride()


def _checksum_of_array(_: Any, values: Array) -> Array:
    return np.frombuffer(checksum(values.ravel().view(np.uint8).data), np.uint8)


def _checksum(x: Tensor) -> bytes:
    unrepeated = x if x.is_contiguous() else x[tuple(slice(None if step else 1) for step in x.stride())]
    return bytes(host_call(_checksum_of_array, unrepeated).tolist())


def _sketch(x: Tensor) -> Tensor:
    """Some elements, and the norm. CuPy's sums may differ in their last bits from run to run."""
    flat = x.flatten()
    values = flat if x.is_floating_point() else flat.real + flat.imag if x.is_complex() else flat.float()
    return cat([values[:: len(flat) // _SAMPLES | 1], values.norm()[None]]).float()


def _summary(x: Tensor, known: dict[Hashable, bytes | Tensor]) -> bytes | Tensor:
    if (state := _state_of(x)) not in known:
        known[state] = _sketch(x) if x.is_cuda else _checksum(x)
    return known[state]


class Fingerprints:
    """Of the tensors that the first run saved, in order."""

    def __init__(self) -> None:
        # A tensor that outlives the run anyway, such as a weight, stands for itself and is seldom read.
        self.taken: list[tuple[Hashable, Tensor | None]] = []
        self.summaries: dict[Hashable, bytes | Tensor] = {}

    def add(self, x: Tensor, *, outlives: bool) -> None:
        self.taken.append((_state_of(x), x if outlives else None))
        if not outlives:
            _summary(x, self.summaries)


class Comparison:
    """Of a later run with the first. It sees each tensor as it is saved, before anything can overwrite it."""

    def __init__(self, first: Fingerprints) -> None:
        self._first, self._pending = first, iter(first.taken)
        self._summaries: dict[Hashable, bytes | Tensor] = {}
        self._verdicts: list[bool | _Sketches] = []

    def add(self, x: Tensor) -> None:
        self._verdicts.append(self._is_same(x, *next(self._pending, (None, None))))

    def _is_same(self, x: Tensor, state: Hashable, kept: Tensor | None) -> bool | _Sketches:
        if state is None or state == _state_of(x):
            return True
        if kept is not None and _state_of(kept) != state:
            return False
        before = self._first.summaries[state] if kept is None else _summary(kept, self._summaries)
        now = _summary(x, self._summaries)
        if isinstance(before, bytes) or isinstance(now, bytes):
            return isinstance(before, bytes) and isinstance(now, bytes) and before == now
        return before.shape == now.shape and (before, now)

    def verdicts(self) -> list[bool]:
        """For each tensor, whether it was the same. On a GPU this waits once, and compares on the host."""
        sketches = [sketch for pair in self._verdicts if isinstance(pair, tuple) for sketch in pair]
        on_host = iter(cat(sketches).cpu().split([len(sketch) for sketch in sketches]) if sketches else ())
        return [
            next(on_host).allclose(next(on_host), _TOLERANCE, 1e-6, equal_nan=True)
            if isinstance(verdict, tuple)
            else verdict
            for verdict in self._verdicts
        ]
