"""The bridge on which long-tail ops cross to NumPy and back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lightgrad._core import dtypes
from lightgrad._core.function import Function
from lightgrad._core.interop import from_numpy, numpy_view
from lightgrad._core.ops.views import convert, detach
from lightgrad._core.tensor import TensorBase

if TYPE_CHECKING:
    from lightgrad.tensor import Tensor

Array: TypeAlias = "np.ndarray[Any, Any]"
Number: TypeAlias = "bool | int | float"
Operand: TypeAlias = "Tensor | Number | Array"
Axes: TypeAlias = "int | tuple[int, ...] | list[int] | None"


class ArrayOp(Function):
    """One of the library's own ops: `forward` works on arrays, and `backward` is written in tensor ops."""

    _built_in = True


def expect_tensor(op: str, value: Any) -> Tensor:
    if not isinstance(value, TensorBase):
        raise TypeError(f"{op}: expected a Tensor, got {type(value).__name__}")
    return value  # type: ignore[return-value]


def to_array(x: Tensor) -> Array:
    """The values to compute with: a view, or float32 for bfloat16, in which NumPy sums badly."""
    return numpy_view(convert(detach(x), dtypes.float32) if x.dtype is dtypes.bfloat16 else x)


def from_array(values: Any, dtype: dtypes.dtype | None = None) -> Tensor:
    """A freshly computed array or NumPy scalar as a row-major tensor."""
    return convert(from_numpy(np.asarray(values, order="C")), dtype)


def floating(x: Tensor) -> Tensor:
    """`x`, in the default dtype unless it is floating point already."""
    return x if x.is_floating_point() else convert(x, dtypes.get_default_dtype())


def widened(x: Tensor) -> Tensor:
    """`x` in the type that it is computed in, so that a composition rounds bfloat16 only at its end."""
    return convert(x, dtypes.float32) if x.dtype is dtypes.bfloat16 else x


def array_module(x: Tensor) -> Any:
    """The module whose arrays `to_array(x)` gives."""
    return np
