"""Matrix products. All floating ones are calls of cuBLAS's strided batched GEMM."""

from __future__ import annotations

import itertools
import math
import threading
import weakref
from functools import cache
from typing import Any

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.launches import Call
from lightgrad.cuda._elementwise import ADD, MUL, apply, common_axes, copied, copy, fill
from lightgrad.cuda._launch import Kernel, Variant, block_each, thread_each
from lightgrad.cuda._settings import matmul_settings
from lightgrad.cuda._steps import add_step, empty
from lightgrad.cuda._views import View, ceil_div, merged_axes, number, row_major_strides, wide
from lightgrad.errors import DeviceError, UnsupportedError

# Constants of cublas_api.h and library_types.h.
DATA_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.float16: 2, dtypes.bfloat16: 14}
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
DEFAULT_ALGORITHM = -1
DISALLOW_REDUCED_PRECISION_REDUCTION = 16
INT_MAX = 2**31 - 1

PARTS = 3  # as in the kernels
MOST_PART_ELEMENTS = 1 << 26
ROW_ALIGNMENT = 8  # tensor cores want rows that start at multiples of 16 bytes

_integer_product = Kernel("matmul.cu", "integer_product", [()])
_NARROW: list[Variant] = [(dtype,) for dtype in dtypes.NARROW_FLOATS]
_split_rows, _join_rows = Kernel("matmul.cu", "split_rows", _NARROW), Kernel("matmul.cu", "join_rows", [()])
_per_thread = threading.local()


@cache
def _cublas() -> Any:
    try:
        # Only this form of import has the package find and load libcublas first.
        from cupy_backends.cuda.libs import cublas
    except ImportError as error:
        raise DeviceError(f"matmul: CuPy cannot load cuBLAS ({error})") from error
    return cublas


class _Handle:
    """Not CuPy's own handle, whose math mode lets partial sums be rounded to 16 bits."""

    def __init__(self) -> None:
        self.pointer = _cublas().create()
        weakref.finalize(self, _cublas().destroy, self.pointer).atexit = False
        _cublas().setMathMode(self.pointer, DISALLOW_REDUCED_PRECISION_REDUCTION)


def _multiply(compute: int, factors: Any, *arguments: int) -> None:
    """The step. `factors` only keeps alpha and beta alive."""
    if not hasattr(_per_thread, "handle"):
        _per_thread.handle = _Handle()
    if compute == COMPUTE_32F_FAST_TF32 and not matmul_settings.allow_tf32:
        compute = COMPUTE_32F
    _cublas().gemmStridedBatchedEx(_per_thread.handle.pointer, *arguments, compute, DEFAULT_ALGORITHM)


def padded(shape: tuple[int, ...], dtype: dtypes.dtype) -> View:
    """Scratch whose rows are aligned."""
    width = ceil_div(shape[-1], ROW_ALIGNMENT) * ROW_ALIGNMENT
    return empty((*shape[:-1], width), dtype).narrowed(len(shape) - 1, 0, shape[-1])


def _row_pitch(x: View) -> int | None:
    """The distance between rows, if cuBLAS can take `x` as a batch of row-major matrices."""
    rows, columns = x.shape[-2:]
    *batch_strides, row_stride, column_stride = x.broadcast_strides(len(x.shape))
    pitch = row_stride if rows > 1 else columns
    usable = (column_stride == 1 or columns == 1) and columns <= pitch <= INT_MAX
    return pitch if usable and min(batch_strides, default=0) >= 0 else None


def _operand(x: View) -> tuple[View, bool, int]:
    """`x` or a copy, whether cuBLAS must transpose it, and its leading dimension."""
    if pitch := _row_pitch(x):
        return x, False, pitch
    if pitch := _row_pitch(x.transposed()):
        return x, True, pitch
    return copied(x), False, x.shape[-1]


