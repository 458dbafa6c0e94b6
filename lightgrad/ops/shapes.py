"""Splitting, stacking, repeating and reordering, built from the compiled views."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import slicing, views
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._core.tensor.shapes import int_arguments
from lightgrad._declaring import method, op
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.interop.data import as_tensor
from lightgrad.ops.arguments import (
    as_tuple,
    at_least_vector,
    broadcast_shape,
    check_alike,
    distinct_axes,
    existing_axis,
    expect_tensors,
)
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.creation import arange
from lightgrad.tensor import Tensor

clone = op(views.clone)
flatten = op(views.flatten)
permute = op(views.permute)
reshape = op(views.reshape)
squeeze = op(views.squeeze)
transpose = op(views.transpose, aliases=("swapdims",))
unsqueeze = op(views.unsqueeze)
cat = op(slicing.cat, method=False, aliases=("concat", "concatenate"))
stack = op(slicing.stack, method=False)
split = op(slicing.split, method=False)
chunk = op(slicing.chunk, aliases=("unsafe_chunk",))
unbind = op(slicing.unbind)
diagonal = op(slicing.diagonal)
narrow = op(slicing.narrow)
select = op(slicing.select)
view = method(views.view)
expand = method(views.expand)
contiguous = method(views.contiguous)
detach = op(views.detach)


@op(method=False)
def numel(input: Tensor) -> int:
    """The number of elements."""
    return expect_tensor("numel", input).numel()


@op
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes are equal."""
    return expect_tensor("is_same_size", input).shape == expect_tensor("is_same_size", other).shape


@op
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix; a vector or a scalar as it is."""
    if expect_tensor("t", input).ndim > 2:
        raise ShapeError(f"t: needs at most 2 dimensions, got shape {tuple(input.shape)}")
    return views.transpose(input, 0, -1)


@op
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view of the input, broadcast to `size`."""
    return views.expand(input, size)


@op(aliases=("moveaxis",))
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with the axes `source` moved to `destination`, and the others in their old order."""
    moved, places = distinct_axes("movedim", input, source), distinct_axes("movedim", input, destination)
    if len(moved) != len(places):
        raise ArgumentError(f"movedim: source {source} and destination {destination} differ in length")
    order = [axis for axis in range(input.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return views.permute(input, order[: input.ndim])


@op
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


@op
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose`, as NumPy spells it."""
    return views.transpose(input, axis0, axis1)


@op
def ravel(input: Tensor) -> Tensor:
    """A contiguous vector of all elements: a view if the input is contiguous."""
    return expect_tensor("ravel", input).contiguous().view(input.numel())


@op
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A copy of `narrow`."""
    return slicing.narrow(input, dim, start, length).clone()


@method
def sum_to_size(self: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """The reverse of `expand`: sums over the axes along which `size` would broadcast."""
    shape = int_arguments("sum_to_size", "size", sizes, size)
    if min(shape, default=0) < 0 or broadcast_shape("sum_to_size", shape, self.shape) != self.shape:
        raise ShapeError(f"sum_to_size: {shape} does not broadcast to {tuple(self.shape)}")
    lead = self.ndim - len(shape)
    axes = [axis for axis in range(self.ndim) if axis < lead or shape[axis - lead] != self.shape[axis]]
    return self.sum(axes).reshape(shape) if axes else self if self.ndim else self.sum()


@method
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size` elements that start every `step`. They lie along a new last axis."""
    x = at_least_vector("unfold", self)
    axis = existing_axis("unfold", x, dimension)
    if not (0 <= operator.index(size) <= x.shape[axis] and operator.index(step) > 0):
        raise ArgumentError(
            f"unfold: cannot take windows of {size} every {step} from {x.shape[axis]} elements"
        )
    if self.ndim == 0:
        return x[:size]
    if x.requires_grad and is_grad_enabled():
        x = x.contiguous()  # the gradient of `as_strided` needs a dense tensor
    shape, strides = [*x.shape, size], [*x.stride(), x.stride(axis)]
    shape[axis] = (x.shape[axis] - size) // step + 1
    strides[axis] *= min(step, x.shape[axis])
    return x.as_strided(shape, strides)


@op(method=False)
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Views that spread vector i along axis i of a grid. `indexing="xy"` swaps the first two axes."""
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    vectors = expect_tensors("meshgrid", given)
    if indexing not in (None, "ij", "xy"):
        raise ArgumentError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    for x in vectors:
        check_alike("meshgrid", vectors[0], x)
        if x.ndim > 1:
            raise ShapeError(f"meshgrid: needs 0-d or 1-D tensors, got shape {tuple(x.shape)}")
    shape = [x.numel() for x in vectors]
    grids = [
        x.reshape(x.numel(), *[1] * (len(shape) - 1 - axis)).expand(shape) for axis, x in enumerate(vectors)
    ]
    return tuple(grid.transpose(0, 1) if indexing == "xy" and grid.ndim > 1 else grid for grid in grids)


@op
def flip(input: Tensor, *axes: Any, dims: Sequence[int] | None = None) -> Tensor:
    """A copy with the order reversed along `dims`."""
    flipped = distinct_axes("flip", input, int_arguments("flip", "dims", axes, dims))
    return input[tuple(slice(None, None, -1 if axis in flipped else 1) for axis in range(input.ndim))].clone()


@method
def __reversed__(self: Tensor) -> Tensor:
    return flip(self, 0)


@op
def flipud(input: Tensor) -> Tensor:
    """`flip` of the first axis."""
    return flip(input, existing_axis("flipud", input, 0))


@op
def fliplr(input: Tensor) -> Tensor:
    """`flip` of the second axis."""
    return flip(input, existing_axis("fliplr", input, 1))


@op
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy after `k` quarter turns from the first of `dims` toward the second."""
    axes, turns = distinct_axes("rot90", input, dims), operator.index(k) % 4
    if len(axes) != 2:
        raise ArgumentError(f"rot90: needs two dims, got {dims}")
    return flip(input.transpose(*axes) if turns % 2 else input, [[], axes[:1], axes, axes[1:]][turns])


