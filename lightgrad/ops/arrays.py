"""TO BE DELETED: array views of tensors. Ops use the kernel table or `host_call`."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from lightgrad._core.interop import from_numpy
from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.views import convert, detach
from lightgrad.interop.exchange import array_view, cupy_arrays
from lightgrad.tensor import Array, Tensor


def _is_cupy_array(values: Any) -> bool:
    return isinstance(values, getattr(sys.modules.get("cupy"), "ndarray", ()))


def array_module(x: Tensor) -> Any:
    """The module whose arrays `to_array(x)` gives."""
    return np if x.device.type == "cpu" else cupy_arrays().cupy


def to_array(x: Tensor) -> Array:
    """The values to compute with: a view, or float32 for bfloat16, in which NumPy sums badly."""
    return array_view(convert(detach(x), dtypes.float32) if x.dtype in dtypes.NARROW_FLOATS else x)


def from_array(values: Any, dtype: dtypes.dtype | None = None) -> Tensor:
    """A freshly computed array or NumPy scalar as a row-major tensor on the array's device."""
    if _is_cupy_array(values):
        return convert(cupy_arrays().from_cupy(values.astype(values.dtype, order="C", copy=False)), dtype)
    return convert(from_numpy(np.asarray(values, order="C")), dtype)
