"""The less common elementwise ops."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise
from lightgrad._core.ops.writes import apply_in_place
from lightgrad._declaring import in_place_twin, method, op
from lightgrad.errors import ArgumentError, DTypeError
from lightgrad.ops.arguments import broadcast_shape, expect_floating, leading_factors, promoted_pair
from lightgrad.ops.basics import BuiltinOp, expect_tensor, floating, widened
from lightgrad.ops.creation import zeros_like
from lightgrad.ops.elementwise_compiled import nearest, trunc
from lightgrad.ops.host import host_call
from lightgrad.ops.limits import finfo
from lightgrad.tensor import Number, Operand, Tensor


def evaluate(ufunc: str, dtype: dtypes.dtype, *operands: Tensor) -> Tensor:
    """The array module's function of this name, unrecorded. The operands are on one device."""
    return host_call(lambda xp, *arrays: getattr(xp, ufunc)(*arrays), *operands, dtype=dtype)


@op(in_place=True)
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Rounds to `decimals` places, halves to even. A negative count rounds to tens, hundreds and so on."""
    if operator.index(decimals) == 0:
        return nearest(input)
    if abs(decimals) > sys.float_info.max_10_exp:
        raise ArgumentError(
            f"round: 10 ** {abs(decimals)}, the scale for these decimals, is not a finite float"
        )
    x, scale = widened(expect_floating("round", input)), 10.0 ** abs(decimals)
    if decimals > 0:
        return (nearest(x * scale) / scale).to(input.dtype)
    return (nearest(x / scale) * scale).to(input.dtype)


@op(in_place=True)
def square(input: Tensor) -> Tensor:
    """input ** 2."""
    return expect_tensor("square", input) ** 2


class Atan2(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, y: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(y, x)
        return elementwise.unrecorded("atan2", y, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        y, x = map(widened, ctx.saved_tensors)
        squared = x * x + y * y
        scaled = grad / squared.masked_fill(squared == 0, math.inf)  # 0 at the origin, as in PyTorch
        return scaled * x, -scaled * y


class Logaddexp(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return elementwise.unrecorded("logaddexp", a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        a, b = map(widened, ctx.saved_tensors)
        lead = (a - b).masked_fill((a == b) & a.isinf() & (grad == 0), 0)  # inf - inf, where it is not used
        return grad * lead.sigmoid(), grad * (-lead).sigmoid()


def rounded_once(result: Tensor, first: Operand, second: Operand) -> Tensor:
    """The result of a wide `promoted_pair`, in the operands' own type unless that is of another kind."""
    dtype = elementwise.result_type(first, second)
    return result.to(dtype) if dtype.is_floating_point == result.is_floating_point() else result


@op(in_place=True, aliases=("arctan2",))
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle of the point (other, input), from -pi to pi."""
    pair = promoted_pair("atan2", input, other, wide=True)
    return rounded_once(Atan2.apply(*map(floating, pair)), input, other)


@op
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """log(exp(input) + exp(other)), without the overflow."""
    pair = promoted_pair("logaddexp", input, other, wide=True)
    return rounded_once(Logaddexp.apply(*map(floating, pair)), input, other)


@op(in_place=True)
def lerp(input: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    """input + weight * (end - input), exact at the weights 0 and 1."""
    a, b = promoted_pair("lerp", expect_floating("lerp", input), expect_tensor("lerp", end), wide=True)
    start, stop = widened(a), widened(b)
    span = stop - start
    if isinstance(weight, numbers.Real):
        origin, share_left = (start, weight) if abs(weight) < 0.5 else (stop, weight - 1)
        result = elementwise.add(origin, span, alpha=float(share_left))
    else:
        share = widened(expect_tensor("lerp", weight))
        broadcast_shape("lerp", span.shape, share.shape)
        result = elementwise.where(share.abs() < 0.5, start + share * span, stop - (1 - share) * span)
    return rounded_once(result, input, end)


def _add_combined(
    op: str, combine: Callable[..., Tensor], operands: tuple[Tensor, ...], value: Number
) -> Tensor:
    x, a, b = (expect_tensor(op, operand) for operand in operands)
    broadcast_shape(op, x.shape, a.shape, b.shape)
    dtype = elementwise.result_type(a, b)
    if dtype not in dtypes.NARROW_FLOATS:
        return elementwise.add(x, combine(a, b), alpha=value)
    total = elementwise.add(x, combine(a.float(), b.float()), alpha=value)  # so that it is rounded once
    return total.to(elementwise.result_type(x, a if a.dtype is dtype else b))


@op(in_place=True)
@leading_factors("value")
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """input + value * tensor1 * tensor2."""
    return _add_combined("addcmul", elementwise.mul, (input, tensor1, tensor2), value)


@op(in_place=True)
@leading_factors("value")
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """input + value * tensor1 / tensor2."""
    return _add_combined("addcdiv", elementwise.true_divide, (input, tensor1, tensor2), value)


def _dividend_and_divisor(op: str, first: Operand, second: Operand) -> tuple[Tensor, Tensor]:
    a, b = promoted_pair(op, first, second, wide=True)
    if a.dtype is dtypes.bool_:
        raise DTypeError(f"{op}: not defined for bool tensors; convert them first")
    if not b.is_floating_point() and (second == 0 if isinstance(second, int) else not b.all()):
        raise ArgumentError(f"{op}: integer division by zero")
    return a, b


def _divided(op: str, a: Tensor, b: Tensor) -> Tensor:
    return elementwise.unrecorded(op, a, b) if a.is_floating_point() else evaluate(op, a.dtype, a, b)


class FloorDivide(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        return _divided("floor_divide", a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return zeros_like(grad), zeros_like(grad)


class Remainder(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        if ctx.needs_input_grad[1]:
            ctx.quotient = _divided("floor_divide", a, b)
        return _divided("remainder", a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        return grad, -grad * ctx.quotient if ctx.needs_input_grad[1] else None


@op(in_place=True)
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """input // other, rounded down as in Python."""
    return rounded_once(FloorDivide.apply(*_dividend_and_divisor("floor_divide", input, other)), input, other)


