"""The order of each row, by CuPy."""

from __future__ import annotations

import cupy

from lightgrad.cuda._elementwise import copied
from lightgrad.cuda._memory import as_cupy
from lightgrad.cuda._views import View


def first_in_order(out: View, x: View, descending: bool) -> None:
    if out.size == 0:
        return
    keys = as_cupy(copied(x))
    if descending:  # reversing before and after keeps ties in their order, and not all keys can be negated
        order = x.shape[1] - 1 - cupy.argsort(keys[:, ::-1], axis=1, kind="stable")[:, ::-1]
    else:
        order = cupy.argsort(keys, axis=1, kind="stable")
    as_cupy(out)[...] = order[:, : out.shape[1]]


def first_extreme(out: View, x: View, largest: bool) -> None:
    as_cupy(out)[...] = (cupy.argmax if largest else cupy.argmin)(as_cupy(x), axis=1, keepdims=True)
