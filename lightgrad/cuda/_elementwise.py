"""Launches kernels/elementwise.cu."""

from __future__ import annotations

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._launch import C_TYPES, WHOLE_PACKS, Kernel, Variant, listed_in, thread_each
from lightgrad.cuda._memory import empty
from lightgrad.cuda._views import PACK_BYTES, Axis, DType, View, merged_axes, wide

# The kernel numbers the binary ops after the unary ones, starting with ADD.
_OPS = [*listed_in("LG_UNARY_OPS"), *listed_in("LG_BINARY_OPS"), "copy"]
ADD, MUL, COPY = map(_OPS.index, ("add", "mul", "copy"))

_ONE_BY_ONE: list[Variant] = [(dtype, 1) for dtype in (dtypes.int64, dtypes.float32, dtypes.float64)]
_map = Kernel("elementwise.cu", "map", WHOLE_PACKS + _ONE_BY_ONE)
_fill = Kernel("elementwise.cu", "fill", [(dtypes.int64,), (dtypes.float64,)])
_ternary = Kernel("elementwise.cu", "ternary", [(dtypes.float32,), (dtypes.float64,)])
_where = Kernel("elementwise.cu", "where", [(dtype,) for dtype in C_TYPES])


def common_axes(out: View, *inputs: View) -> tuple[Axis, ...]:
    ndim = len(out.shape)
    return merged_axes(out.shape, out.strides, *[x.broadcast_strides(ndim) for x in inputs])


def _in_packs(axes: tuple[Axis, ...], views: tuple[View, ...], lanes: int) -> tuple[Axis, ...] | None:
    """The axes with the innermost counted in packs, if each array has whole packs there or one element."""
    inner, *outer = axes
    if inner.size % lanes or inner.strides[0] != 1:
        return None
    for position, view in enumerate(views):
        if inner.strides[position] == 0:
            continue
        if inner.strides[position] != 1 or view.dtype is not views[0].dtype or view.address % PACK_BYTES:
            return None
        if any(axis.strides[position] % lanes for axis in outer):
            return None
    return Axis(inner.size // lanes, tuple(stride * lanes for stride in inner.strides)), *outer


def apply(op: int, compute: DType, out: View, a: View, b: View | None = None) -> None:
    views = (out, a, b or a)
    axes = common_axes(*views)
    lanes = PACK_BYTES // out.dtype.itemsize
    if compute.is_floating_point and compute is wide(out.dtype) and (packs := _in_packs(axes, views, lanes)):
        _map[out.dtype, lanes](thread_each(out.size // lanes), op, packs, out, a, b)
    else:
        _map[compute, 1](thread_each(out.size), op, axes, out, a, b)


def unary(op: int, compute: DType, out: View, x: View) -> None:
    apply(op, compute, out, x)


def binary(op: int, compute: DType, out: View, a: View, b: View) -> None:
    apply(ADD + op, compute, out, a, b)


def ternary(op: int, out: View, a: View, b: View, c: View) -> None:
    _ternary[out.dtype](thread_each(out.size), op, common_axes(out, a, b, c), out, a, b, c)


def copy(out: View, x: View) -> None:
    apply(COPY, wide(x.dtype), out, x)


def copied(x: View, dtype: DType | None = None) -> View:
    """`x` as row-major scratch."""
    result = empty(x.shape, dtype or x.dtype)
    copy(result, x)
    return result


def fill(out: View, number: float) -> None:
    """The number travels as a kernel argument, so nothing waits for a transfer."""
    exact = dtypes.float64 if isinstance(number, float) else dtypes.int64
    _fill[exact](thread_each(out.size), common_axes(out), out, number)


def where(out: View, condition: View, a: View, b: View) -> None:
    _where[out.dtype](thread_each(out.size), common_axes(out, condition, a, b), out, condition, a, b)