@op
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """Shifts elements along `dims`, or in the flattened tensor. What leaves one end enters at the other."""
    x, axes = expect_tensor("roll", input), () if dims is None else as_tuple(dims)
    if not axes:
        x, axes = x.flatten(), (0,)
    if len(as_tuple(shifts)) != len(axes):
        raise ArgumentError(f"roll: shifts {shifts} and dims {dims} differ in length")
    for shift, dim in zip(as_tuple(shifts), axes, strict=True):
        length = x.shape[existing_axis("roll", x, dim)]
        tail = operator.index(shift) % max(length, 1)
        x = slicing.cat([x.narrow(dim, length - tail, tail), x.narrow(dim, 0, length - tail)], dim)
    return x.reshape(input.shape)


def _copies_along(x: Tensor, axis: int, count: int, *, each: bool) -> Tensor:
    """`count` copies of each element of an axis in turn, or of the whole axis."""
    place = axis + 1 if each else axis
    shape = (*x.shape[:place], count, *x.shape[place:])
    return x.unsqueeze(place).expand(shape).clone().flatten(axis, axis + 1)


def _tiled(op: str, x: Tensor, counts: tuple[int, ...]) -> Tensor:
    if len(counts) < x.ndim or min(counts, default=0) < 0:
        raise ArgumentError(f"{op}: {counts} are not counts for the axes of shape {tuple(x.shape)}")
    x = x[(None,) * (len(counts) - x.ndim)]
    repeated = [axis for axis, count in enumerate(counts) if count != 1]
    for axis in reversed(repeated):
        x = _copies_along(x, axis, counts[axis], each=False)
    return x if repeated else x.clone()


@method
def repeat(input: Tensor, *counts: Any, repeats: Sequence[int] | None = None) -> Tensor:
    """Copies of the whole tensor, so many along each axis. Extra counts add axes in front."""
    return _tiled(
        "repeat", expect_tensor("repeat", input), int_arguments("repeat", "repeats", counts, repeats)
    )


@op
def tile(input: Tensor, *counts: Any, dims: Sequence[int] | None = None) -> Tensor:
    """Like `repeat`, but counts that are left out in front are 1."""
    given = int_arguments("tile", "dims", counts, dims)
    return _tiled("tile", input, (1,) * (expect_tensor("tile", input).ndim - len(given)) + given)


@op
def repeat_interleave(
    input: Tensor,
    repeats: int | Tensor | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeats each element along `dim`, or of the flattened tensor: equally often, or by a vector of counts.

    Given only counts, it repeats their positions.
    """
    op = "repeat_interleave"
    if repeats is None:
        input, repeats = (
            arange(expect_tensor(op, input).numel(), dtype=input.dtype, device=input.device),
            input,
        )
    x = expect_tensor(op, input).flatten() if dim is None else input
    axis, counts = existing_axis(op, x, dim or 0), as_tensor(repeats)
    if counts.dtype not in (dtypes.int32, dtypes.int64):
        raise DTypeError(f"{op}: the counts must be int64 or int32, not {counts.dtype}")
    if counts.shape not in ((), (1,), (x.shape[axis],)) or (counts < 0).any():
        raise ArgumentError(f"{op}: {repeats} are not counts for {x.shape[axis]} elements")
    if counts.numel() == 1:
        result = _copies_along(x, axis, int(counts), each=True)
    else:
        # Each element's copies end where a mark is, so the marks so far count the elements that are done.
        ends = counts.cumsum(0)
        marks = ends.new_zeros(int(counts.sum()) + 1).index_add_(0, ends, ends.new_ones(ends.shape))
        result = x.index_select(axis, marks[:-1].cumsum(0))
    if output_size not in (None, result.shape[axis]):
        raise ShapeError(f"{op}: output_size is {output_size}, but the counts come to {result.shape[axis]}")
    return result


@method
def view_as(self: Tensor, other: Tensor) -> Tensor:
    return views.view(self, expect_tensor("view_as", other).shape)


@method
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    return views.reshape(self, expect_tensor("reshape_as", other).shape)


@method
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    return views.expand(self, expect_tensor("expand_as", other).shape)


@method(name="split")
def _split_method(self: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces along `dim`: of one size, or of those given."""
    return split(self, split_size, dim)


@method
def ndimension(self: Tensor) -> int:
    return self.ndim


_nelement = method(numel, name="nelement")
