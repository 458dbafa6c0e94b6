"""Tensors from Python data and NumPy arrays."""

from __future__ import annotations

import math
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from lightgrad._core import factories
from lightgrad._core.interop import from_numpy, numpy_view, shareable
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.kernels.dtypes import dtype as DType
from lightgrad._core.tape.recording import note_conversion
from lightgrad._core.tensor.base import TensorBase
from lightgrad._core.tensor.shapes import Size
from lightgrad._declaring import method, op
from lightgrad.errors import AutogradError, DTypeError, ShapeError, UnsupportedError
from lightgrad.interop.exchange import from_cuda_array_interface
from lightgrad.tensor import Array, Tensor

DeviceLike: TypeAlias = "Device | str | None"

_DEEPEST, _MOST_LISTED = 12, 2**32
_TOO_DEEP = f"tensor: the data holds itself, or has more than {_DEEPEST} dimensions"


@op(method=False)
def is_tensor(obj: object) -> TypeGuard[Tensor]:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, TensorBase)


def copied(source: Tensor, dtype: DType | None, device: DeviceLike, requires_grad: bool) -> Tensor:
    made = factories.empty(source.shape, dtype=dtype or source.dtype, device=device or source.device)
    return made.copy_(source.detach()).requires_grad_(requires_grad)


def _shared_if_on_gpu(data: Any) -> Any:
    is_foreign = not is_tensor(data) and hasattr(data, "__cuda_array_interface__")
    return from_cuda_array_interface(data) if is_foreign else data


def first_leaf(data: Any) -> Any:
    """Also refuses nesting that NumPy would follow for ever, as in a list that holds itself."""
    sizes: list[int] = []
    while isinstance(data, list | tuple) and data:
        if len(sizes) == _DEEPEST:
            raise ShapeError(_TOO_DEEP)
        sizes.append(len(data))
        data = data[0]
    if math.prod(sizes) > _MOST_LISTED:
        raise ShapeError(f"tensor: nested sequences may hold {_MOST_LISTED:,} items, but these have {sizes}")
    return data


def _without_tensors(data: Any, levels: int = _DEEPEST) -> Any:
    if isinstance(data, list | tuple):
        if levels == 0:
            raise ShapeError(_TOO_DEEP)
        return [_without_tensors(item, levels - 1) for item in data]
    note_conversion("tensor", data)
    return numpy_view(data.detach().cpu()) if is_tensor(data) else data


def _as_supported_array(data: Any, dtype: DType | None) -> Array:
    plain = _without_tensors(data) if is_tensor(first_leaf(data)) else data
    try:
        values = shareable(np.asarray(plain))
    except AutogradError:  # a later item is a tensor that requires a gradient
        return _as_supported_array(_without_tensors(data), dtype)
    except ValueError as error:
        raise ShapeError(f"tensor: the nested sequences must have equal lengths ({error})") from None
    if values.dtype.kind not in "biufc" and values.dtype.name != "bfloat16":
        raise DTypeError(f"tensor: expected numbers that fit in 64 bits, got {values.dtype.name} data")
    if dtype is not None and values.dtype.kind == "c":
        if not dtype.is_complex and not isinstance(data, np.ndarray):
            raise DTypeError(f"tensor: complex numbers do not fit in {dtype}")
        return values if values.dtype.name in dtypes.NAMES else values.astype(np.complex128)
    if dtype is not None and values.dtype.name not in dtypes.NAMES:
        return values.astype(np.float64 if values.dtype.kind == "f" or dtype.is_floating_point else np.int64)
    return values


@op(method=False)
def tensor(
    data: Any,
    dtype: DType | None = None,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new leaf with a copy of `data`: a number, nested sequences, an ndarray or a tensor.

    Python floats become the default dtype, and Python ints int64; arrays and tensors keep their type.
    """
    data = _shared_if_on_gpu(data)
    if is_tensor(data):
        note_conversion("tensor", data)
        return copied(data, dtype, device, requires_grad)
    source = from_numpy(data if isinstance(data, np.ma.MaskedArray) else _as_supported_array(data, dtype))
    has_own_type = isinstance(first_leaf(data), np.ndarray | np.generic | TensorBase)
    if dtype is None and source.is_floating_point() and not has_own_type:
        dtype = dtypes.get_default_dtype()
    elif dtype is None and source.is_complex() and not has_own_type:
        dtype = dtypes.get_default_dtype().to_complex()
    if dtype in dtypes.INTEGERS and dtype is not source.dtype and not has_own_type and source.numel():
        for extreme in (source.amin(), source.amax()):
            factories.full((), extreme.item(), dtype=dtype)  # refuses a number that does not fit
    return copied(source, dtype, device, requires_grad)


@op(method=False)
def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Like `tensor`, but shares a tensor's or an ndarray's memory if it can, and keeps a tensor's graph."""
    if isinstance(data, np.ndarray) and data.dtype.name in dtypes.NAMES:
        data = from_numpy(shareable(data))
    data = _shared_if_on_gpu(data)
    if is_tensor(data):
        return data.to(device=device, dtype=dtype)
    return tensor(data, dtype, device=device)


class TypedConstructor(type):
    """`FloatTensor` and its kin: they make CPU tensors from data or sizes, and serve `isinstance`."""

    dtype: DType

    def __call__(cls, *data: Any) -> Tensor:
        if len(data) == 1 and not isinstance(data[0], int | Size):
            return tensor(data[0], cls.dtype, device="cpu")
        return factories.empty(*data or (0,), dtype=cls.dtype)

    def __instancecheck__(cls, value: Any) -> bool:
        return is_tensor(value) and value.dtype is cls.dtype and value.device.type == "cpu"


FloatTensor = TypedConstructor("FloatTensor", (), {"dtype": dtypes.float32})
HalfTensor = TypedConstructor("HalfTensor", (), {"dtype": dtypes.float16})
DoubleTensor = TypedConstructor("DoubleTensor", (), {"dtype": dtypes.float64})
CharTensor = TypedConstructor("CharTensor", (), {"dtype": dtypes.int8})
ShortTensor = TypedConstructor("ShortTensor", (), {"dtype": dtypes.int16})
IntTensor = TypedConstructor("IntTensor", (), {"dtype": dtypes.int32})
LongTensor = TypedConstructor("LongTensor", (), {"dtype": dtypes.int64})
BoolTensor = TypedConstructor("BoolTensor", (), {"dtype": dtypes.bool_})


@method
def __init__(self: Tensor, *data: Any) -> None:
    if len(data) == 1 and isinstance(data[0], Tensor):
        self.data = data[0]
    elif len(data) == 1 and not isinstance(data[0], int):
        self.data = tensor(data[0], dtypes.get_default_dtype())
    elif data:
        self.data = factories.empty(data)


@method(name="type")
def _converted_to_type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Tensor:
    """`to` a dtype, or to the kind of tensor that a class such as `FloatTensor` makes."""
    if isinstance(dtype, TypedConstructor):
        return self.to("cpu", dtype.dtype)
    if dtype is None or isinstance(dtype, str):
        raise UnsupportedError("type: the names of tensor types are not supported; use dtype and to()")
    return self.to(dtype=dtype)