def _call_cublas(c: View, a: View, b: View, alpha: float, beta: float) -> None:
    """For a row-major c. cuBLAS is column-major, so it is asked for c.T = b.T @ a.T."""
    (rows, columns), depth = c.shape[-2:], a.shape[-1]
    (a, a_transposed, a_pitch), (b, b_transposed, b_pitch) = _operand(a), _operand(b)
    compute = {dtypes.float64: COMPUTE_64F, dtypes.float32: COMPUTE_32F_FAST_TF32}.get(a.dtype, COMPUTE_32F)
    factors = np.array([alpha, beta], np.float64 if compute == COMPUTE_64F else np.float32)
    alpha_address = factors.ctypes.data
    beta_address = alpha_address + factors.itemsize

    # One call covers the longest batch axis.
    views = (c, a, b)
    batch_axes = merged_axes(c.shape[:-2], *[x.broadcast_strides(len(c.shape))[:-2] for x in views])
    *looped, (count, (c_stride, a_stride, b_stride)) = sorted(batch_axes)
    if max(rows, columns, depth, count) > INT_MAX:
        raise UnsupportedError(f"matmul: shapes {a.shape} and {b.shape} have an axis too long for cuBLAS")
    for index in itertools.product(*[range(axis.size) for axis in looped]):
        c_address, a_address, b_address = (
            x.address
            + x.dtype.itemsize * sum(i * axis.strides[k] for i, axis in zip(index, looped, strict=True))
            for k, x in enumerate(views)
        )
        arguments = (
            compute, factors, int(b_transposed), int(a_transposed), columns, rows, depth,
            alpha_address,
            b_address, DATA_TYPES[b.dtype], b_pitch, b_stride,
            a_address, DATA_TYPES[a.dtype], a_pitch, a_stride,
            beta_address,
            c_address, DATA_TYPES[c.dtype], _row_pitch(c), c_stride,
            count,
        )  # fmt: skip
        add_step(Call(_multiply, arguments))


def _multiply_mixed(c: View, a: View, b: View, alpha: float, beta: float) -> None:
    """For a 16-bit `b`, which cuBLAS reads where it is: each row of `a` becomes three rows of b's type."""
    *batch, rows, columns = c.shape
    depth = a.shape[-1]
    a = a._replace(shape=(*batch, rows, depth), strides=a.broadcast_strides(len(c.shape)))
    length = max(MOST_PART_ELEMENTS // (PARTS * math.prod(batch) * max(depth, columns)), 1)
    for start in range(0, rows, length):
        source, target = (x.narrowed(len(batch), start, min(start + length, rows)) for x in (a, c))
        *_, count = each_row = target.shape[:-1]
        parts, shifts = padded((*batch, PARTS * count, depth), b.dtype), empty(each_row, dtypes.int64)
        sums = padded((*batch, PARTS * count, columns), dtypes.float32)
        layout = merged_axes(each_row, row_major_strides(each_row), source.strides[:-1], target.strides[:-1])
        _split_rows[b.dtype](
            block_each(shifts.size, depth), layout, parts, shifts, source, a.strides[-1], depth
        )
        _call_cublas(sums, parts, b, 1, 0)
        _join_rows[()](
            thread_each(target.size), layout, target, c.strides[-1], columns, sums, shifts, alpha, beta
        )


def _multiply_floats(c: View, a: View, b: View, alpha: float, beta: float) -> None:
    types_fit = c.dtype in (a.dtype, wide(a.dtype))
    if a.dtype is not b.dtype:
        swapped = b.dtype is dtypes.float32
        c, a, b = (c.transposed(), b.transposed(), a.transposed()) if swapped else (c, a, b)
        _multiply_mixed(c, a, b, alpha, beta)
    elif types_fit and _row_pitch(c):
        _call_cublas(c, a, b, alpha, beta)
    elif types_fit and _row_pitch(c.transposed()):
        _call_cublas(c.transposed(), b.transposed(), a.transposed(), alpha, beta)
    else:
        result = copied(c, wide(c.dtype)) if beta else empty(c.shape, wide(c.dtype))
        _call_cublas(result, a, b, alpha, beta)
        copy(c, result)


def _multiply_integers(c: View, a: View, b: View, alpha: float, beta: float) -> None:
    axes = common_axes(c, a.narrowed(len(a.shape) - 1, 0, 1), b.narrowed(len(b.shape) - 2, 0, 1))
    _integer_product[()](
        thread_each(c.size), axes, c, a, a.strides[-1], b, b.strides[-2], a.shape[-1], int(alpha), int(beta)
    )


def _scale(c: View, beta: float) -> None:
    if beta == 0:
        fill(c, 0)
    elif beta != 1:
        apply(MUL, wide(c.dtype), c, c, number(beta))


def gemm(c: View, a: View, b: View, alpha: float = 1.0, beta: float = 0.0, bias: View | None = None) -> None:
    """c = alpha * a @ b + beta * c + bias"""
    if c.size == 0:
        return
    if bias is not None and beta == 0:  # added inside the product, so that a 16-bit type is rounded once
        copy(c, bias)
        beta, bias = 1.0, None
    if a.shape[-1] == 0:
        _scale(c, beta)
    elif c.dtype.is_floating_point:
        _multiply_floats(c, a, b, alpha, beta)
    else:
        _multiply_integers(c, a, b, alpha, beta)
    if bias is not None:
        apply(ADD, wide(c.dtype), c, c, bias)
