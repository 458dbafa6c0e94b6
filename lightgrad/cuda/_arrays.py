"""Tensors as CuPy arrays and back, without a copy."""

from __future__ import annotations

from functools import cache
from typing import Any

import cupy
import cupyx
import ml_dtypes  # noqa: F401  (it teaches NumPy the name "bfloat16")
import numpy as np

from lightgrad._core import factories
from lightgrad._core.interop import from_memory, note_read
from lightgrad._core.kernels import dtypes
from lightgrad.cuda._views import DType
from lightgrad.errors import ArgumentError, DeviceError, DTypeError


@cache
def _numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return np.dtype(str(dtype).partition(".")[2])


def cupy_view(x: Any) -> Any:
    """A CuPy array on a tensor's memory, which it keeps alive."""
    note_read(x)
    dtype, buffer = _numpy_dtype(x.dtype), x._buffer
    if x.numel() == 0:
        return cupy.empty(tuple(x.shape), dtype)
    # The whole buffer, because CuPy takes arrays with different base addresses not to overlap.
    memory = cupy.cuda.UnownedMemory(buffer.data_ptr(), buffer.nbytes, buffer, 0)
    start = cupy.cuda.MemoryPointer(memory, x.data_ptr() - buffer.data_ptr())
    return cupy.ndarray(tuple(x.shape), dtype, start, tuple(stride * dtype.itemsize for stride in x.stride()))


def from_cupy(array: Any, readonly: bool = False) -> Any:
    """A tensor on a CuPy array's memory, which it keeps alive."""
    if array.dtype.name not in dtypes.NAMES:
        raise DTypeError(f"cuda: dtype {array.dtype} is not supported, only {', '.join(dtypes.NAMES)}")
    if array.size and array.data.device_id != 0:
        raise DeviceError(f"cuda: lightgrad uses GPU 0, but the array is on GPU {array.data.device_id}")
    if any(stride % array.itemsize for stride in array.strides):
        raise ArgumentError(f"cuda: strides {array.strides} are not whole elements of {array.dtype}")
    dtype = dtypes.dtype_named(array.dtype.name)
    if array.size == 0:  # its address may be null, which kernels take for an absent array
        return factories.empty(array.shape, dtype=dtype, device="cuda")
    strides = [stride // array.itemsize for stride in array.strides]
    return from_memory(array.data.ptr, array.shape, strides, dtype, "cuda", array, readonly)


def host_call(function: Any, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
    """NumPy's LinAlgError is raised here too: by default CuPy returns whatever is in the memory."""
    arrays = [cupy_view(x) for x in tensors]
    with cupyx.errstate(linalg="raise"):
        results = [cupy.asarray(result) for result in function(cupy, *arrays)]
    for position, result in enumerate(results):
        is_shared = any(cupy.may_share_memory(result, array) for array in arrays)
        results[position] = result.astype(result.dtype, order="C", copy=is_shared)
    return tuple(map(from_cupy, results))
