"""Tensors from Python data and NumPy arrays."""

from __future__ import annotations

import array
import math
from collections import deque
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from lightgrad._core import factories
from lightgrad._core.interop import from_numpy, numpy_view, shareable
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import current_modes, swap_default_device
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.kernels.dtypes import dtype as DType
from lightgrad._core.tape.recording import note_conversion
from lightgrad._core.tensor.base import TensorBase
from lightgrad._core.tensor.shapes import Size
from lightgrad._declaring import method, op
from lightgrad.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from lightgrad.interop.exchange import from_cuda_array_interface
from lightgrad.tensor import Array, Tensor

DeviceLike: TypeAlias = "Device | str | None"

_NESTING = list, tuple, deque
_NUMPY_FLOATS = {"e": dtypes.float16, "f": dtypes.float32, "d": dtypes.float64}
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
    while isinstance(data, _NESTING) and data:
        if len(sizes) == _DEEPEST:
            raise ShapeError(_TOO_DEEP)
        sizes.append(len(data))
        data = data[0]
    if math.prod(sizes) > _MOST_LISTED:
        raise ShapeError(f"tensor: nested sequences may hold {_MOST_LISTED:,} items, but these have {sizes}")
    return data


def _without_tensors(data: Any, levels: int = _DEEPEST) -> Any:
    if isinstance(data, _NESTING):
        if levels == 0:
            raise ShapeError(_TOO_DEEP)
        return [_without_tensors(item, levels - 1) for item in data]
    note_conversion("tensor", data)
    if not is_tensor(data):
        return data
    values = numpy_view(data.detach().cpu())
    return values.reshape(()) if values.size == 1 else values  # in a list, one element counts as a number


def _as_supported_array(data: Any, dtype: DType | None) -> Array:
    plain = _without_tensors(data) if is_tensor(first_leaf(data)) else data
    try:
        values = shareable(np.asarray(plain))
    except (AutogradError, ValueError):  # a later item may be a tensor
        try:
            values = shareable(np.asarray(_without_tensors(data)))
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


def _float_types(data: Any) -> set[DType]:
    """Those of the items. NumPy would make float64 of a float32 beside an integer or a Python float."""
    if isinstance(data, _NESTING):
        if (kinds := set(map(type, data))) <= {float, int, bool}:
            return {dtypes.get_default_dtype()} if float in kinds else set()
        return set().union(*map(_float_types, data))
    if is_tensor(data):
        return {data.dtype} if data.is_floating_point() else set()
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind not in "biu":
        return {_NUMPY_FLOATS.get(data.dtype.char, dtypes.bfloat16)}
    return {dtypes.get_default_dtype()} if isinstance(data, float) else set()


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
    if dtype is None and source.is_floating_point() and not isinstance(data, np.ndarray):
        dtype, *others = _float_types(data) or [dtypes.get_default_dtype()]
        if others:
            dtype = dtypes.float64 if dtypes.float64 in (dtype, *others) else dtypes.float32
    elif dtype is None and source.is_complex() and not has_own_type:
        dtype = dtypes.get_default_dtype().to_complex()
    if dtype in dtypes.INTEGERS and dtype is not source.dtype and not has_own_type and source.numel():
        for extreme in (source.amin(), source.amax()):
            factories.full((), extreme.item(), dtype=dtype)  # refuses a number that does not fit
    return copied(source, dtype, device or current_modes()[0], requires_grad)


@op(method=False)
def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Like `tensor`, but shares a tensor's or an ndarray's memory if it can, and keeps a tensor's graph."""
    if isinstance(data, np.ndarray) and data.dtype.name in dtypes.NAMES:
        data, device = from_numpy(shareable(data)), device or current_modes()[0]
    data = _shared_if_on_gpu(data)
    if is_tensor(data):
        return data.to(device=device, dtype=dtype)
    return tensor(data, dtype, device=device)


