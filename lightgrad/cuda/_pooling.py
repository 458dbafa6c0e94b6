"""Launches kernels/pooling.cu."""

from __future__ import annotations

from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._launch import Kernel, struct, thread_each
from lightgrad.cuda._views import View

_AXIS_FIELDS = ["length", "windows", "kernel", "stride", "padding", "dilation"]
_AXES = " ".join(f"{axis}_{field}" for axis in ("depth", "height", "width") for field in _AXIS_FIELDS)
_POOLING = struct(integers=f"{_AXES} count_padding divisor_override")

_max_pool, _max_pool_backward, _average_pool, _average_pool_backward = (
    Kernel("pooling.cu", name, [(dtypes.float32,), (dtypes.float64,)], Pooling=_POOLING)
    for name in ("max_pool", "max_pool_backward", "average_pool", "average_pool_backward")
)


def _fields(image: View, pooled: View, pooling: tuple[Any, ...]) -> tuple[int, ...]:
    """`pooling` has the fields of the table's struct."""
    axes = zip(image.shape[1:], pooled.shape[1:], *pooling[:4], strict=True)
    return *(number for axis in axes for number in axis), *pooling[4:]


def max_pool(out: View, x: View, indices: View | None, *pooling: Any) -> None:
    _max_pool[x.dtype](thread_each(out.size), out, indices, x, out.size, _fields(x, out, pooling))


def max_pool_backward(grad_x: View, grad_out: View, indices: View, *pooling: Any) -> None:
    fields = _fields(grad_x, grad_out, pooling)
    _max_pool_backward[grad_x.dtype](thread_each(grad_x.size), grad_x, grad_out, indices, grad_x.size, fields)


def average_pool(out: View, x: View, _: None, *pooling: Any) -> None:
    _average_pool[x.dtype](thread_each(out.size), out, x, out.size, _fields(x, out, pooling))


def average_pool_backward(grad_x: View, grad_out: View, _: None, *pooling: Any) -> None:
    fields = _fields(grad_x, grad_out, pooling)
    _average_pool_backward[grad_x.dtype](thread_each(grad_x.size), grad_x, grad_out, grad_x.size, fields)
