"""Launches kernels/index.cu."""

from __future__ import annotations

import cupy

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._launch import Kernel, Variant, thread_each
from lightgrad.cuda._memory import as_cupy, index_guard
from lightgrad.cuda._views import Axis, Sizes, View, merged_axes, row_major_strides, wide

_COMPUTED: list[Variant] = [(dtypes.int64,), (dtypes.float32,), (dtypes.float64,)]
_locate = Kernel("index.cu", "locate", [()])
_take = Kernel("index.cu", "take", _COMPUTED)
_put = Kernel("index.cu", "put", [(dtypes.int64,), (dtypes.float64,)])


def locate(offsets: View, outer: View | None, index: View, size: int, from_end: bool, complaint: str) -> None:
    guard = index_guard(complaint, size, -size if from_end else 0)
    _locate[()](thread_each(index.size), offsets, outer, index, guard, index.size)


def _layouts(
    table: View, picked: View, offsets: View, axis: int, span: int
) -> tuple[tuple[Axis, ...], tuple[Axis, ...]]:
    """`items` and `places` of the kernels."""

    def standing(strides: Sizes, axes: int) -> Sizes:
        return (*strides[:axis], 0, *strides[axis + axes :])

    shape, spanned = picked.shape, table.shape[axis : axis + span]
    steps = standing(picked.strides, 1), standing(table.strides, span), offsets.broadcast_strides(len(shape))
    return (
        merged_axes(shape, row_major_strides(shape), *steps),
        merged_axes(spanned, row_major_strides(spanned), table.strides[axis : axis + span]),
    )


def take(picked: View, table: View, offsets: View, axis: int, span: int) -> None:
    items, places = _layouts(table, picked, offsets, axis, span)
    _take[wide(table.dtype)](thread_each(picked.size), items, places, picked, table, offsets)


def put(table: View, picked: View, offsets: View, axis: int, span: int, adding: bool) -> None:
    if picked.size == 0:
        return
    sorter = cupy.ascontiguousarray(cupy.argsort(as_cupy(offsets), axis=axis, kind="stable"))
    order = offsets._replace(address=sorter.data.ptr, owner=sorter)
    items, places = _layouts(table, picked, offsets, axis, span)
    along = picked.shape[axis], row_major_strides(offsets.shape)[axis], picked.strides[axis]
    _put[dtypes.float64 if table.dtype.is_floating_point else dtypes.int64](
        thread_each(picked.size), items, places, table, picked, offsets, order, *along, adding
    )
