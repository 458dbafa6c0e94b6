"""Launches kernels/elementwise.cu."""

from __future__ import annotations

from typing import Any

from lightgrad._core.kernels.dtypes import NARROW_FLOATS, float32, float64, int64
from lightgrad.cuda._launch import Kernel, listed_in, thread_each
from lightgrad.cuda._steps import empty
from lightgrad.cuda._views import PACK_BYTES, Axis, DType, View, merged_axes, number, wide

# The kernel numbers the binary ops after the unary ones, starting with ADD.
_OPS = [*listed_in("LG_UNARY_OPS"), *listed_in("LG_BINARY_OPS"), "copy"]
ADD, MUL, COPY = map(_OPS.index, ("add", "mul", "copy"))
WHERE = len(listed_in("LG_TERNARY_OPS"))

_LANES = {float32: (8, 4, 1), float64: (2, 1), int64: (2, 1)}
_map = Kernel("elementwise.cu", "map", [(dtype, lanes) for dtype in _LANES for lanes in _LANES[dtype]])
_ternary = Kernel("elementwise.cu", "ternary", [(dtype,) for dtype in _LANES])


def common_axes(out: View, *inputs: View) -> tuple[Axis, ...]:
    ndim = len(out.shape)
    return merged_axes(out.shape, out.strides, *[x.broadcast_strides(ndim) for x in inputs])


def _has_packs(axes: tuple[Axis, ...], views: tuple[View, ...], lanes: int) -> bool:
    """Whether each array has whole packs on the innermost axis, or one element."""
    inner, *outer = axes
    if inner.size % lanes or inner.strides[0] != 1:
        return False
    for position, view in enumerate(views):
        if inner.strides[position] == 0:
            continue
        if inner.strides[position] != 1 or view.address % PACK_BYTES:
            return False
        if any(axis.strides[position] % lanes for axis in outer):
            return False
    return lanes != 8 or any(view.dtype in NARROW_FLOATS for view in views)


def apply(op: int, compute: DType, out: View, a: View, b: View | None = None) -> None:
    views = (out, a, b or number(0))
    inner, *outer = axes = common_axes(*views)
    lanes = next(lanes for lanes in _LANES[compute] if lanes == 1 or _has_packs(axes, views, lanes))
    packs = Axis(inner.size // lanes, tuple(stride * lanes for stride in inner.strides)), *outer
    _map[compute, lanes](thread_each(out.size // lanes), op, packs, *views)


def binary(op: int, compute: DType, out: View, a: View, b: View) -> None:
    apply(ADD + op, compute, out, a, b)


def ternary(op: int, out: View, *inputs: View) -> None:
    _ternary[wide(out.dtype)](thread_each(out.size), op, common_axes(out, *inputs), out, *inputs)


def where(*views: View) -> None:
    ternary(WHERE, *views)


def with_numbers(family: int, op: int, compute: DType, *views: Any) -> None:
    if family == 0:
        binary(op, compute, *views[:3])
    else:
        ternary(op if family == 1 else WHERE, *views)


def copy(out: View, x: View) -> None:
    apply(COPY, wide(out.dtype if out.dtype.is_floating_point else x.dtype), out, x)


def copied(x: View, dtype: DType | None = None) -> View:
    """`x` as row-major scratch."""
    result = empty(x.shape, dtype or x.dtype)
    copy(result, x)
    return result


def fill(out: View, value: float) -> None:
    copy(out, number(value))
