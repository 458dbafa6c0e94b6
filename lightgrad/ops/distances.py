"""Distances between vectors, and limits on their lengths."""

from __future__ import annotations

import math
from typing import Any

from lightgrad._core.ops import slicing
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops.arguments import (
    broadcast_shape,
    check_alike,
    existing_axis,
    expect_floating,
    promoted_pair,
)
from lightgrad.ops.basics import BuiltinOp, widened
from lightgrad.ops.elementwise import rounded_once
from lightgrad.ops.reduce import norm
from lightgrad.tensor import Tensor

_BLOCK = 2**18  # differences at a time, which stay in the cache
_FEW_ROWS = 25  # up to which PyTorch subtracts
_BY_PRODUCT = {
    "use_mm_for_euclid_dist_if_necessary": _FEW_ROWS,
    "use_mm_for_euclid_dist": -1,
    "donot_use_mm_for_euclid_dist": math.inf,
}


@op
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The p-norm of input - other."""
    a, b = map(widened, promoted_pair("dist", input, other))
    return rounded_once(norm(a - b, p), input, other)


def _blocks(x: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    """A few rows of `x` at a time, each with an axis for the rows of `b`."""
    return x.unsqueeze(-2).split(max(_BLOCK // max(b.numel(), 1), 1), -3)


class Distances(BuiltinOp):
    """Of operands with one batch shape. No pass holds all the differences."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, p: float) -> Tensor:
        ctx.p = p
        ctx.save_for_backward(a, b)
        return slicing.cat([norm(rows - b.unsqueeze(-3), p, -1) for rows in _blocks(a, b)], -2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        (a, b), p = ctx.saved_tensors, ctx.p
        by_a, by_b = [], b.new_zeros(b.shape)
        for rows, weights in zip(_blocks(a, b), _blocks(grad, b), strict=True):
            gaps = rows - b.unsqueeze(-3)
            pulls = weights.mT * _norm_slopes(gaps, p)
            by_a.append(pulls.sum(-2))
            by_b = by_b - pulls.sum(-3)
        return slicing.cat(by_a, -2), by_b, None


def _norm_slopes(x: Tensor, p: float) -> Tensor:
    if p in (0, 1):
        return x.sign() * p
    lengths = norm(x, p, -1, True)
    if p == math.inf:
        return x.sign() * (x.abs() == lengths)
    lengths = lengths.masked_fill(lengths == 0, 1)
    return x / lengths if p == 2 else x.sign() * (x.abs() / lengths).masked_fill(x == 0, 1) ** (p - 1)


class RootOfPositive(BuiltinOp):
    """The square root, which is 0 with a gradient of 0 where rounding has left nothing or less."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        roots = x.relu().sqrt()
        ctx.save_for_backward(roots)
        return roots

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        roots: Tensor = ctx.saved_tensors[0]
        return grad / (2 * roots).masked_fill(roots == 0, math.inf)


@op(method=False)
def cdist(
    x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Tensor:
    """The p-norm distances between the rows of (..., m, k) and of (..., n, k), as (..., m, n)."""
    check_alike("cdist", expect_floating("cdist", x1), x2)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(
            f"cdist: needs rows of one length, got shapes {tuple(x1.shape)} and {tuple(x2.shape)}"
        )
    if not p >= 0 or compute_mode not in _BY_PRODUCT:
        raise ArgumentError(f"cdist: needs p >= 0 and a known compute_mode, got {p} and {compute_mode!r}")
    batch, a, b = broadcast_shape("cdist", x1.shape[:-2], x2.shape[:-2]), widened(x1), widened(x2)
    if p != 2 or max(a.shape[-2], b.shape[-2]) <= _BY_PRODUCT[compute_mode]:
        return Distances.apply(a.expand(*batch, -1, -1), b.expand(*batch, -1, -1), p).to(x1.dtype)
    # One product gives |a|^2 - 2 a.b + |b|^2.
    a_squared, b_squared = ((x * x).sum(-1, True) for x in (a, b))
    left = slicing.cat([-2 * a, a_squared, a.new_ones(a_squared.shape)], -1)
    right = slicing.cat([b, b.new_ones(b_squared.shape), b_squared], -1)
    return RootOfPositive.apply(left @ right.mT).to(x1.dtype)


@op(in_place=True)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scales down each slice along `dim` whose p-norm is above `maxnorm`."""
    axis = existing_axis("renorm", input, dim)
    if not (p > 0 and maxnorm >= 0 and input.ndim > 1):
        raise ArgumentError(
            f"renorm: needs p > 0, maxnorm >= 0 and 2 dimensions, got {p}, {maxnorm} and {input.ndim}"
        )
    lengths = norm(widened(input), p, [own for own in range(input.ndim) if own != axis], True)
    return (input * (maxnorm / (lengths + 1e-7)).where(lengths > maxnorm, 1)).to(input.dtype)
