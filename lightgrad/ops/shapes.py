"""Splitting, stacking, repeating and reordering, built from the compiled views."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lightgrad._core.ops import elementwise, slicing, views
from lightgrad._core.shapes import axis_index, int_arguments
from lightgrad.errors import ArgumentError, OutOfRangeError, ShapeError
from lightgrad.ops.arrays import expect_tensor, from_array

if TYPE_CHECKING:
    from lightgrad.tensor import Tensor


def existing_axis(op: str, x: Tensor, dim: int) -> int:
    if expect_tensor(op, x).ndim == 0:
        raise OutOfRangeError(f"{op}: a 0-d tensor has no dim {dim}")
    return axis_index(op, dim, x.ndim)


def numel(input: Tensor) -> int:
    """The number of elements."""
    return expect_tensor("numel", input).numel()


def t(input: Tensor) -> Tensor:
    """The transpose of a matrix; a vector or a scalar as it is."""
    if expect_tensor("t", input).ndim > 2:
        raise ShapeError(f"t: needs at most 2 dimensions, got shape {tuple(input.shape)}")
    return views.transpose(input, 0, -1)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view of the input, broadcast to `size`."""
    return views.expand(input, size)


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Splits one axis into several. One size may be -1."""
    axis = existing_axis("unflatten", input, dim)
    length, known = input.shape[axis], math.prod(size for size in sizes if size != -1)
    parts = [length // known if size == -1 and known else size for size in sizes]
    if not parts or list(sizes).count(-1) > 1 or min(parts) < 0 or math.prod(parts) != length:
        raise ShapeError(
            f"unflatten: sizes {tuple(sizes)} do not multiply to {length}, the size of dim {dim}"
        )
    return input.reshape((*input.shape[:axis], *parts, *input.shape[axis + 1 :]))


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    if not isinstance(tensors, tuple | list):
        raise TypeError(f"stack: expected a list or tuple of tensors, got {type(tensors).__name__}")
    shapes = {tuple(expect_tensor("stack", x).shape) for x in tensors}
    if len(shapes) != 1:
        raise ShapeError(f"stack: needs one or more tensors of one shape, got shapes {sorted(shapes)}")
    axis = axis_index("stack", dim, tensors[0].ndim + 1)
    return slicing.cat([x.unsqueeze(axis) for x in tensors], axis)


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces along `dim`: of one size (the last may be shorter), or of the sizes given."""
    length = tensor.shape[existing_axis("split", tensor, dim)]
    if isinstance(split_size_or_sections, Sequence):
        sizes = list(split_size_or_sections)
    elif (size := operator.index(split_size_or_sections)) > 0 and length:
        sizes = [min(size, length - start) for start in range(0, length, size)]
    else:
        sizes = [min(size, 0)]
    if sum(sizes) != length or any(size < 0 for size in sizes):
        raise ShapeError(f"split: cannot cut dim {dim} of size {length} by {split_size_or_sections}")
    starts = itertools.accumulate(sizes, initial=0)
    return tuple(slicing.narrow(tensor, dim, start, size) for start, size in zip(starts, sizes, strict=False))


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of equal size along `dim`; the last may be shorter."""
    length = input.shape[existing_axis("chunk", input, dim)]
    if chunks < 1:
        raise ArgumentError(f"chunk: chunks must be at least 1, got {chunks}")
    return split(input, -(-length // chunks) if length else [0] * chunks, dim)


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """The views at each index along `dim`."""
    axis = existing_axis("unbind", input, dim)
    return tuple(slicing.select(input, axis, index) for index in range(input.shape[axis]))


def flip(input: Tensor, *axes: Any, dims: Sequence[int] | None = None) -> Tensor:
    """A copy with the order reversed along `dims`."""
    ndim = expect_tensor("flip", input).ndim
    flipped = [axis_index("flip", dim, ndim) for dim in int_arguments("flip", "dims", axes, dims)]
    if len(set(flipped)) != len(flipped):
        raise ArgumentError(f"flip: a dim appears twice in {flipped}")
    return input[tuple(slice(None, None, -1 if axis in flipped else 1) for axis in range(ndim))].clone()


def repeat_interleave(input: Tensor, repeats: int | Tensor, dim: int | None = None) -> Tensor:
    """Repeats each element along `dim`, or of the flattened tensor: equally often, or by a vector of counts."""
    x = expect_tensor("repeat_interleave", input).flatten() if dim is None else input
    axis = existing_axis("repeat_interleave", x, dim or 0)
    counts = np.asarray(repeats)
    if (
        counts.dtype.kind not in "iu"
        or counts.shape not in ((), (1,), (x.shape[axis],))
        or (counts < 0).any()
    ):
        raise ArgumentError(f"repeat_interleave: {repeats} are not counts for {x.shape[axis]} elements")
    if counts.size != 1:
        return x[(slice(None),) * axis + (np.repeat(np.arange(x.shape[axis]), counts),)]
    shape = (*x.shape[: axis + 1], counts.item(), *x.shape[axis + 1 :])
    return x.unsqueeze(axis + 1).expand(shape).clone().flatten(axis, axis + 1)


def _lower_mask(op: str, x: Tensor, diagonal: int) -> Tensor:
    if expect_tensor(op, x).ndim < 2:
        raise ShapeError(f"{op}: needs at least 2 dimensions, got shape {tuple(x.shape)}")
    rows, columns = x.shape[-2:]
    return from_array(np.tri(rows, columns, max(-rows, min(operator.index(diagonal), columns)), dtype=bool))


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeroes what is above a diagonal of the last two axes."""
    return elementwise.where(_lower_mask("tril", input, diagonal), input, False)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeroes what is below a diagonal of the last two axes."""
    return elementwise.where(_lower_mask("triu", input, diagonal - 1), False, input)