@op(in_place=True)
def remainder(input: Operand, other: Operand) -> Tensor:
    """input % other, with the sign of `other` as in Python."""
    return rounded_once(Remainder.apply(*_dividend_and_divisor("remainder", input, other)), input, other)


def _truncated_remainder(xp: Any, a: Any, b: Any) -> Any:
    if xp is np or a.dtype.kind == "f":
        return xp.fmod(a, b)
    rest = xp.remainder(a, b)  # CuPy's fmod rounds integers to float64
    return xp.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


class Fmod(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        if ctx.needs_input_grad[1]:
            ctx.quotient = trunc(widened(a) / b)
        return host_call(_truncated_remainder, a, b, dtype=a.dtype)

    backward = Remainder.backward


@op(in_place=True)
def fmod(input: Tensor, other: Operand) -> Tensor:
    """The remainder with the sign of `input`, as in C."""
    return rounded_once(Fmod.apply(*_dividend_and_divisor("fmod", input, other)), input, other)


@op(aliases=("divide",))
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """input / other; with `rounding_mode` "floor" or "trunc", rounded down or toward zero."""
    if rounding_mode is None:
        return elementwise.true_divide(input, other)
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if rounding_mode != "trunc":
        raise ArgumentError(f"div: rounding_mode must be None, 'floor' or 'trunc', got {rounding_mode!r}")
    a, b = _dividend_and_divisor("div", input, other)
    if a.is_floating_point():
        return rounded_once(trunc(widened(a) / b), input, other)
    whole = a - host_call(_truncated_remainder, a, b, dtype=a.dtype)
    return rounded_once(evaluate("floor_divide", a.dtype, whole, b), input, other)


def _is_plain_number(value: object) -> TypeGuard[float]:
    return type(value) is float or (type(value) is int and value.bit_length() <= sys.float_info.mant_dig)


@op(in_place=True, aliases=("clip",))
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limits values to [min, max]; either bound may be None. On a bound, the gradient goes to the input."""
    expect_tensor("clamp", input)
    if min is None and max is None:
        raise ArgumentError("clamp: needs min, max or both")
    lowest, highest = -math.inf if min is None else min, math.inf if max is None else max
    if _is_plain_number(lowest) and _is_plain_number(highest):
        clamped = elementwise.clamp_in_one_pass(input, lowest, highest)
        if clamped is not None:
            return clamped
    for bound, is_within, limit in (
        (min, elementwise.ge, elementwise.maximum),
        (max, elementwise.le, elementwise.minimum),
    ):
        if bound is None:
            continue
        if shape := getattr(bound, "shape", None):
            broadcast_shape("clamp", input.shape, shape)
        limited = limit(input.detach(), bound)
        is_tracked = input.requires_grad or limited.requires_grad
        input = elementwise.where(is_within(input, bound), input, limited) if is_tracked else limited
    return input


@op(in_place=True)
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """`clamp` from below."""
    return clamp(expect_tensor("clamp_min", input), min=min)


@op(in_place=True)
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """`clamp` from above."""
    return clamp(expect_tensor("clamp_max", input), max=max)


@op(in_place=True)
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN and the infinities: by default with 0, and with the dtype's extreme finite values."""
    if not expect_tensor("nan_to_num", input).is_floating_point():
        return input.clone()
    largest = finfo(input.dtype).max
    return (
        input.masked_fill(input != input, nan or 0)
        .masked_fill(input == math.inf, largest if posinf is None else posinf)
        .masked_fill(input == -math.inf, -largest if neginf is None else neginf)
    )


@method
def div_(self: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`div`, in place."""
    if rounding_mode is None:
        return elementwise.true_divide_(self, other)
    return apply_in_place("div_", self, lambda a, b: div(a, b, rounding_mode=rounding_mode), other)


def reflected(function: Callable[[Operand, Operand], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: function(other, self)


_divide_ = method(div_, name="divide_")
_floordiv = method(floor_divide, name="__floordiv__")
_rfloordiv = method(reflected(floor_divide), name="__rfloordiv__")
_ifloordiv = method(in_place_twin(floor_divide, "floor_divide"), name="__ifloordiv__")
_mod = method(remainder, name="__mod__")
_rmod = method(reflected(remainder), name="__rmod__")
_imod = method(in_place_twin(remainder, "remainder"), name="__imod__")
