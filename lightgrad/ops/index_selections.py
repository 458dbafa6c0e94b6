"""Reading, overwriting and adding at selected places: the three ops behind every use of an index array."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.index import embedding, summed_rows
from lightgrad.errors import DeviceError
from lightgrad.interop.exchange import array_view
from lightgrad.ops.arrays import array_module, from_array, to_array
from lightgrad.ops.basics import BuiltinOp
from lightgrad.tensor import Array, Tensor

# An index of whole slices and of int64 arrays that are in range, on the tensor's device, and nobody else's.
Selection: TypeAlias = "tuple[slice | Array, ...]"

# With fewer elements, or shorter slices, NumPy is the quicker.
_MANY_ELEMENTS, _SHORTEST_SLICE = 4096, 4
_LONG_SUM = 64  # if one place gets more additions than this, all are made in 64 bits


def index_for(op: str, x: Tensor, index: Tensor) -> Array:
    """A private int64 copy of an index, on x's device. An index may come from the CPU."""
    if index.device != x.device and index.device.type != "cpu":
        raise DeviceError(f"{op}: the index is on {index.device}, but the tensor is on {x.device}")
    return to_array(index.to(x.device, dtypes.int64, copy=True))


def along(x: Tensor, axis: int, picks: Array) -> Selection:
    """Selects `picks` along one axis, and along each other axis the pick's own position."""
    xp, ndim = array_module(x), picks.ndim
    return tuple(
        picks if other == axis else xp.arange(size).reshape((size,) + (1,) * (ndim - other - 1))
        for other, size in enumerate(picks.shape)
    )


def _axis_of_slices(x: Tensor, shape: tuple[int, ...], selection: Selection) -> int | None:
    """The axis along which whole slices are picked, if the CPU's kernels for rows can serve."""
    axes = [axis for axis, part in enumerate(selection) if not isinstance(part, slice)]
    if len(axes) != 1 or x.is_cuda or not x.is_floating_point() or x.numel() < _MANY_ELEMENTS:
        return None
    return axes[0] if math.prod(shape) >= _SHORTEST_SLICE * shape[axes[0]] else None


def _row_numbers(selection: Selection, axis: int, size: int) -> Array:
    picks: Any = selection[axis]
    rows: Array = picks + size * (picks < 0)
    return rows


def _summed_slices(values: Tensor, selection: Selection, shape: tuple[int, ...], axis: int) -> Tensor:
    rows = _row_numbers(selection, axis, shape[axis]).ravel()
    before, after = shape[:axis], shape[axis + 1 :]
    addends = values.reshape(math.prod(before), len(rows), math.prod(after)).transpose(0, 1).flatten(1)
    if len(rows) > _LONG_SUM and array_module(values).bincount(rows).max() > _LONG_SUM:
        addends = addends.double()
    total = summed_rows(addends, from_array(rows), shape[axis]).to(values.dtype)
    return total.reshape(shape[axis], *before, *after).movedim(0, axis).contiguous().detach()


class Take(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, x: Tensor, selection: Selection) -> Tensor:
        ctx.shape, ctx.selection = x.shape, selection
        if x.is_contiguous() and _axis_of_slices(x, x.shape, selection) == 0:
            rows = from_array(_row_numbers(selection, 0, len(x)))
            picked = embedding(rows.flatten(), x.flatten(1), None)
            return picked.reshape(*rows.shape, *x.shape[1:]).detach()  # no view
        return from_array(array_view(x)[selection])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return SpreadSum.apply(grad, ctx.selection, ctx.shape), None


class SpreadSum(BuiltinOp):
    """Adds values, of the selection's shape, into zeros at the selected places: the adjoint of Take."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, selection: Selection, shape: tuple[int, ...]) -> Tensor:
        ctx.selection = selection
        if (axis := _axis_of_slices(values, shape, selection)) is not None:
            return _summed_slices(values, selection, shape, axis)
        xp, count = array_module(values), math.prod(shape)
        places = xp.arange(count).reshape(shape)[selection]  # add.at is many times faster on a flat index
        # In 64 bits, because a place may get a long run of additions.
        addends = to_array(values.double() if values.is_floating_point() else values.long()).ravel()
        total = xp.zeros(count, addends.dtype)
        xp.add.at(total, places.ravel(), addends)
        return from_array(total.reshape(shape), values.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return Take.apply(grad, ctx.selection), None, None


class Put(BuiltinOp):
    """A copy of x with `values`, of the selection's shape, in the selected places.

    Of several writes to one place, the last wins, and it alone gets the gradient.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Tensor, selection: Selection) -> Tensor:
        xp, result = array_module(x), array_view(x.clone())
        if x.device.type == "cpu" and not any(ctx.needs_input_grad):  # NumPy writes in order
            result[selection] = array_view(values)
            return from_array(result)
        places = xp.arange(x.numel()).reshape(x.shape)[selection]
        writers = xp.arange(values.numel()).reshape(values.shape)
        winner = xp.full(x.numel(), -1, xp.int64)
        xp.maximum.at(winner, places.ravel(), writers.ravel())
        winner = winner.reshape(x.shape)
        winners = winner[selection]
        result[selection] = array_view(values).ravel()[winners]
        ctx.selection = selection
        ctx.overwritten, ctx.lost = from_array(winner >= 0), from_array(winners != writers)
        return from_array(result)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        return (
            grad.masked_fill(ctx.overwritten, 0),
            Take.apply(grad, ctx.selection).masked_fill(ctx.lost, 0),
            None,
        )
