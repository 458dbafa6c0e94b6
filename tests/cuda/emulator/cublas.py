"""cublasGemmStridedBatchedEx as its manual describes it: column-major, on raw pointers."""

import ctypes

import ml_dtypes
import numpy as np

from . import device

FLOAT32, FLOAT64, FLOAT16, BFLOAT16 = 0, 1, 2, 14
DTYPES = {FLOAT32: np.float32, FLOAT64: np.float64, FLOAT16: np.float16, BFLOAT16: ml_dtypes.bfloat16}
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
# (compute type, type of A and B, type of C)
SUPPORTED = {
    (COMPUTE_32F, BFLOAT16, BFLOAT16),
    (COMPUTE_32F, BFLOAT16, FLOAT32),
    (COMPUTE_32F, FLOAT16, FLOAT16),
    (COMPUTE_32F, FLOAT16, FLOAT32),
    (COMPUTE_32F, FLOAT32, FLOAT32),
    (COMPUTE_32F_FAST_TF32, FLOAT32, FLOAT32),
    (COMPUTE_64F, FLOAT64, FLOAT64),
}
HANDLE = 1


def create():
    return HANDLE


def destroy(handle):
    assert handle == HANDLE


def setMathMode(handle, mode):
    assert handle == HANDLE and mode in (0, 16)


def _matrices(address, data_type, count, rows, columns, leading, stride, transposed=0):
    if transposed:
        return _matrices(address, data_type, count, columns, rows, leading, stride).swapaxes(1, 2)
    size = np.dtype(DTYPES[data_type]).itemsize
    assert rows <= leading < 2**31 and stride >= 0 and address % size == 0
    memory = device.host_bytes(address, size * ((count - 1) * stride + (columns - 1) * leading + rows))
    return np.ndarray(
        (count, rows, columns), DTYPES[data_type], memory, 0, (stride * size, size, leading * size)
    )


def _as_tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def gemmStridedBatchedEx(
    handle, transa, transb, m, n, k, alpha, a, a_type, lda, a_stride, b, b_type, ldb, b_stride,
    beta, c, c_type, ldc, c_stride, count, compute, algorithm,
):  # fmt: skip
    assert handle == HANDLE and algorithm == -1 and min(m, n, k, count) > 0
    assert a_type == b_type and (compute, a_type, c_type) in SUPPORTED
    assert count == 1 or c_stride > 0
    device.activity.products.append(compute)
    real = ctypes.c_double if compute == COMPUTE_64F else ctypes.c_float
    alpha, beta = (real.from_address(address).value for address in (alpha, beta))
    left = _matrices(a, a_type, count, m, k, lda, a_stride, transa).astype(real)
    right = _matrices(b, b_type, count, k, n, ldb, b_stride, transb).astype(real)
    if compute == COMPUTE_32F_FAST_TF32:
        left, right = _as_tf32(left), _as_tf32(right)
    result = _matrices(c, c_type, count, m, n, ldc, c_stride)
    with np.errstate(all="ignore"):
        result[...] = alpha * (left @ right) + (beta * result.astype(real) if beta else 0)
