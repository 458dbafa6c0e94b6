"""NumPy's ways of lining tensors up, joining them and splitting them."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import slicing
from lightgrad._core.tensor.shapes import Size
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.interop.data import as_tensor, is_tensor
from lightgrad.ops.arguments import (
    as_tuple,
    broadcast_shape,
    existing_axis,
    expect_tensors,
    in_common_dtype,
    limited_count,
)
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.creation import arange
from lightgrad.ops.shapes import meshgrid, repeat_interleave
from lightgrad.tensor import Tensor


@op(method=False)
def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape that all of these broadcast to."""
    sizes = [tuple(map(operator.index, as_tuple(shape))) for shape in shapes]
    if min(itertools.chain(*sizes), default=0) < 0:
        raise ShapeError(f"broadcast_shapes: a size is negative in {sizes}")
    return Size(broadcast_shape("broadcast_shapes", (), *sizes))


@op(method=False)
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in the shape that they all broadcast to."""
    op = "broadcast_tensors"
    shape = broadcast_shape(op, (), *(expect_tensor(op, x).shape for x in tensors))
    return tuple(x if x.shape == shape else x.expand(shape) for x in tensors)


def _with_axes(x: Tensor, ndim: int) -> Tensor:
    """The first two axes that are lacking go in front, and the third behind."""
    while x.ndim < ndim:
        x = x.unsqueeze(0 if x.ndim < 2 else 2)
    return x


def _at_least(ndim: int, given: tuple[Any, ...]) -> Any:
    if len(given) == 1 and is_tensor(given[0]):
        return _with_axes(given[0], ndim)
    tensors = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
    return tuple(_with_axes(expect_tensor(f"atleast_{ndim}d", x), ndim) for x in tensors)


@op(method=False)
def atleast_1d(*tensors: Any) -> Any:
    """Each tensor, as a vector if it has no axes."""
    return _at_least(1, tensors)


@op(method=False)
def atleast_2d(*tensors: Any) -> Any:
    """Each tensor, as a row if it has fewer than two axes."""
    return _at_least(2, tensors)


@op(method=False)
def atleast_3d(*tensors: Any) -> Any:
    """Each tensor with three axes or more: (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1)."""
    return _at_least(3, tensors)


@op(method=False)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins vectors end to end, and matrices side by side."""
    parts = atleast_1d(expect_tensors("hstack", tensors))
    return slicing.cat(parts, 0 if parts[0].ndim == 1 else 1)


@op(method=False, aliases=("row_stack",))
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins matrices one above another. A vector counts as one row."""
    return slicing.cat(atleast_2d(expect_tensors("vstack", tensors)))


@op(method=False)
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins tensors along the third axis, after `atleast_3d`."""
    return slicing.cat(atleast_3d(expect_tensors("dstack", tensors)), 2)


@op(method=False)
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins matrices side by side. A vector counts as one column."""
    parts = expect_tensors("column_stack", tensors)
    return slicing.cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in parts], 1)


@op(method=False)
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with these along its diagonal, and zeros elsewhere. A vector counts as one row."""
    if not tensors:
        return as_tensor([[]])
    blocks = in_common_dtype(list(atleast_2d(expect_tensors("block_diag", tensors))))
    if any(x.ndim > 2 for x in blocks):
        raise ShapeError(f"block_diag: needs matrices, got shapes {[tuple(x.shape) for x in blocks]}")
    matrix = blocks[0].new_zeros([sum(x.shape[axis] for x in blocks) for axis in (0, 1)])
    row = column = 0
    for x in blocks:
        matrix[row : row + x.shape[0], column : column + x.shape[1]] = x
        row, column = row + x.shape[0], column + x.shape[1]
    return matrix


@op(method=False)
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each choice of one element from each vector."""
    if any(x.ndim != 1 for x in expect_tensors("cartesian_prod", tensors)):
        raise ShapeError(f"cartesian_prod: needs vectors, got shapes {[tuple(x.shape) for x in tensors]}")
    return slicing.stack(meshgrid(tensors), -1).flatten(0, -2) if len(tensors) > 1 else tensors[0]


@op(method=False)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` elements of a vector, in the order of `itertools`."""
    if expect_tensor("combinations", input).ndim != 1 or operator.index(r) < 0:
        raise ArgumentError(f"combinations: cannot choose {r} elements from shape {tuple(input.shape)}")
    gap = 0 if with_replacement else 1
    starts = len(input) - gap * (r - 1)  # the positions that leave room for the rest of a choice
    if r == 0 or starts <= 0:
        return input[:0].reshape((0, r) if r else (0,))
    if math.lgamma(starts + r) - math.lgamma(starts) - math.lgamma(r + 1) > math.log(2**40):
        raise ShapeError(f"combinations: there are too many ways to choose {r} of {len(input)} elements")
    rows = arange(starts, device=input.device)[:, None]
    for _ in range(limited_count("combinations", "columns", r) - 1):  # each row goes on from its last value
        counts = starts - rows[:, -1]
        parents = repeat_interleave(counts)
        values = arange(len(parents), device=input.device) + (starts - counts.cumsum(0))[parents]
        rows = slicing.cat([rows[parents], values[:, None]], 1)
    return input[rows + gap * arange(r, device=input.device)]


@op
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into pieces of these sizes."""
    return slicing.split(input, list(split_sizes), dim)


@op
def tensor_split(
    input: Tensor, indices_or_sections: Any = None, dim: int = 0, *, indices: Any = None, sections: Any = None
) -> tuple[Tensor, ...]:
    """Views of pieces along `dim`: a number of nearly equal ones, or those between some positions."""
    given = [cuts for cuts in (indices_or_sections, indices, sections) if cuts is not None]
    if len(given) != 1:
        raise TypeError("tensor_split: give either indices or sections")
    axis, cuts = existing_axis("tensor_split", input, dim), given[0]
    if is_tensor(cuts):
        if cuts.dtype is not dtypes.int64 or cuts.ndim > 1:
            raise DTypeError(f"tensor_split: the positions must be a vector of int64, got {cuts}")
        cuts = cuts.tolist()
    if isinstance(cuts, Sequence):
        before = (slice(None),) * axis
        return tuple(input[(*before, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None]))
    if limited_count("tensor_split", "pieces", operator.index(cuts)) <= 0:
        raise ArgumentError(f"tensor_split: needs at least one section, got {cuts}")
    size, longer = divmod(input.shape[axis], cuts)
    return slicing.split(input, [size + 1] * longer + [size] * (cuts - longer), axis)


def _split_evenly(op: str, x: Tensor, cuts: int | Sequence[int], axis: int, fewest_axes: int) -> Any:
    if expect_tensor(op, x).ndim < fewest_axes:
        raise ShapeError(f"{op}: needs at least {fewest_axes} dimensions, got shape {tuple(x.shape)}")
    axis = min(axis, x.ndim - 1)
    if not isinstance(cuts, Sequence) and (cuts <= 0 or x.shape[axis] % cuts):
        raise ShapeError(f"{op}: dim {axis} of shape {tuple(x.shape)} does not divide into {cuts} sections")
    return tensor_split(x, cuts, axis)


@op
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> Any:
    """`tensor_split` of the first axis. Sections must be equal."""
    return _split_evenly("vsplit", input, indices_or_sections, 0, 2)


@op
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> Any:
    """`tensor_split` of the second axis, or of a vector. Sections must be equal."""
    return _split_evenly("hsplit", input, indices_or_sections, 1, 1)


@op
def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> Any:
    """`tensor_split` of the third axis. Sections must be equal."""
    return _split_evenly("dsplit", input, indices_or_sections, 2, 3)
