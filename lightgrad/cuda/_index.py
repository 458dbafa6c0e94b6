"""Launches kernels/index.cu."""

from __future__ import annotations

import math
from typing import Any

import cupy

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._launch import WHOLE_PACKS, Kernel, Variant, thread_each
from lightgrad.cuda._memory import index_guard
from lightgrad.cuda._steps import call_on_arrays, empty
from lightgrad.cuda._views import Axis, DType, Sizes, View, merged_axes, pack_lanes, row_major_strides, wide

# Sorting by counting takes one launch, and comparisons by the square of the length.
MOST_COUNTED, MOST_COMPARISONS = 4096, 1 << 26

_VARIANTS: list[Variant] = [*WHOLE_PACKS, (dtypes.int64, 1), (dtypes.float32, 1), (dtypes.float64, 1)]
_locate = Kernel("index.cu", "locate", [()])
_take = Kernel("index.cu", "take", _VARIANTS)
_sort_by_counting = Kernel("index.cu", "sort_by_counting", [()])
_put = Kernel("index.cu", "put", _VARIANTS)


def locate(offsets: View, outer: View | None, index: View, size: int, from_end: bool, complaint: str) -> None:
    guard = index_guard(complaint, size, -size if from_end else 0)
    _locate[()](thread_each(index.size), offsets, outer, index, guard, index.size)


def _variant(table: View, picked: View, offsets: View, axis: int) -> tuple[DType, int]:
    """Slices of floats go in packs, if they are aligned."""
    sliced = axis < len(picked.shape) - 1 and offsets.shape[-1] == 1
    if sliced and table.dtype.is_floating_point and table.strides[-1] == picked.strides[-1] == 1:
        lanes = pack_lanes(table.dtype, picked.shape[-1], table, picked)
        if lanes > 1:
            return table.dtype, lanes
    return wide(table.dtype), 1


def _layouts(
    table: View, picked: View, offsets: View, axis: int, span: int, lanes: int
) -> tuple[tuple[Axis, ...], tuple[Axis, ...]]:
    """`items` and `places` of the kernels."""

    def standing(strides: Sizes, axes: int = 1) -> Sizes:
        return (*strides[:axis], 0, *strides[axis + axes :])

    shape, spanned = picked.shape, table.shape[axis : axis + span]
    arrays = [
        row_major_strides(shape),
        standing(picked.strides),
        standing(table.strides, span),
        standing(offsets.broadcast_strides(len(shape))),
        tuple(int(own == axis) for own in range(len(shape))),
    ]
    return (
        merged_axes(
            (*shape[:-1], shape[-1] // lanes), *((*steps[:-1], steps[-1] * lanes) for steps in arrays)
        ),
        merged_axes(spanned, row_major_strides(spanned), table.strides[axis : axis + span]),
    )


def take(picked: View, table: View, offsets: View, axis: int, span: int) -> None:
    dtype, lanes = _variant(table, picked, offsets, axis)
    layouts = _layouts(table, picked, offsets, axis, span, lanes)
    _take[dtype, lanes](
        thread_each(picked.size // lanes), *layouts, picked, table, offsets, offsets.strides[axis]
    )


def _stable_order(offsets: View, axis: int) -> View:
    def sort(positions: Any, keys: Any) -> None:
        positions[...] = cupy.argsort(keys, axis=axis, kind="stable")

    order, length = empty(offsets.shape, dtypes.int64), offsets.shape[axis]
    if length <= MOST_COUNTED and order.size * length <= MOST_COMPARISONS:
        stride = math.prod(offsets.shape[axis + 1 :])
        _sort_by_counting[()](thread_each(order.size), order, offsets, order.size, length, stride)
    else:
        call_on_arrays(sort, order, offsets)
    return order


def put(table: View, picked: View, offsets: View, axis: int, span: int, adding: bool) -> None:
    if picked.size == 0:
        return
    order = _stable_order(offsets, axis)
    dtype, lanes = _variant(table, picked, offsets, axis)
    layouts = _layouts(table, picked, offsets, axis, span, lanes)
    along = picked.shape[axis], offsets.strides[axis], picked.strides[axis]
    _put[dtype, lanes](
        thread_each(picked.size // lanes), *layouts, table, picked, offsets, order, *along, adding
    )
