"""The rarest elementwise ops: inverse hyperbolic functions, and those on the parts of a float."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise
from lightgrad._declaring import method, op
from lightgrad.errors import AutogradError, DTypeError
from lightgrad.interop.data import as_tensor
from lightgrad.ops.arguments import broadcast_shape, check_alike, expect_floating, operand_on, promoted_pair
from lightgrad.ops.basics import BuiltinOp, expect_tensor, floating, widened
from lightgrad.ops.elementwise import evaluate, logaddexp, rounded_once
from lightgrad.ops.host import host_call
from lightgrad.ops.limits import finfo
from lightgrad.tensor import Number, Operand, Tensor


class Ufunc(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, name: str, *operands: Tensor) -> Tensor:
        ctx.ufunc = name
        ctx.save_for_backward(*operands)
        return evaluate(name, operands[0].dtype, *operands)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_DERIVATIVES[ctx.ufunc](*map(widened, (grad, *ctx.saved_tensors)))


def _of_pair(op: str, first: Tensor, second: Operand) -> Tensor:
    pair = promoted_pair(op, expect_tensor(op, first), second, wide=True)
    return rounded_once(Ufunc.apply(op, *map(floating, pair)), first, second)


@op(in_place=True, aliases=("arcsinh",))
def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return Ufunc.apply("arcsinh", floating(expect_tensor("asinh", input)))


@op(in_place=True, aliases=("arccosh",))
def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    return Ufunc.apply("arccosh", floating(expect_tensor("acosh", input)))


@op(in_place=True, aliases=("arctanh",))
def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    return Ufunc.apply("arctanh", floating(expect_tensor("atanh", input)))


@op(in_place=True)
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """sqrt(input ** 2 + other ** 2), without the overflow."""
    return _of_pair("hypot", input, other)


@op(in_place=True)
def copysign(input: Tensor, other: Operand) -> Tensor:
    """The magnitude of `input` with the sign of `other`."""
    return _of_pair("copysign", input, other)


@op(in_place=True)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The float next to `input` in the direction of `other`."""
    a, b = promoted_pair("nextafter", input, other)
    result = Ufunc.apply("nextafter", widened(expect_floating("nextafter", a)), widened(b))
    if result.dtype is a.dtype:
        return result
    limits, step = finfo(a.dtype), (result - a).detach()  # a step of float32, which a 16-bit type would lose
    length = (step.abs() * (limits.eps / finfo(result.dtype).eps)).clamp(min=limits.tiny * limits.eps)
    stepped = elementwise.where(a.isinf(), a.sign() * limits.max, result + (step.sign() * length - step))
    return elementwise.where((a == b) | b.isnan(), result, stepped).to(a.dtype)


@op(in_place=True)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """input * 2 ** other."""
    broadcast_shape("ldexp", expect_tensor("ldexp", input).shape, expect_tensor("ldexp", other).shape)
    if other.is_floating_point():
        return rounded_once(widened(input) * 2.0 ** widened(other), input, other)
    exponent = other.long().clamp(-(2**16), 2**16)  # exact, even where the power alone would overflow
    return Ufunc.apply("ldexp", floating(input), operand_on("ldexp", exponent, dtypes.int32, input.device))


class MantissaAndExponent(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


@op
def frexp(input: Tensor) -> MantissaAndExponent:
    """The parts of input = mantissa * 2 ** exponent, with a mantissa from 0.5 up to 1 in magnitude."""
    exponent = host_call(lambda xp, x: xp.frexp(x)[1], expect_floating("frexp", input))
    return MantissaAndExponent(ldexp(input, -exponent), exponent)


@op(in_place=True)
def frac(input: Tensor) -> Tensor:
    """The part after the point, with the input's sign."""
    return expect_floating("frac", input) - input.detach().trunc()


@op(in_place=True)
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return floating(expect_tensor("deg2rad", input)) * (math.pi / 180)


@op(in_place=True)
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return floating(expect_tensor("rad2deg", input)) * (180 / math.pi)


@op(in_place=True)
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """input ** exponent, in float64."""
    return elementwise.pow(*(as_tensor(x, dtypes.float64) for x in (input, exponent)))


@op
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """log2(2 ** input + 2 ** other), without the overflow."""
    a, b = (widened(x) * math.log(2) for x in promoted_pair("logaddexp2", input, other, wide=True))
    return rounded_once(logaddexp(a, b) / math.log(2), input, other)


@op
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """`maximum`, in which NaN loses. At a tie, `input` gets the gradient."""
    a, b = promoted_pair("fmax", input, other)
    return elementwise.where((a >= b) | b.isnan(), a, b)


@op
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """`minimum`, in which NaN loses. At a tie, `input` gets the gradient."""
    a, b = promoted_pair("fmin", input, other)
    return elementwise.where((a <= b) | b.isnan(), a, b)


@op(in_place=True)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, 1 above, and `values` at zero."""
    check_alike("heaviside", input, values)
    broadcast_shape("heaviside", input.shape, values.shape)
    return elementwise.where(input == 0, values, input > 0)


@op(method=False)
def rsub(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """other - alpha * input."""
    return elementwise.sub(other, expect_tensor("rsub", input), alpha=alpha)


@op
def positive(input: Tensor) -> Tensor:
    """+input."""
    if expect_tensor("positive", input).dtype is dtypes.bool_:
        raise DTypeError("positive: not defined for bool tensors")
    return input


@method
def apply_(self: Tensor, callable: Callable[[Any], Number]) -> Tensor:
    """Replaces each element with what a Python function makes of it."""
    if self.requires_grad:
        raise AutogradError("apply_: the tensor requires grad, which a Python function would lose")
    values = as_tensor([callable(x) for x in self.flatten().tolist()], self.dtype, self.device)
    return self.copy_(values.view(self.shape))


# Of each Ufunc: for each operand, its gradient from that of the result.
_DERIVATIVES: dict[str, Callable[..., tuple[Tensor | None, ...]]] = {
    "arcsinh": lambda grad, x: (grad * (x * x + 1).rsqrt(),),
    "arccosh": lambda grad, x: (grad * ((x - 1) * (x + 1)).rsqrt(),),
    "arctanh": lambda grad, x: (grad / ((1 - x) * (1 + x)),),
    "hypot": lambda grad, a, b: (grad * (a / (length := hypot(a, b))), grad * (b / length)),
    "copysign": lambda grad, a, b: (grad * a.sign() * copysign(a, b).sign(), b.new_zeros(b.shape)),
    "nextafter": lambda grad, a, b: (grad * (a != b), b.new_zeros(b.shape)),
    "ldexp": lambda grad, x, exponent: (ldexp(grad, exponent), None),
}
