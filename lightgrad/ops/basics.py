"""What nearly every op written in Python needs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.views import convert
from lightgrad._core.tape.function import Function
from lightgrad.tensor import Tensor


class BuiltinOp(Function):
    """One of the library's own ops: `forward` is not recorded, and `backward` is written in tensor ops."""

    _built_in = True

    if TYPE_CHECKING:

        @classmethod
        def apply(cls, *arguments: Any, **keywords: Any) -> Tensor: ...


def expect_tensor(op: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{op}: expected a Tensor, got {type(value).__name__}")
    return value


def floating(x: Tensor) -> Tensor:
    """`x`, in the default dtype unless it is floating point or complex already."""
    return x if x.is_floating_point() or x.is_complex() else convert(x, dtypes.get_default_dtype())


def widened(x: Tensor) -> Tensor:
    """`x` in the type that it is computed in, so that a composition rounds a 16-bit type only at its end."""
    return convert(x, dtypes.float32) if x.dtype in dtypes.NARROW_FLOATS else x
