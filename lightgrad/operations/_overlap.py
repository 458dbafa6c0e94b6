"""Whether two tensors have an element in common."""

from __future__ import annotations

from types import SimpleNamespace

import numpy as np

from lightgrad._core.tensor.storage import Buffer
from lightgrad.tensor import Tensor


def share_memory(a: Tensor, b: Tensor) -> bool:
    """Exact, since slices of one fused tensor may interleave. The tensors are on one device."""
    first, second = sorted((a._buffer, b._buffer), key=Buffer.data_ptr)
    if first.data_ptr() + first.nbytes <= second.data_ptr() or 0 in (a.numel(), b.numel()):
        return False
    return np.shares_memory(np.asarray(_addresses(a)), np.asarray(_addresses(b)))


def _addresses(x: Tensor) -> object:
    """The layout of `x` for NumPy, which compares addresses without reading them, so they may be a GPU's."""
    interface = {
        "version": 3,
        "data": (x.data_ptr(), True),
        "typestr": f"|V{x.dtype.itemsize}",
        "shape": tuple(x.shape),
        "strides": tuple(stride * x.dtype.itemsize for stride in x.stride()),
    }
    return SimpleNamespace(__array_interface__=interface)
