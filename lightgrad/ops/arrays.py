"""The bridge on which long-tail ops cross to an array module, NumPy or CuPy, and back."""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lightgrad._core.interop import from_numpy, numpy_view
from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.index import all_within
from lightgrad._core.ops.views import convert, detach
from lightgrad._core.tape.function import Function
from lightgrad._core.tensor.base import TensorBase
from lightgrad.errors import OutOfRangeError

if TYPE_CHECKING:
    from lightgrad.tensor import Tensor

Array: TypeAlias = "np.ndarray[Any, Any]"
Number: TypeAlias = "bool | int | float"
Operand: TypeAlias = "Tensor | Number | Array"
Axes: TypeAlias = "int | tuple[int, ...] | list[int] | None"


class ArrayOp(Function):
    """One of the library's own ops: `forward` works on arrays, and `backward` is written in tensor ops."""

    _built_in = True

    if TYPE_CHECKING:

        @classmethod
        def apply(cls, *arguments: Any) -> Tensor: ...


def expect_tensor(op: str, value: Any) -> Tensor:
    if not isinstance(value, TensorBase):
        raise TypeError(f"{op}: expected a Tensor, got {type(value).__name__}")
    return value  # type: ignore[return-value]


@cache
def cupy_arrays() -> ModuleType:
    """The CUDA side of this bridge, which imports CuPy. Raises DeviceError without CuPy or a GPU."""
    import_module("lightgrad.cuda.backend").open_device()
    return import_module("lightgrad.cuda._arrays")


def _is_cupy_array(values: Any) -> bool:
    return isinstance(values, getattr(sys.modules.get("cupy"), "ndarray", ()))


def array_module(x: Tensor) -> Any:
    """The module whose arrays `to_array(x)` gives."""
    return np if x.device.type == "cpu" else cupy_arrays().cupy


def array_view(x: Tensor) -> Array:
    """An array on x's own memory and of its own dtype, for moving elements about and for writing."""
    view: Array = numpy_view(x) if x.device.type == "cpu" else cupy_arrays().cupy_view(x)
    return view


def to_array(x: Tensor) -> Array:
    """The values to compute with: a view, or float32 for bfloat16, in which NumPy sums badly."""
    return array_view(convert(detach(x), dtypes.float32) if x.dtype is dtypes.bfloat16 else x)


def from_array(values: Any, dtype: dtypes.dtype | None = None) -> Tensor:
    """A freshly computed array or NumPy scalar as a row-major tensor on the array's device."""
    if _is_cupy_array(values):
        return convert(cupy_arrays().from_cupy(values.astype(values.dtype, order="C", copy=False)), dtype)
    return convert(from_numpy(np.asarray(values, order="C")), dtype)


def check_indices(op: str, indices: Array, size: int, *, negative: bool = False) -> None:
    """Refuses int64 indices outside [0, size), or outside [-size, size) with `negative`.

    On a GPU this does not wait: the error comes with the next value that is read. Until then CuPy wraps such
    indices around, so they stay inside the array.
    """
    lowest = -size if negative else 0
    complaint = f"{op}: index {{index}} is out of range for size {{size}}"
    if _is_cupy_array(indices):
        if size > 0:
            cupy_arrays().check_indices(complaint, indices, lowest, size)
            return
        indices = indices.get()  # type: ignore[attr-defined]  # nothing to wrap around to
    if not all_within(from_numpy(indices), lowest, size):
        outside = indices[(indices < lowest) | (indices >= size)]
        raise OutOfRangeError(complaint.format(index=outside[0], size=size))


def uniform_draws(stream: np.random.Generator, like: Tensor, dtype: dtypes.dtype) -> Tensor:
    """`stream.random` in float32 or float64, in the shape of `like`. A GPU computes the same itself."""
    if like.device.type == "cpu":
        return from_array(stream.random(like.shape, np.float64 if dtype is dtypes.float64 else np.float32))
    drawn: Tensor = cupy_arrays().uniform_draws(stream, tuple(like.shape), dtype)
    return drawn


def floating(x: Tensor) -> Tensor:
    """`x`, in the default dtype unless it is floating point already."""
    return x if x.is_floating_point() else convert(x, dtypes.get_default_dtype())


def widened(x: Tensor) -> Tensor:
    """`x` in the type that it is computed in, so that a composition rounds bfloat16 only at its end."""
    return convert(x, dtypes.float32) if x.dtype is dtypes.bfloat16 else x
