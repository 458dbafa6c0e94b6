"""Ops that give truth values, and logic on truth values and bits."""

from __future__ import annotations

import contextlib
import math

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise
from lightgrad._declaring import in_place_twin, method, op
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.ops.arguments import broadcast_shape, is_mask, promoted_pair
from lightgrad.ops.basics import expect_tensor, floating, widened
from lightgrad.ops.elementwise import evaluate, reflected
from lightgrad.tensor import Operand, Tensor


@op
def isnan(input: Tensor) -> Tensor:
    """Where the input is NaN."""
    return elementwise.ne(expect_tensor("isnan", input), input)


@op
def isinf(input: Tensor) -> Tensor:
    """Where the input is infinite."""
    return evaluate("isinf", dtypes.bool_, expect_tensor("isinf", input))


@op
def isfinite(input: Tensor) -> Tensor:
    """Where the input is neither NaN nor infinite."""
    return evaluate("isfinite", dtypes.bool_, expect_tensor("isfinite", input))


@op
def isposinf(input: Tensor) -> Tensor:
    """Where the input is +inf."""
    return expect_tensor("isposinf", input) == math.inf


@op
def isneginf(input: Tensor) -> Tensor:
    """Where the input is -inf."""
    return expect_tensor("isneginf", input) == -math.inf


@op
def signbit(input: Tensor) -> Tensor:
    """Where the input is negative or -0.0."""
    return evaluate("signbit", dtypes.bool_, floating(expect_tensor("signbit", input)))


def _closeness(op: str, first: Tensor, second: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    if not (rtol >= 0 and atol >= 0):
        raise ArgumentError(f"{op}: rtol and atol must not be negative, got {rtol} and {atol}")
    pair = promoted_pair(op, expect_tensor(op, first).detach(), expect_tensor(op, second).detach(), wide=True)
    a, b = (widened(x) if x.dtype.to_real().is_floating_point else x.double() for x in pair)
    gap = (a - b).abs()
    close = (a == b) | (isfinite(gap) & (gap <= atol + rtol * b.abs()))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@op
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where |input - other| <= atol + rtol * |other|."""
    return _closeness("isclose", input, other, rtol, atol, equal_nan)


@op
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether |input - other| <= atol + rtol * |other| everywhere."""
    return bool(_closeness("allclose", input, other, rtol, atol, equal_nan).all())


@op
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all values are equal."""
    same_shape = expect_tensor("equal", input).shape == expect_tensor("equal", other).shape
    return same_shape and bool((input == other).all())


@op
def is_nonzero(input: Tensor) -> bool:
    """`bool` of a tensor with one element."""
    return bool(expect_tensor("is_nonzero", input))


@op
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
    return expect_tensor("is_signed", input).dtype.is_signed


@op(in_place=True)
def logical_not(input: Tensor) -> Tensor:
    """Where the input is zero."""
    return elementwise.eq(expect_tensor("logical_not", input), False)


# On truth values, these compiled ops are and, or and exclusive or.
_CONNECTIVES = {"and": elementwise.minimum, "or": elementwise.maximum, "xor": elementwise.ne}


def _logical(connective: str, first: Tensor, second: Tensor) -> Tensor:
    op = f"logical_{connective}"
    broadcast_shape(op, expect_tensor(op, first).shape, expect_tensor(op, second).shape)
    return _CONNECTIVES[connective](first.bool(), second.bool())


@op(in_place=True)
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Where both are non-zero."""
    return _logical("and", input, other)


@op(in_place=True)
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Where either is non-zero."""
    return _logical("or", input, other)


@op(in_place=True)
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Where exactly one is non-zero."""
    return _logical("xor", input, other)


def _on_bits(op: str, *operands: Tensor) -> Tensor:
    if operands[0].is_floating_point():
        raise DTypeError(f"{op}: needs integer or bool tensors, got {operands[0].dtype}")
    return evaluate(op, operands[0].dtype, *operands)


def _bitwise(connective: str, first: Operand, second: Operand) -> Tensor:
    if is_mask(first) and is_mask(second):
        with contextlib.suppress(ShapeError):  # the general path words the error
            return _CONNECTIVES[connective](first, second)
    op = f"bitwise_{connective}"
    return _on_bits(op, *promoted_pair(op, first, second))


@op(in_place=True)
def bitwise_not(input: Tensor) -> Tensor:
    """~input."""
    return (
        elementwise.eq(input, False)
        if is_mask(input)
        else _on_bits("bitwise_not", expect_tensor("bitwise_not", input))
    )


@op(in_place=True)
def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """input & other."""
    return _bitwise("and", input, other)


@op(in_place=True)
def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """input | other."""
    return _bitwise("or", input, other)


@op(in_place=True)
def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """input ^ other."""
    return _bitwise("xor", input, other)


def _on_integers(op: str, first: Operand, second: Operand) -> Tensor:
    a, b = promoted_pair(op, first, second)
    if a.dtype not in dtypes.INTEGERS:
        raise DTypeError(f"{op}: needs integers, got {a.dtype}")
    return evaluate(op.removeprefix("bitwise_"), a.dtype, a, b)


@op(in_place=True)
def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """input << other."""
    return _on_integers("bitwise_left_shift", input, other)


@op(in_place=True)
def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """input >> other."""
    return _on_integers("bitwise_right_shift", input, other)


@op(in_place=True)
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor."""
    return _on_integers("gcd", input, other)


@op(in_place=True)
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple."""
    return _on_integers("lcm", input, other)


_invert = method(bitwise_not, name="__invert__")
_and = method(bitwise_and, name="__and__")
_rand = method(bitwise_and, name="__rand__")
_iand = method(in_place_twin(bitwise_and, "bitwise_and"), name="__iand__")
_or = method(bitwise_or, name="__or__")
_ror = method(bitwise_or, name="__ror__")
_ior = method(in_place_twin(bitwise_or, "bitwise_or"), name="__ior__")
_xor = method(bitwise_xor, name="__xor__")
_rxor = method(bitwise_xor, name="__rxor__")
_ixor = method(in_place_twin(bitwise_xor, "bitwise_xor"), name="__ixor__")
_lshift = method(bitwise_left_shift, name="__lshift__")
_rlshift = method(reflected(bitwise_left_shift), name="__rlshift__")
_ilshift = method(in_place_twin(bitwise_left_shift, "bitwise_left_shift"), name="__ilshift__")
_rshift = method(bitwise_right_shift, name="__rshift__")
_rrshift = method(reflected(bitwise_right_shift), name="__rrshift__")
_irshift = method(in_place_twin(bitwise_right_shift, "bitwise_right_shift"), name="__irshift__")
