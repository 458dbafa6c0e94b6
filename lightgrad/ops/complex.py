"""Making complex numbers and taking them apart.

The gradient of z is that of its real part plus i times that of its imaginary part, as in PyTorch. So an op
that is composed over `view_as_real` needs no derivative of its own.
"""

from __future__ import annotations

import math
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import slicing, views
from lightgrad._declaring import op
from lightgrad.errors import DTypeError
from lightgrad.ops.arguments import broadcast_shape, check_alike
from lightgrad.ops.basics import BuiltinOp, expect_tensor, floating
from lightgrad.ops.elementwise import atan2, evaluate
from lightgrad.tensor import Tensor

view_as_real = op(views.view_as_real, method=False)
view_as_complex = op(views.view_as_complex, method=False)


def _common_shape(op: str, first: Tensor, second: Tensor) -> tuple[int, ...]:
    check_alike(op, first, second)
    if first.dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"{op}: needs float32 or float64 tensors, got {first.dtype}")
    return broadcast_shape(op, first.shape, second.shape)


@op(method=False)
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """real + i * imag."""
    shape = _common_shape("complex", real, imag)
    return views.view_as_complex(slicing.stack([real.expand(shape), imag.expand(shape)], -1))


@op(method=False)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """abs * exp(i * angle)."""
    _common_shape("polar", abs, angle)
    return complex(abs * angle.cos(), abs * angle.sin())


@op(method=False)
def real(input: Tensor) -> Tensor:
    """A view of the real parts."""
    return expect_tensor("real", input).real


@op(method=False)
def imag(input: Tensor) -> Tensor:
    """A view of a complex tensor's imaginary parts."""
    return expect_tensor("imag", input).imag


@op(method=False)
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a real floating one."""
    return expect_tensor("is_floating_point", input).is_floating_point()


@op(method=False)
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex."""
    return expect_tensor("is_complex", input).is_complex()


@op
def isreal(input: Tensor) -> Tensor:
    """Where the imaginary part is zero."""
    return input.imag == 0 if is_complex(input) else input.new_ones(input.shape, dtype=dtypes.bool_)


class Conj(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        return evaluate("conjugate", z.dtype, z)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return Conj.apply(grad)


@op
def conj(input: Tensor) -> Tensor:
    """A copy with the imaginary parts negated; a real tensor itself."""
    return Conj.apply(input) if expect_tensor("conj", input).is_complex() else input


@op(in_place=True)
def conj_physical(input: Tensor) -> Tensor:
    """`conj`."""
    return conj(input)


@op(aliases=("resolve_neg",))
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, since `conj` is never put off."""
    return expect_tensor("resolve_conj", input)


@op(aliases=("is_neg",))
def is_conj(input: Tensor) -> bool:
    """False, since `conj` is never put off."""
    expect_tensor("is_conj", input)
    return False


@op
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of the last two axes."""
    return expect_tensor("adjoint", input).mH


@op
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot` with the conjugate of the first vector."""
    return conj(expect_tensor("vdot", input)).dot(other)


@op
def angle(input: Tensor) -> Tensor:
    """The phase, from -pi to pi."""
    x = floating(expect_tensor("angle", input))
    if x.is_complex():
        return atan2(x.imag, x.real)
    return (x.sign().clamp(max=0).abs() * math.pi).masked_fill(x != x, math.nan)


@op(in_place=True)
def sgn(input: Tensor) -> Tensor:
    """input / abs(input), or 0 at 0."""
    if not expect_tensor("sgn", input).is_complex():
        return input.sign()
    size = input.abs()
    return input / size.masked_fill(size == 0, math.inf)