@op(method=False)
def frombuffer(
    buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector on the memory of an object such as a `bytearray`, from `offset` bytes on."""
    try:
        values = np.frombuffer(
            buffer, numpy_view(factories.empty(0, dtype=dtype, device="cpu")).dtype, count, offset
        )
    except ValueError as error:
        raise ArgumentError(f"frombuffer: {error}") from None
    return from_numpy(shareable(values)).requires_grad_(requires_grad)


@op(method=False)
def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`as_tensor` that also takes buffers. `copy` demands a copy, or forbids one."""
    if isinstance(obj, bytes | bytearray | memoryview | array.array):
        obj = frombuffer(obj, dtype=dtype or dtypes.get_default_dtype())
    source = as_tensor(obj) if isinstance(obj, np.ndarray) else _shared_if_on_gpu(obj)
    result = as_tensor(source, dtype, device)
    if copy is not None and result is source:
        result = result.clone() if copy else result
    elif copy is False:
        raise ArgumentError(f"asarray: this {type(obj).__name__} cannot be converted without a copy")
    if requires_grad in (None, result.requires_grad):
        return result
    return result.requires_grad_() if requires_grad else result.detach()


def _from_data_or_sizes(given: tuple[Any, ...], dtype: DType, device: DeviceLike) -> Tensor:
    if len(given) == 1 and not isinstance(given[0], int | np.integer | Size):
        if is_tensor(given[0]) and given[0].dtype is dtype:
            return given[0].to(device=device)[...]
        return tensor(given[0], dtype, device=device)
    return factories.empty(*given or (0,), dtype=dtype, device=device)


class TypedConstructor(type):
    """`FloatTensor` and its kin: they make tensors from data or sizes, and serve `isinstance`."""

    dtype: DType
    is_cuda: bool

    def __call__(cls, *data: Any, device: DeviceLike = None) -> Tensor:
        return _from_data_or_sizes(data, cls.dtype, device or ("cuda" if cls.is_cuda else "cpu"))

    def __instancecheck__(cls, value: Any) -> bool:
        return is_tensor(value) and (value.dtype, value.is_cuda) == (cls.dtype, cls.is_cuda)


TENSOR_TYPES: dict[str, TypedConstructor] = {}  # by the names that `Tensor.type` gives


def _tensor_type(name: str, dtype: DType) -> TypedConstructor:
    for path in ("torch.cuda", "torch"):
        attributes = {"dtype": dtype, "is_cuda": path != "torch"}
        TENSOR_TYPES[f"{path}.{name}"] = TypedConstructor(name, (), attributes)
    return TENSOR_TYPES[f"torch.{name}"]


FloatTensor = _tensor_type("FloatTensor", dtypes.float32)
HalfTensor = _tensor_type("HalfTensor", dtypes.float16)
BFloat16Tensor = _tensor_type("BFloat16Tensor", dtypes.bfloat16)
DoubleTensor = _tensor_type("DoubleTensor", dtypes.float64)
ByteTensor = _tensor_type("ByteTensor", dtypes.uint8)
CharTensor = _tensor_type("CharTensor", dtypes.int8)
ShortTensor = _tensor_type("ShortTensor", dtypes.int16)
IntTensor = _tensor_type("IntTensor", dtypes.int32)
LongTensor = _tensor_type("LongTensor", dtypes.int64)
BoolTensor = _tensor_type("BoolTensor", dtypes.bool_)


@method
def __init__(self: Tensor, *data: Any, **options: Any) -> None:
    if type(self).__new__ is not Tensor.__new__ and self.shape != (0,):
        return  # the arguments were for a subclass's `__new__`, which has made the tensor
    device = options.pop("device", "cpu")
    if options:
        raise TypeError(f"Tensor: takes no argument {next(iter(options))!r}; use lightgrad.tensor")
    if len(data) == 1 and isinstance(data[0], Tensor):
        self.data = data[0]
    elif data:
        self.data = _from_data_or_sizes(data, dtypes.get_default_dtype(), device)


@method
def new(self: Tensor, *data: Any, device: DeviceLike = None) -> Tensor:
    """A tensor with this one's dtype and device: from data, or of these sizes and uninitialised."""
    return _from_data_or_sizes(data, self.dtype, device or self.device)


@op(method=False)
def set_default_tensor_type(t: Any) -> None:
    """The older way to set the default dtype and device, from a class such as `DoubleTensor` or its name."""
    if not isinstance(kind := TENSOR_TYPES.get(t, t), TypedConstructor):
        raise TypeError(f"set_default_tensor_type: expected a type such as FloatTensor, got {t!r}")
    dtypes.set_default_dtype(kind.dtype)
    swap_default_device("cuda" if kind.is_cuda else None)


@method(name="type")
def _converted_to_type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """`to` a dtype, a class such as `FloatTensor`, or the name of one. Alone, it gives that name."""
    if dtype is None:
        names = (name for name, kind in TENSOR_TYPES.items() if isinstance(self, kind))
        return next(names, f"torch.{self.dtype}")
    if isinstance(dtype, str):
        if dtype not in TENSOR_TYPES:
            raise ArgumentError(f"type: expected a name such as 'torch.FloatTensor', got {dtype!r}")
        dtype = TENSOR_TYPES[dtype]
    if isinstance(dtype, TypedConstructor):
        return self.to("cuda" if dtype.is_cuda else "cpu", dtype.dtype)
    return self.to(dtype=dtypes.get_default_dtype() if dtype is Tensor else dtype)
