"""The less common elementwise ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from lightgrad._core import dtypes
from lightgrad._core.function import FunctionCtx
from lightgrad._core.ops import elementwise
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.ops.arrays import ArrayOp, Operand, expect_tensor, floating, from_array, to_array
from lightgrad.ops.creation import as_tensor, is_tensor, zeros_like

if TYPE_CHECKING:
    from lightgrad.tensor import Tensor


def _evaluate(ufunc: Callable[..., Any], dtype: dtypes.dtype, *operands: Tensor) -> Tensor:
    with np.errstate(all="ignore"):
        return from_array(ufunc(*map(to_array, operands)), dtype)


def _unary(
    name: str, doc: str, ufunc: Callable[..., Any], slope: Callable[[Tensor], Tensor] | None
) -> Callable[[Tensor], Tensor]:
    """A function from its NumPy twin and its slope. Without a slope it is a step function that keeps integers."""

    def forward(ctx: FunctionCtx, x: Tensor) -> Tensor:
        if slope is not None:
            ctx.save_for_backward(x)
        return _evaluate(ufunc, x.dtype, x)

    def backward(ctx: FunctionCtx, grad: Tensor) -> Tensor:
        return zeros_like(grad) if slope is None else grad * slope(*ctx.saved_tensors)

    op: Any = type(
        name.title(), (ArrayOp,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    )

    def function(input: Tensor) -> Tensor:
        if slope is None and not expect_tensor(name, input).is_floating_point():
            return input.clone()
        result: Tensor = op.apply(floating(expect_tensor(name, input)))
        return result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


tan = _unary("tan", "The tangent.", np.tan, lambda x: 1 + tan(x) ** 2)
expm1 = _unary("expm1", "exp(input) - 1, accurate near 0.", np.expm1, lambda x: x.exp())
log1p = _unary("log1p", "log(1 + input), accurate near 0.", np.log1p, lambda x: 1 / (1 + x))
log2 = _unary("log2", "The logarithm to base 2.", np.log2, lambda x: 1 / (x * math.log(2)))
log10 = _unary("log10", "The logarithm to base 10.", np.log10, lambda x: 1 / (x * math.log(10)))
floor = _unary("floor", "Rounds down.", np.floor, None)
ceil = _unary("ceil", "Rounds up.", np.ceil, None)
trunc = _unary("trunc", "Rounds toward zero.", np.trunc, None)
round = _unary("round", "Rounds to the nearest integer, halves to even.", np.rint, None)


def square(input: Tensor) -> Tensor:
    """input ** 2."""
    return expect_tensor("square", input) ** 2


def promoted_pair(op: str, first: Operand, second: Operand) -> tuple[Tensor, Tensor]:
    """Both operands as tensors of their common type, checked to broadcast."""
    dtype = elementwise.result_type(first, second)
    a, b = as_tensor(first, dtype), as_tensor(second, dtype)
    try:
        np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise ShapeError(f"{op}: shapes {tuple(a.shape)} and {tuple(b.shape)} do not broadcast") from None
    return a, b


def _dividend_and_divisor(op: str, first: Operand, second: Operand) -> tuple[Tensor, Tensor]:
    a, b = promoted_pair(op, first, second)
    if a.dtype is dtypes.bool_:
        raise DTypeError(f"{op}: not defined for bool tensors; convert them first")
    if not b.is_floating_point() and not to_array(b).all():
        raise ArgumentError(f"{op}: integer division by zero")
    return a, b


class FloorDivide(ArrayOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        return _evaluate(np.floor_divide, a.dtype, a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return zeros_like(grad), zeros_like(grad)


class Remainder(ArrayOp):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        if ctx.needs_input_grad[1]:
            ctx.quotient = _evaluate(np.floor_divide, a.dtype, a, b)
        return _evaluate(np.remainder, a.dtype, a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        return grad, -grad * ctx.quotient if ctx.needs_input_grad[1] else None


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """input // other, rounded down as in Python."""
    return FloorDivide.apply(*_dividend_and_divisor("floor_divide", input, other))


def remainder(input: Operand, other: Operand) -> Tensor:
    """input % other, with the sign of `other` as in Python."""
    return Remainder.apply(*_dividend_and_divisor("remainder", input, other))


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
        return trunc(a / b)
    return _evaluate(lambda x, y: (x - np.fmod(x, y)) // y, a.dtype, a, b)


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limits values to [min, max]; either bound may be None. On a bound, the gradient goes to the input."""
    expect_tensor("clamp", input)
    if min is None and max is None:
        raise ArgumentError("clamp: needs min, max or both")
    for bound, is_beyond in ((min, elementwise.lt), (max, elementwise.gt)):
        if bound is not None:
            beyond = is_beyond(input, bound)
            if is_tensor(bound) or np.isnan(bound).any():  # a NaN bound gives NaN
                beyond = beyond | elementwise.ne(bound, bound)
            input = elementwise.where(beyond, bound, input)
    return input


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """The input with `value` wherever the bool tensor `mask` is true."""
    filler = as_tensor(value, expect_tensor("masked_fill", input).dtype)
    if filler.ndim != 0:
        raise ShapeError(f"masked_fill: value must be one number, got shape {tuple(filler.shape)}")
    if expect_tensor("masked_fill", mask).dtype is not dtypes.bool_:
        raise DTypeError(f"masked_fill: the mask must be bool, not {mask.dtype}")
    return elementwise.where(mask, filler, input)


def isnan(input: Tensor) -> Tensor:
    """Where the input is NaN."""
    return elementwise.ne(expect_tensor("isnan", input), input)


def isinf(input: Tensor) -> Tensor:
    """Where the input is infinite."""
    return _evaluate(np.isinf, dtypes.bool_, expect_tensor("isinf", input))


def isfinite(input: Tensor) -> Tensor:
    """Where the input is neither NaN nor infinite."""
    return _evaluate(np.isfinite, dtypes.bool_, expect_tensor("isfinite", input))


def logical_not(input: Tensor) -> Tensor:
    """Where the input is zero."""
    return elementwise.eq(expect_tensor("logical_not", input), False)


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Where both are non-zero."""
    return expect_tensor("logical_and", input).bool() & expect_tensor("logical_and", other).bool()


def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Where either is non-zero."""
    return expect_tensor("logical_or", input).bool() | expect_tensor("logical_or", other).bool()


def _bitwise(ufunc: np.ufunc, *operands: Tensor) -> Tensor:
    if operands[0].is_floating_point():
        raise DTypeError(f"{ufunc.__name__}: needs integer or bool tensors, got {operands[0].dtype}")
    return _evaluate(ufunc, operands[0].dtype, *operands)


def bitwise_not(input: Tensor) -> Tensor:
    """~input."""
    return _bitwise(np.invert, expect_tensor("bitwise_not", input))


def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """input & other."""
    return _bitwise(np.bitwise_and, *promoted_pair("bitwise_and", input, other))


def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """input | other."""
    return _bitwise(np.bitwise_or, *promoted_pair("bitwise_or", input, other))


def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """input ^ other."""
    return _bitwise(np.bitwise_xor, *promoted_pair("bitwise_xor", input, other))
