"""Reductions that are built from the compiled ones."""

from __future__ import annotations

import math
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import composed, reduce
from lightgrad._core.ops.norm import squared_deviations
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError
from lightgrad.ops.arguments import distinct_axes, expect_floating
from lightgrad.ops.basics import BuiltinOp, expect_tensor, floating, widened
from lightgrad.tensor import Axes, Tensor

sum = op(reduce.sum)
mean = op(reduce.mean)
amax = op(reduce.amax)
amin = op(reduce.amin)


def _checked(op: str, x: Tensor, dim: Axes) -> Tensor:
    """`x`, once `dim` is known to fit, so that an error names this op and not one that it is built from."""
    if dim is not None:
        distinct_axes(op, x, dim)
    return expect_tensor(op, x)


def _axes_and_correction(
    op: str, x: Tensor, dim: Any, unbiased: bool | None, correction: float | None
) -> tuple[Axes, float]:
    if isinstance(dim, bool):  # PyTorch's var(input, unbiased)
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise ArgumentError(f"{op}: give unbiased or correction, not both")
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    expect_floating(op, _checked(op, x, dim))
    return dim, correction


def _degrees_of_freedom(x: Tensor, reduced: Tensor, correction: float) -> float:
    return max(x.numel() // max(reduced.numel(), 1) - correction, 0)


class SquaredDeviations(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: Axes) -> Tensor:
        ctx.save_for_backward(x)
        ctx.dim = dim
        return squared_deviations(x, dim)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        return composed.deviations(widened(x), ctx.dim)[0] * (2 * grad), None


@op
def var(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance over `dim`, divided by the count minus `correction` (1 by default)."""
    dim, correction = _axes_and_correction("var", input, dim, unbiased, correction)
    if input.requires_grad and is_grad_enabled():
        squares = SquaredDeviations.apply(input.clone(), dim)  # a clone, so that the input may be overwritten
    else:
        squares = squared_deviations(input, dim)
    squares = reduce.sum(squares, dim, keepdim)  # of one element each, for the result's shape
    return (squares / _degrees_of_freedom(input, squares, correction)).to(input.dtype)


@op
def std(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`. Its gradient is 0 where all values are equal."""
    dim, correction = _axes_and_correction("std", input, dim, unbiased, correction)
    length = reduce.euclidean_norm(composed.deviations(widened(input), dim)[0], dim, keepdim)
    return (length / math.sqrt(_degrees_of_freedom(input, length, correction))).to(input.dtype)


class Log(BuiltinOp):
    """`log`, but a zero that no gradient reaches gives none back, in place of 0 / 0."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.log()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        x: Tensor = ctx.saved_tensors[0]
        return grad / x.masked_fill((x == 0) & (grad == 0), 1)


@op
def logsumexp(input: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    """log(sum(exp(input))) over `dim`, without the overflow."""
    x = floating(_checked("logsumexp", input, dim))
    if x.numel() == 0:
        return x.sum(dim, keepdim).log()
    shift = widened(x.detach()).amax(dim, keepdim=True)
    shift = shift.masked_fill(shift.abs() == math.inf, 0)
    logs = Log.apply((widened(x) - shift).exp().sum(dim, keepdim))
    return (logs + shift.reshape(logs.shape)).to(x.dtype)


@op
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The vector p-norm over `dim`; "fro" means 2. Its gradient at the origin is 0."""
    x = _checked("norm", input, dim).to(dtype=dtype)
    x = x.abs() if x.is_complex() and p != "nuc" else x
    if p is None or p in ("fro", 2) or not (x.is_floating_point() or x.is_complex()):
        return reduce.euclidean_norm(x, dim, keepdim)
    if isinstance(p, str):
        from lightgrad.ops.linalg import singular_values

        axes = distinct_axes("norm", x, range(x.ndim) if dim is None else dim)
        if p != "nuc" or len(axes) != 2:
            raise ArgumentError(f"norm: p must be a number, 'fro', or over two axes 'nuc', got {p!r}")
        matrices = x.movedim(axes, (-2, -1))
        values = matrices.svd().S if x.is_complex() else singular_values(matrices)
        total = values.sum(-1).to(x.dtype.to_real())
        return total.unsqueeze(min(axes)).unsqueeze(max(axes)) if keepdim else total
    if p == 0:
        return widened(x).sign().abs().masked_fill(x != x, 1).sum(dim, keepdim).to(x.dtype)
    if p == 1 or (p == math.inf and x.numel() == 0):
        return x.abs().sum(dim, keepdim)
    if math.isinf(p):
        return x.abs().amax(dim, keepdim) if p > 0 else x.abs().amin(dim, keepdim)
    # Zeros go round both powers, whose slopes there can be infinite.
    is_zero = x == 0
    powers = (widened(x).abs().masked_fill(is_zero, 1) ** p).masked_fill(is_zero, 0 if p > 0 else math.inf)
    total = powers.sum(dim, keepdim)
    return (total.masked_fill(total == 0, 1) ** (1 / p)).masked_fill(total == 0, 0).to(x.dtype)


@op
def count_nonzero(input: Tensor, dim: Axes = None) -> Tensor:
    """How many values over `dim` are not zero."""
    return (_checked("count_nonzero", input, dim) != 0).sum(dim)


def _truth(op: str, x: Tensor, dim: Axes, keepdim: bool) -> Tensor:
    """Whether "all" or "any" values over `dim` are non-zero. Unlike in `sum`, an empty `dim` is no axis."""
    marks = _checked(op, x, dim).bool()
    if dim in ((), []):
        truth = marks != 0
    elif x.numel() == 0:
        zeros = marks.sum(dim, keepdim)
        truth = zeros == 0 if op == "all" else zeros != 0
    else:
        truth = reduce.amin(marks, dim, keepdim) if op == "all" else reduce.amax(marks, dim, keepdim)
    return truth.to(dtypes.uint8) if x.dtype is dtypes.uint8 else truth  # as in PyTorch


@op
def all(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether every value over `dim` is non-zero."""
    return _truth("all", input, dim, keepdim)


@op
def any(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether some value over `dim` is non-zero."""
    return _truth("any", input, dim, keepdim)
