"""Running sums and products, by CuPy, and kernels/scan.cu for the gradient of products."""

from __future__ import annotations

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._elementwise import copied, copy
from lightgrad.cuda._launch import Kernel, thread_each
from lightgrad.cuda._steps import call_on_arrays
from lightgrad.cuda._views import View

_product_backward = Kernel("scan.cu", "product_backward", [(dtypes.float32,), (dtypes.float64,)])


def scan(out: View, x: View, multiply: bool) -> None:
    wide = copied(x.transposed(), dtypes.float64 if x.dtype.is_floating_point else dtypes.int64)
    call_on_arrays(lambda values: (values.cumprod if multiply else values.cumsum)(axis=-1, out=values), wide)
    length = x.shape[1]
    copy(out, wide.transposed().narrowed(1, length - out.shape[1], length))


def product_backward(grad_x: View, grad_out: View, x: View) -> None:
    _product_backward[x.dtype](
        thread_each(x.shape[0] * x.shape[2]), grad_x, grad_out, x, *x.shape, grad_out.shape[1]
    )
