"""Running sums and products, by CuPy."""

from __future__ import annotations

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._elementwise import copied, copy
from lightgrad.cuda._memory import as_cupy
from lightgrad.cuda._views import View


def scan(out: View, x: View, multiply: bool) -> None:
    wide = copied(x.transposed(), dtypes.float64 if x.dtype.is_floating_point else dtypes.int64)
    values, length = as_cupy(wide), x.shape[1]
    (values.cumprod if multiply else values.cumsum)(axis=-1, out=values)
    copy(out, wide.transposed().narrowed(1, length - out.shape[1], length))
