"""Checks and conversions of arguments that many ops share."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard, TypeVar, cast

import numpy as np

from lightgrad._core import factories
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.ops import elementwise
from lightgrad._core.tensor.base import TensorBase
from lightgrad._core.tensor.shapes import axis_index
from lightgrad.errors import ArgumentError, DeviceError, DTypeError, OutOfRangeError, ShapeError
from lightgrad.interop.data import as_tensor, is_tensor
from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Operand, Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

_Operand = TensorBase | numbers.Complex | np.ndarray | np.generic
_MOST_STEPS = 2**24
_CPU = Device("cpu")


def leading_factors(*names: str) -> Callable[[Function], Function]:
    """Lets these options stand before the last two operands, as in old programs: `x.addcmul_(0.5, a, b)`."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **options: Any) -> Any:
            if 3 < len(args) <= 3 + len(names) and is_tensor(args[-2]) and is_tensor(args[-1]):
                return function(args[0], *args[-2:], **dict(zip(names, args[1:-2], strict=False)), **options)
            return function(*args, **options)

        return cast(Function, call)

    return decorate


def limited_count(op: str, what: str, count: int) -> int:
    """A count of steps that Python must take one by one. An empty or expanded axis can be any length."""
    if count > _MOST_STEPS:
        raise ShapeError(f"{op}: {count:,} {what} are more than the limit of {_MOST_STEPS:,}")
    return count


def existing_axis(op: str, x: Tensor, dim: int) -> int:
    """`dim` as a non-negative axis. Unlike `axis_index`, it does not let a 0-d tensor pass for a vector."""
    if expect_tensor(op, x).ndim == 0:
        raise OutOfRangeError(f"{op}: a 0-d tensor has no dim {dim}")
    return axis_index(op, dim, x.ndim)


def as_tuple(values: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(values) if isinstance(values, Sequence) else (values,)


def distinct_axes(op: str, x: Tensor, dims: int | Sequence[int]) -> list[int]:
    ndim = expect_tensor(op, x).ndim
    axes = [axis_index(op, dim, ndim) for dim in as_tuple(dims)]
    if len(set(axes)) != len(axes):
        raise ArgumentError(f"{op}: a dim appears twice in {dims}")
    return axes


def at_least_vector(op: str, x: Tensor) -> Tensor:
    return x if expect_tensor(op, x).ndim else x.unsqueeze(0)


def is_constant(op: str, factor: Any, value: int) -> bool:
    """Whether a factor has this value, and no gradient that a shortcut would lose."""
    if getattr(factor, "ndim", 0):
        raise ShapeError(f"{op}: a factor must be one number, got shape {tuple(factor.shape)}")
    return not getattr(factor, "requires_grad", False) and bool(factor == value)


def is_mask(value: Any) -> TypeGuard[Tensor]:
    return is_tensor(value) and value.dtype is dtypes.bool_


def expect_tensors(op: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, tuple | list):
        raise TypeError(f"{op}: expected a list or tuple of tensors, got {type(tensors).__name__}")
    if not tensors:
        raise ShapeError(f"{op}: needs at least one tensor")
    return [expect_tensor(op, x) for x in tensors]


def expect_floating(op: str, x: Tensor) -> Tensor:
    if not expect_tensor(op, x).is_floating_point():
        raise DTypeError(f"{op}: needs a floating-point tensor, got {x.dtype}")
    return x


def check_alike(op: str, first: Tensor, second: Tensor) -> None:
    """Raises unless both are tensors of one dtype on one device."""
    if expect_tensor(op, first).dtype is not expect_tensor(op, second).dtype:
        raise DTypeError(f"{op}: the operands must have one dtype, got {first.dtype} and {second.dtype}")
    if first.device != second.device:
        raise DeviceError(f"{op}: the operands must be on one device, got {first.device} and {second.device}")


def in_common_dtype(tensors: list[Tensor]) -> list[Tensor]:
    """The tensors in the dtype that they promote to, in which one without axes counts like any other."""
    if all(x.dtype is tensors[0].dtype for x in tensors):
        return tensors
    common = functools.reduce(dtypes.promote_types, [x.dtype for x in tensors])
    return [x.to(common) for x in tensors]


def broadcast_shape(op: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(shapes) - {()}) <= 1:  # the usual case, for which NumPy is slow
        return max(shapes)
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(tuple(shape)) for shape in shapes)
        raise ShapeError(f"{op}: shapes {listed} do not broadcast") from None


def operand_on(op: str, value: Operand, dtype: dtypes.dtype, device: Device) -> Tensor:
    """An operand as a tensor of `dtype` on `device`, to which only a single number on the CPU may move."""
    if isinstance(value, int | float | complex):
        return factories.full((), value, dtype=dtype, device=device)
    x = as_tensor(value, dtype)
    if x.device != device and (x.ndim or x.device.type != "cpu"):
        raise DeviceError(f"{op}: the operands must be on one device, got {x.device} and {device}")
    return x.to(device)


def promoted_pair(op: str, first: Operand, second: Operand, *, wide: bool = False) -> tuple[Tensor, Tensor]:
    """Both operands as tensors of their common type and device, checked to broadcast.

    With `wide`, a number or a 0-d tensor is not rounded to 16 bits, nor a 0-d tensor wrapped to a narrow
    integer. The caller then converts its result to `result_type(first, second)`.
    """
    if (
        is_tensor(first)
        and is_tensor(second)
        and (first.dtype, first.device) == (second.dtype, second.device)
    ):
        broadcast_shape(op, first.shape, second.shape)
        return first, second
    for value in (first, second):
        if not isinstance(value, _Operand):
            raise TypeError(f"{op}: expected a Tensor or a real number, got {type(value).__name__}")
    dtype = elementwise.result_type(first, second)
    if wide and dtype in dtypes.NARROW_FLOATS:
        dtype = dtypes.float32
    elif wide and dtype in dtypes.INTEGERS and not any(isinstance(x, int) for x in (first, second)):
        dtype = dtypes.int64
    devices = [getattr(value, "device", None) for value in (first, second)]
    device = next((d for d in devices if isinstance(d, Device) and d.type != "cpu"), _CPU)
    a, b = operand_on(op, first, dtype, device), operand_on(op, second, dtype, device)
    broadcast_shape(op, a.shape, b.shape)
    return a, b
