"""Launches kernels/rectify.cu."""

from __future__ import annotations

from lightgrad.cuda._launch import FLOATS, Kernel, thread_each
from lightgrad.cuda._views import View, ceil_div

_rectify = Kernel("rectify.cu", "rectify", [(dtype,) for dtype in FLOATS])
_rectify_backward = Kernel("rectify.cu", "rectify_backward", [(dtype,) for dtype in FLOATS])


def rectify(
    out: View, passed: View | None, x: View, curve: int, lowest: float, highest: float, slope: float
) -> None:
    count = ceil_div(x.size, 8) if passed is None else passed.size
    _rectify[x.dtype](thread_each(count), out, passed, x, x.size, count, curve, lowest, highest, slope)


def rectify_backward(grad_x: View, grad_out: View, passed: View, curve: int, slope: float) -> None:
    size = grad_x.size
    _rectify_backward[grad_x.dtype](thread_each(size), grad_x, grad_out, passed, size, curve, slope)
