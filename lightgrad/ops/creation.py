"""Tensors from Python data, from other tensors' shapes, and from ranges."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

from lightgrad._core import factories
from lightgrad._core.interop import from_numpy, numpy_view, shareable
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.kernels.dtypes import dtype as DType
from lightgrad._core.tape.recording import note_conversion
from lightgrad._core.tensor import formats
from lightgrad._core.tensor.base import TensorBase
from lightgrad._core.tensor.shapes import Size
from lightgrad.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from lightgrad.interop.exchange import from_cuda_array_interface
from lightgrad.ops.arrays import Array, Number, array_module, expect_tensor, from_array

if TYPE_CHECKING:
    from lightgrad.tensor import Tensor

DeviceLike: TypeAlias = "Device | str | None"

_DEEPEST, _MOST_LISTED = 12, 2**32
_TOO_DEEP = f"tensor: the data holds itself, or has more than {_DEEPEST} dimensions"


def is_tensor(obj: object) -> TypeGuard[Tensor]:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, TensorBase)


def _copied(source: Tensor, dtype: DType | None, device: DeviceLike, requires_grad: bool) -> Tensor:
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
    if values.dtype.kind not in "biuf" and values.dtype.name != "bfloat16":
        raise DTypeError(f"tensor: expected real numbers that fit in 64 bits, got {values.dtype.name} data")
    if dtype is not None and values.dtype.name not in dtypes.NAMES:
        return values.astype(np.float64 if values.dtype.kind == "f" or dtype.is_floating_point else np.int64)
    return values


def tensor(
    data: Any,
    dtype: DType | None = None,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new leaf with a copy of `data`: a number, nested sequences, an ndarray or a tensor.

    Python floats become the default dtype, and Python ints int64; arrays and tensors keep their type, except
    that float16 becomes float32.
    """
    data = _shared_if_on_gpu(data)
    if is_tensor(data):
        note_conversion("tensor", data)
        return _copied(data, dtype, device, requires_grad)
    source = from_numpy(data if isinstance(data, np.ma.MaskedArray) else _as_supported_array(data, dtype))
    has_own_type = isinstance(first_leaf(data), np.ndarray | np.generic | TensorBase)
    if dtype is None and source.is_floating_point() and not has_own_type:
        dtype = dtypes.get_default_dtype()
    if (
        dtype in (dtypes.uint8, dtypes.int32, dtypes.int64)
        and dtype is not source.dtype
        and not has_own_type
        and source.numel()
    ):
        for extreme in (source.amin(), source.amax()):
            factories.full((), extreme.item(), dtype=dtype)  # refuses a number that does not fit
    return _copied(source, dtype, device, requires_grad)


def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Like `tensor`, but shares a tensor's or an ndarray's memory if it can, and keeps a tensor's graph."""
    if isinstance(data, np.ndarray) and data.dtype.name in dtypes.NAMES:
        data = from_numpy(shareable(data))
    data = _shared_if_on_gpu(data)
    if is_tensor(data):
        return expect_tensor("as_tensor", data).to(device=device, dtype=dtype)
    return tensor(data, dtype, device=device)


def options_like(op: str, model: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    """Creation options in which `dtype` and `device` default to the model's."""
    expect_tensor(op, model)
    if "memory_format" in options:
        options = {**options, "memory_format": formats.resolved(options["memory_format"], model)}
    return {
        **options,
        "dtype": options.get("dtype") or model.dtype,
        "device": options.get("device") or model.device,
    }


def empty_like(input: Tensor, **options: Any) -> Tensor:
    """`empty` with the input's shape, and by default its dtype and device."""
    return factories.empty(**options_like("empty_like", input, options), size=input.shape)


def zeros_like(input: Tensor, **options: Any) -> Tensor:
    """`zeros` with the input's shape, and by default its dtype and device."""
    return factories.zeros(**options_like("zeros_like", input, options), size=input.shape)


def ones_like(input: Tensor, **options: Any) -> Tensor:
    """`ones` with the input's shape, and by default its dtype and device."""
    return factories.ones(**options_like("ones_like", input, options), size=input.shape)


def full_like(input: Tensor, fill_value: Number, **options: Any) -> Tensor:
    """`full` with the input's shape, and by default its dtype and device."""
    return factories.full(
        **options_like("full_like", input, options), size=input.shape, fill_value=fill_value
    )


def _as_number(value: Any) -> Any:
    note_conversion("arange", value)
    return value.item() if isinstance(value, TensorBase | np.generic) else value  # type: ignore[union-attr]


def arange(
    start: Number = 0,
    end: Number | None = None,
    step: Number = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """start, start + step, ... up to but without `end`. `arange(n)` counts from 0."""
    start, end, step = map(_as_number, (0, start, step) if end is None else (start, end, step))
    if end is None or not all(isinstance(value, int | float) for value in (start, end, step)):
        raise TypeError(f"arange: start, end and step must be numbers, got {start!r}, {end!r} and {step!r}")
    if step == 0 or not all(map(math.isfinite, (start, end, step))) or (end - start) * step < 0:
        raise ArgumentError(f"arange: cannot go from {start} to {end} in steps of {step}")
    xp = array_module(factories.empty(0, device=device))
    if all(isinstance(value, int) for value in (start, end, step)):
        return from_array(xp.arange(start, end, step, dtype=np.int64), dtype).requires_grad_(requires_grad)
    values = start + step * xp.arange(math.ceil((end - start) / step), dtype=np.float64)
    return from_array(values, dtype or dtypes.get_default_dtype()).requires_grad_(requires_grad)


def linspace(
    start: Number,
    end: Number,
    steps: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    if steps < 0:
        raise ArgumentError(f"linspace: steps must not be negative, got {steps}")
    values = np.linspace(float(start), float(end), steps)
    return _copied(from_numpy(values), dtype or dtypes.get_default_dtype(), device, requires_grad)


def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """An (n, m) matrix with ones on the diagonal."""
    made = factories.zeros(n, n if m is None else m, dtype=dtype, device=device)
    columns = made.shape[1]
    made.view(made.numel())[: columns * columns : columns + 1] = 1
    return made.requires_grad_(requires_grad)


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
DoubleTensor = TypedConstructor("DoubleTensor", (), {"dtype": dtypes.float64})
IntTensor = TypedConstructor("IntTensor", (), {"dtype": dtypes.int32})
LongTensor = TypedConstructor("LongTensor", (), {"dtype": dtypes.int64})
BoolTensor = TypedConstructor("BoolTensor", (), {"dtype": dtypes.bool_})
