"""Sharing memory with other array libraries, through DLPack and the CUDA array interface."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from lightgrad._core.interop import from_numpy, numpy_view

if TYPE_CHECKING:
    from lightgrad.tensor import Tensor


def to_dlpack(x: Tensor, **options: Any) -> Any:
    if x.requires_grad:
        raise BufferError("__dlpack__: the tensor requires grad, which DLPack would lose; use detach()")
    return numpy_view(x).__dlpack__(**options)


def dlpack_device(x: Tensor) -> tuple[int, int]:
    return numpy_view(x).__dlpack_device__()


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor on the memory of any array that supports DLPack."""
    return from_numpy(np.from_dlpack(ext_tensor))


def cuda_array_interface(x: Tensor) -> dict[str, Any]:
    raise AttributeError("only a CUDA tensor has __cuda_array_interface__")
