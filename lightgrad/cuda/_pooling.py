"""Launches kernels/pooling.cu."""

from __future__ import annotations

from typing import NamedTuple

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._launch import Kernel, struct, thread_each
from lightgrad.cuda._views import Sizes, View


class Pooling(NamedTuple):
    kernel: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    count_padding: bool
    divisor: int

    def fields(self, image: View, pooled: View) -> tuple[int, ...]:
        axes = zip(image.shape[1:], pooled.shape[1:], *self[:4], strict=True)
        return *(number for axis in axes for number in axis), self.count_padding, self.divisor


_AXIS_FIELDS = ["length", "windows", "kernel", "stride", "padding", "dilation"]
_AXES = " ".join(f"{axis}_{field}" for axis in ("depth", "height", "width") for field in _AXIS_FIELDS)
_POOLING = struct(integers=f"{_AXES} count_padding divisor_override")

_max_pool, _max_pool_backward, _average_pool, _average_pool_backward = (
    Kernel("pooling.cu", name, [(dtypes.float32,), (dtypes.float64,)], Pooling=_POOLING)
    for name in ("max_pool", "max_pool_backward", "average_pool", "average_pool_backward")
)


def max_pool(out: View, indices: View | None, x: View, pooling: Pooling) -> None:
    _max_pool[x.dtype](thread_each(out.size), out, indices, x, out.size, pooling.fields(x, out))


def max_pool_backward(grad_x: View, grad_out: View, indices: View, pooling: Pooling) -> None:
    fields = pooling.fields(grad_x, grad_out)
    _max_pool_backward[grad_x.dtype](thread_each(grad_x.size), grad_x, grad_out, indices, grad_x.size, fields)


def average_pool(out: View, x: View, pooling: Pooling) -> None:
    _average_pool[x.dtype](thread_each(out.size), out, x, out.size, pooling.fields(x, out))


def average_pool_backward(grad_x: View, grad_out: View, pooling: Pooling) -> None:
    fields = pooling.fields(grad_x, grad_out)
    _average_pool_backward[grad_x.dtype](thread_each(grad_x.size), grad_x, grad_out, grad_x.size, fields)
