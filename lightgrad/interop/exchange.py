"""Sharing memory with other array libraries, through DLPack and the CUDA array interface.

NumPy and CuPy make and consume the capsules. CuPy also orders the streams: a consumer's stream waits for the
current one, and the current one is what a producer is asked to order its work before.
"""

from __future__ import annotations

import ctypes
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from lightgrad._core.interop import from_numpy, numpy_view
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._declaring import method, op
from lightgrad.errors import ArgumentError, DeviceError
from lightgrad.tensor import Array, Tensor

# Codes of dlpack.h.
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
UNSIGNED, BFLOAT = 1, 4


class _DLTensor(ctypes.Structure):
    """Its leading fields."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


@cache
def cupy_arrays() -> ModuleType:
    """Tensors as CuPy arrays and back. It imports CuPy. Raises DeviceError without CuPy or a GPU."""
    import_module("lightgrad.cuda.backend").open_device()
    return import_module("lightgrad.cuda._arrays")


def array_view(x: Tensor) -> Array:
    """An array on x's own memory and of its own dtype."""
    view: Array = cupy_arrays().cupy_view(x) if x.is_cuda else numpy_view(x)
    return view


@cache
def _capsule_function(name: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


def _header_of(capsule: Any) -> Any:
    """The description inside an unused capsule, or None."""
    is_named = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
    pointer_in = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)
    if is_named(capsule, b"dltensor"):
        return _DLTensor.from_address(pointer_in(capsule, b"dltensor"))
    if is_named(capsule, b"dltensor_versioned"):
        managed = _Versioned.from_address(pointer_in(capsule, b"dltensor_versioned"))
        return managed.tensor if managed.version[0] == 1 else None
    return None


@method(name="__dlpack_device__")
def dlpack_device(x: Tensor) -> tuple[int, int]:
    return CUDA if x.is_cuda else CPU, 0


@method(name="__dlpack__")
def to_dlpack(
    x: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule on the tensor's memory. On a GPU, `stream` is made to wait for pending work."""
    if x.requires_grad:
        raise BufferError("__dlpack__: the tensor requires grad, which DLPack would lose; use detach()")
    if dl_device is not None and tuple(dl_device) != dlpack_device(x):
        if tuple(dl_device) != (CPU, 0) or copy is False:
            raise BufferError(f"__dlpack__: a tensor on {x.device} cannot be shared with device {dl_device}")
        x, stream = x.cpu(), None
    elif copy:
        x = x.clone()
    if any(stride < 0 and size > 1 for size, stride in zip(x.shape, x.stride(), strict=True)):
        # PyTorch would end the process.
        raise BufferError(f"__dlpack__: strides {x.stride()} are negative; use contiguous() or copy=True")

    if x.is_cuda:
        if x._buffer.readonly:
            raise BufferError("__dlpack__: CuPy cannot mark memory as read-only; pass copy=True")
        return array_view(x).__dlpack__(stream=stream, max_version=max_version)
    # NumPy has no DLPack code for bfloat16, so it handles uint16 and the capsule is relabelled.
    values = array_view(x).view(np.uint16) if x.dtype is dtypes.bfloat16 else array_view(x)
    options: dict[str, Any] = {"max_version": max_version} if max_version else {}  # new in NumPy 2.1
    capsule = values.__dlpack__(stream=stream, **options)
    if x.dtype is dtypes.bfloat16:
        _header_of(capsule).code = BFLOAT
    return capsule


class _Exported:
    """Makes a producer of a bare capsule, which is how older programs pass an array."""

    def __init__(self, capsule: Any) -> None:
        self.capsule, self.header = capsule, _header_of(capsule)
        if self.header is None:
            raise ArgumentError("from_dlpack: the capsule holds no array, or has been used already")

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.header.device[0], self.header.device[1]

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


class _WithoutBfloat16:
    """Stands between NumPy and a producer, and shows bfloat16 as uint16."""

    def __init__(self, producer: Any) -> None:
        self.producer, self.relabelled = producer, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        header = _header_of(capsule)
        if header is not None and (header.code, header.bits) == (BFLOAT, 16):
            header.code, self.relabelled = UNSIGNED, True
        return capsule


@op(method=False)
def from_dlpack(ext_tensor: Any, *, device: Device | str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of any array that supports DLPack, on the CPU or the GPU.

    With `copy` True it has memory of its own. With False, a `device` that needs a copy raises.
    """
    shared = _shared_by_dlpack(ext_tensor)
    if copy is False and device is not None and Device(device) != shared.device:
        raise ArgumentError(
            f"from_dlpack: moving from {shared.device} to {device} takes a copy, but copy=False"
        )
    return shared.to(device=device, copy=bool(copy))


def _shared_by_dlpack(ext_tensor: Any) -> Tensor:
    if type(ext_tensor).__name__ == "PyCapsule":
        ext_tensor = _Exported(ext_tensor)
    if not hasattr(ext_tensor, "__dlpack_device__"):
        raise TypeError(f"from_dlpack: {type(ext_tensor).__name__} does not support DLPack")
    kind, _ = ext_tensor.__dlpack_device__()
    if kind in (CUDA, CUDA_MANAGED):
        shared: Tensor = cupy_arrays().from_cupy(cupy_arrays().cupy.from_dlpack(ext_tensor))
        return shared
    if kind not in (CPU, CUDA_HOST):
        raise DeviceError(f"from_dlpack: DLPack device type {int(kind)} is neither the CPU nor CUDA")
    producer: Any = _WithoutBfloat16(ext_tensor)
    values = np.from_dlpack(producer)
    return from_numpy(values.view(import_module("ml_dtypes").bfloat16) if producer.relabelled else values)


@method(name="_cuda_array_interface")
def cuda_array_interface(x: Tensor) -> dict[str, Any]:
    """Version 3, which names the stream that a consumer must wait for."""
    if not x.is_cuda:
        raise AttributeError("only a CUDA tensor has __cuda_array_interface__")
    if x.requires_grad:
        raise BufferError(
            "__cuda_array_interface__: the tensor requires grad, which would be lost; use detach()"
        )
    interface: dict[str, Any] = array_view(x).__cuda_array_interface__  # type: ignore[attr-defined]
    return interface | {"data": (interface["data"][0], x._buffer.readonly)}


def from_cuda_array_interface(producer: Any) -> Tensor:
    """A tensor on the memory of an object with `__cuda_array_interface__`, once its stream is done."""
    _, readonly = producer.__cuda_array_interface__["data"]
    shared: Tensor = cupy_arrays().from_cupy(cupy_arrays().cupy.asarray(producer), readonly)
    return shared
