"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import Any

from lightgrad._core.kernels.dtypes import dtype as DType
from lightgrad._core.ops import elementwise
from lightgrad._core.ops.linalg import lower_mask
from lightgrad._core.ops.slicing import diagonal as diagonal_view
from lightgrad._core.ops.slicing import stack
from lightgrad._core.tensor.shapes import axis_index
from lightgrad._declaring import method, op
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.creation import arange
from lightgrad.ops.shapes import repeat_interleave
from lightgrad.tensor import Number, Tensor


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


@op
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix with all the input's elements on a diagonal."""
    return diag_embed(expect_tensor("diagflat", input).flatten(), offset)


@method
def fill_diagonal_(self: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Fills the places whose indices are all equal. With `wrap`, it starts again in a tall matrix."""
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise ShapeError(f"fill_diagonal_: needs a matrix or equal sizes, got shape {tuple(self.shape)}")
    for part in self.split(self.shape[1] + 1) if wrap else [self]:
        while part.ndim > 1:
            part = diagonal_view(part)
        part.fill_(fill_value)
    return self


def _triangle(
    op: str, row: int, col: int, offset: int, dtype: DType | None, options: dict[str, Any]
) -> Tensor:
    """Takes time for the result alone, which can be far smaller than the matrix."""
    if min(row, col) < 0:
        raise ArgumentError(f"{op}: the sizes must not be negative, got {row} and {col}")
    is_lower = op == "tril_indices"
    first, end = (min(max(-offset, 0), row), row) if is_lower else (0, max(min(col - offset, row), 0))
    rows = arange(first, end, **options)
    stops = (rows + (offset + 1)).clamp(max=col) if is_lower else rows.new_full(rows.shape, col)
    counts = stops if is_lower else col - (rows + offset).clamp(min=0)
    owners = repeat_interleave(counts)
    columns = arange(len(owners), **options) + (stops - counts.cumsum(0))[owners]
    return stack([rows[owners], columns]).to(dtype=dtype)


@op(method=False)
def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType | None = None, **options: Any
) -> Tensor:
    """The places that `tril` keeps in a (row, col) matrix, as (2, count)."""
    return _triangle("tril_indices", row, col, offset, dtype, options)


@op(method=False)
def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType | None = None, **options: Any
) -> Tensor:
    """The places that `triu` keeps in a (row, col) matrix, as (2, count)."""
    return _triangle("triu_indices", row, col, offset, dtype, options)


@op(method=False)
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row for each element of a vector, with its powers from `N` - 1 down to 0, or up."""
    if expect_tensor("vander", x).ndim != 1 or (N or 0) < 0:
        raise ShapeError(f"vander: needs a vector and N >= 0, got shape {tuple(x.shape)} and {N}")
    factors = x[:, None].repeat(1, len(x) if N is None else N)
    factors[:, :1] = 1
    return factors.cumprod(1) if increasing else factors.cumprod(1).flip(1)
