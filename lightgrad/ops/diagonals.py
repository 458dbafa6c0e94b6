"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator

from lightgrad._core.ops import elementwise
from lightgrad._core.ops.linalg import lower_mask
from lightgrad._core.ops.slicing import diagonal as diagonal_view
from lightgrad._core.tensor.shapes import axis_index
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Tensor


@op
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices, in the axes `dim1` and `dim2`, with the input's last axis on a diagonal."""
    if expect_tensor("diag_embed", input).ndim == 0:
        raise ShapeError("diag_embed: needs at least 1 dimension, got shape ()")
    axes = sorted(axis_index("diag_embed", dim, input.ndim + 1) for dim in (dim1, dim2))
    if axes[0] == axes[1]:
        raise ArgumentError(f"diag_embed: dim1 {dim1} and dim2 {dim2} are the same axis")
    shape = list(input.shape[:-1])
    for axis in axes:
        shape.insert(axis, input.shape[-1] + abs(offset))
    matrices = input.new_zeros(shape)
    diagonal_view(matrices, offset, dim1, dim2).copy_(input)
    return matrices


@op
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix with a vector on a diagonal, or a copy of a diagonal of a matrix."""
    if expect_tensor("diag", input).ndim not in (1, 2):
        raise ShapeError(f"diag: needs a vector or a matrix, got shape {tuple(input.shape)}")
    return diag_embed(input, diagonal) if input.ndim == 1 else diagonal_view(input, diagonal).clone()


@op
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if expect_tensor("trace", input).ndim != 2:
        raise ShapeError(f"trace: needs a matrix, got shape {tuple(input.shape)}")
    return diagonal_view(input).sum()


@op(in_place=True)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeroes what is above a diagonal of the last two axes."""
    return elementwise.where(lower_mask("tril", input, operator.index(diagonal)), input, False)


@op(in_place=True)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeroes what is below a diagonal of the last two axes."""
    return elementwise.where(lower_mask("triu", input, operator.index(diagonal) - 1), False, input)
