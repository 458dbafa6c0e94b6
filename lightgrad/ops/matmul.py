"""The special cases of `matmul` that PyTorch names."""

from __future__ import annotations

import math
from collections.abc import Callable

from lightgrad._core.ops import elementwise
from lightgrad._core.ops import matmul as compiled
from lightgrad._declaring import op
from lightgrad.errors import ShapeError
from lightgrad.ops.arguments import (
    broadcast_shape,
    check_alike,
    in_common_dtype,
    is_constant,
    leading_factors,
)
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.tensor import Number, Tensor

matmul = op(compiled.matmul)


def _check_dimensions(op: str, a: Tensor, b: Tensor, expected: tuple[int, int]) -> None:
    if (expect_tensor(op, a).ndim, expect_tensor(op, b).ndim) != expected:
        raise ShapeError(
            f"{op}: needs a {expected[0]}-D and a {expected[1]}-D tensor, got shapes {tuple(a.shape)} and "
            f"{tuple(b.shape)}"
        )


@op
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    _check_dimensions("dot", input, tensor, (1, 1))
    return input @ tensor


@op
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """A matrix times a vector."""
    _check_dimensions("mv", input, vec, (2, 1))
    return input @ vec


@op
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    _check_dimensions("mm", input, mat2, (2, 2))
    return input @ mat2


def _ignored(x: Tensor) -> Tensor:
    """Zeros, which give `x` a gradient of zeros."""
    return x.masked_fill(x.new_ones((), dtype=bool), 0)


def _added_to(
    op: str, x: Tensor, multiply: Callable[..., Tensor], a: Tensor, b: Tensor, beta: Number, alpha: Number
) -> Tensor:
    check_alike(op, x, a)
    check_alike(op, x, b)
    a, b, addend = widened(a), widened(b), widened(x)
    is_skipped = is_constant(op, alpha, 0) and op != "addr"
    product = multiply(_ignored(a), _ignored(b)) if is_skipped else multiply(a, b)
    if broadcast_shape(op, x.shape, product.shape) != product.shape:
        raise ShapeError(f"{op}: input {tuple(x.shape)} does not broadcast to {tuple(product.shape)}")
    if not x.is_floating_point():
        alpha, beta = (x.new_full((), factor).item() for factor in (alpha, beta))
    if is_constant(op, beta, 0):
        if not x.requires_grad:
            return (product if is_constant(op, alpha, 1) else product * alpha).to(x.dtype)
        addend = _ignored(addend)
    elif not is_constant(op, beta, 1):
        addend = addend * beta
    return elementwise.add(addend, product, alpha=alpha).to(x.dtype)


def _check_batches(op: str, a: Tensor, b: Tensor) -> None:
    _check_dimensions(op, a, b, (3, 3))
    if (len(a), a.shape[2]) != b.shape[:2]:
        sizes = f"{len(a)} != {len(b)}" if len(a) != len(b) else f"{a.shape[2]} != {b.shape[1]}"
        raise ShapeError(f"{op}: shapes {tuple(a.shape)} and {tuple(b.shape)} do not align: {sizes}")


@op
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    _check_batches("bmm", input, mat2)
    return input @ mat2


@op(aliases=("ger",))
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The outer product of two vectors."""
    _check_dimensions("outer", input, vec2, (1, 1))
    return input.unsqueeze(1) * vec2


@op(in_place=True)
@leading_factors("beta", "alpha")
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """beta * input + alpha * (mat1 @ mat2). A term whose factor is 0 has no effect, even if it holds NaN."""
    _check_dimensions("addmm", mat1, mat2, (2, 2))
    return _added_to("addmm", input, compiled.matmul, mat1, mat2, beta, alpha)


@op(in_place=True)
@leading_factors("beta", "alpha")
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`addmm` for a matrix and a vector."""
    _check_dimensions("addmv", mat, vec, (2, 1))
    return _added_to("addmv", input, compiled.matmul, mat, vec, beta, alpha)


@op(in_place=True)
@leading_factors("beta", "alpha")
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`addmm` for an outer product, whose NaNs stay even if `alpha` is 0."""
    _check_dimensions("addr", vec1, vec2, (1, 1))
    x, a, b = in_common_dtype([expect_tensor("addr", input), vec1, vec2])
    return _added_to("addr", x, outer, a, b, beta, alpha)


@op(in_place=True)
@leading_factors("beta", "alpha")
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`addmm` for batches of matrices."""
    _check_batches("baddbmm", batch1, batch2)
    return _added_to("baddbmm", input, compiled.matmul, batch1, batch2, beta, alpha)


@op(in_place=True)
@leading_factors("beta", "alpha")
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`addmm` for the sum of a batch's products."""
    _check_batches("addbmm", batch1, batch2)
    rows, columns = batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1)
    return _added_to("addbmm", input, compiled.matmul, rows, columns, beta, alpha)


@op
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The inner products along the last axes, for every pair of positions in the others."""
    if not (expect_tensor("inner", input).ndim and expect_tensor("inner", other).ndim):
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise ShapeError(f"inner: shapes {tuple(input.shape)} and {tuple(other.shape)} end differently")
    rows = other.reshape(math.prod(other.shape[:-1]), other.shape[-1])
    return (input @ rows.T).reshape((*input.shape[:-1], *other.shape[:-1]))


@op
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block `element * other` for each element of the input."""
    ndim = max(expect_tensor("kron", input).ndim, expect_tensor("kron", other).ndim)
    a, b = ((1,) * (ndim - x.ndim) + x.shape for x in (input, other))
    blocks = input.reshape([n for size in a for n in (size, 1)])
    within = other.reshape([n for size in b for n in (1, size)])
    return (blocks * within).reshape([m * n for m, n in zip(a, b, strict=True)])
