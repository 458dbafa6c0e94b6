"""Launches kernels/index.cu."""

from __future__ import annotations

import cupy

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._launch import WHOLE_PACKS, Kernel, Variant, thread_each
from lightgrad.cuda._memory import as_cupy, index_guard
from lightgrad.cuda._views import Axis, DType, Sizes, View, merged_axes, pack_lanes, row_major_strides, wide

_VARIANTS: list[Variant] = [*WHOLE_PACKS, (dtypes.int64, 1), (dtypes.float32, 1), (dtypes.float64, 1)]
_locate = Kernel("index.cu", "locate", [()])
_take = Kernel("index.cu", "take", _VARIANTS)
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


def put(table: View, picked: View, offsets: View, axis: int, span: int, adding: bool) -> None:
    if picked.size == 0:
        return
    sorter = cupy.ascontiguousarray(cupy.argsort(as_cupy(offsets), axis=axis, kind="stable"))
    order = offsets._replace(address=sorter.data.ptr, owner=sorter)
    dtype, lanes = _variant(table, picked, offsets, axis)
    layouts = _layouts(table, picked, offsets, axis, span, lanes)
    along = picked.shape[axis], offsets.strides[axis], picked.strides[axis]
    _put[dtype, lanes](
        thread_each(picked.size // lanes), *layouts, table, picked, offsets, order, *along, adding
    )
