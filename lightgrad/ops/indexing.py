"""Indexing by integer arrays and masks, reading and writing, and `gather`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lightgrad._core import dtypes, factories
from lightgrad._core.interop import numpy_view
from lightgrad._core.ops import writes
from lightgrad._core.shapes import axis_index
from lightgrad.errors import DTypeError, OutOfRangeError, ShapeError
from lightgrad.ops.arrays import Array, ArrayOp, expect_tensor, from_array, to_array, widened
from lightgrad.ops.creation import as_tensor, is_tensor

if TYPE_CHECKING:
    from lightgrad.tensor import Tensor

# A NumPy index of whole slices and of arrays that nobody else can change.
Selection: TypeAlias = "tuple[slice | Array, ...]"


class Take(ArrayOp):
    @staticmethod
    def forward(ctx: Any, x: Tensor, selection: Selection) -> Tensor:
        ctx.shape, ctx.selection = x.shape, selection
        return from_array(numpy_view(x)[selection])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return SpreadSum.apply(grad, ctx.selection, ctx.shape), None


class SpreadSum(ArrayOp):
    """Adds values into zeros at the selected places: the adjoint of Take."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, selection: Selection, shape: tuple[int, ...]) -> Tensor:
        ctx.selection = selection
        # In float64, because a place may get a long run of additions.
        total = factories.zeros(shape, dtype=dtypes.float64)
        np.add.at(numpy_view(total), selection, to_array(widened(values).double()))
        return total.to(values.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return Take.apply(grad, ctx.selection), None, None


class Put(ArrayOp):
    """A copy of x with `values`, of the selection's shape, in the selected places. The last write wins."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Tensor, selection: Selection) -> Tensor:
        writers = np.arange(values.numel()).reshape(values.shape)
        last_writer = np.full(x.shape, -1)
        last_writer[selection] = writers
        ctx.selection = selection
        ctx.overwritten, ctx.lost = (
            from_array(last_writer >= 0),
            from_array(last_writer[selection] != writers),
        )
        result = x.clone()
        numpy_view(result)[selection] = numpy_view(values)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        return (
            grad.masked_fill(ctx.overwritten, 0),
            Take.apply(grad, ctx.selection).masked_fill(ctx.lost, 0),
            None,
        )


def _as_index_array(item: Any) -> Array | None:
    """A private int64 or bool array for an advanced index; None for an int, a slice, None or Ellipsis."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return None
    values = np.array(numpy_view(item) if is_tensor(item) else item)
    if values.dtype == np.bool_ or (is_tensor(item) and item.dtype is dtypes.uint8):
        return values.astype(bool, copy=False)
    if values.dtype.kind not in "iu" and not (isinstance(item, list | tuple) and values.size == 0):
        raise OutOfRangeError(
            f"index: expected integers, slices, None, Ellipsis, or integer or bool arrays, got "
            f"{type(item).__name__} of {values.dtype}"
        )
    return values.astype(np.int64, copy=False) if values.ndim else None


def _split_index(x: Tensor, index: Any) -> tuple[Tensor, Selection]:
    """Applies the basic part of an index, first as PyTorch does, and returns what is left to select."""
    items = list(index) if isinstance(index, tuple) else [index]
    arrays = [_as_index_array(item) for item in items]
    widths = [
        array.ndim if array is not None and array.dtype == bool else int(item is not None and item is not ...)
        for item, array in zip(items, arrays, strict=True)
    ]
    basic: list[Any] = []
    selection: list[slice | Array] = []
    for item, array, width in zip(items, arrays, widths, strict=True):
        if array is not None:
            basic += [slice(None)] * width
            selection.append(array)
        elif item is None or item is Ellipsis or isinstance(item, slice):
            basic.append(item)
            selection += [slice(None)] * (x.ndim - sum(widths) if item is Ellipsis else 1)
        else:
            basic.append(int(item))
    return x[tuple(basic)], tuple(selection)


def _selected_shape(view: Tensor, selection: Selection) -> tuple[int, ...]:
    try:
        return np.broadcast_to(np.empty((), "V0"), view.shape)[selection].shape
    except IndexError as error:
        raise OutOfRangeError(f"index: {error}") from None


def take(x: Tensor, index: Any) -> Tensor:
    """x[index], for an index that holds arrays."""
    view, selection = _split_index(x, index)
    if all(isinstance(part, slice) for part in selection):
        return view
    try:
        return Take.apply(view, selection)
    except IndexError as error:
        raise OutOfRangeError(f"index: {error}") from None


def _as_source(value: Any, target: Tensor, shape: tuple[int, ...]) -> Tensor:
    source = as_tensor(value, target.dtype)
    while source.ndim > len(shape) and source.shape[0] == 1:
        source = source.squeeze(0)
    try:
        return source if source.ndim == 0 or source.shape == shape else source.expand(shape)
    except ShapeError:
        raise ShapeError(
            f"assignment: shape {tuple(source.shape)} does not broadcast to {tuple(shape)}"
        ) from None


def assign(x: Tensor, index: Any, value: Any) -> None:
    """x[index] = value"""
    view = x._view_at(index)
    if view is not None:
        view.copy_(value if isinstance(value, int | float) else _as_source(value, x, view.shape))
        return
    view, selection = _split_index(x, index)
    shape = _selected_shape(view, selection)
    source = _as_source(value, x, shape)
    if writes.begin_raw_write("assignment", view, source):
        numpy_view(view)[selection] = numpy_view(source).copy()
    else:
        view.copy_(Put.apply(view, source.expand(shape), selection))


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Picks along `dim`: for dim 1 of a matrix, out[i, j] = input[i, index[i, j]]."""
    axis = axis_index("gather", dim, expect_tensor("gather", input).ndim)
    if expect_tensor("gather", index).dtype not in (dtypes.int64, dtypes.int32):
        raise DTypeError(f"gather: the index must be int64 or int32, not {index.dtype}")
    x = input if input.ndim else input.unsqueeze(0)
    picks = np.array(numpy_view(index), np.int64, ndmin=1)
    if picks.ndim != x.ndim or any(picks.shape[i] > x.shape[i] for i in range(x.ndim) if i != axis):
        raise ShapeError(f"gather: index {tuple(index.shape)} does not fit input {tuple(input.shape)}")
    outside = picks[(picks < 0) | (picks >= x.shape[axis])]
    if outside.size:
        raise OutOfRangeError(
            f"gather: index {outside[0]} is out of range for dim {dim} of size {x.shape[axis]}"
        )
    selection = list(np.indices(picks.shape, sparse=True))
    selection[axis] = picks
    picked = Take.apply(x, tuple(selection))
    return picked if index.ndim else picked.squeeze(0)
