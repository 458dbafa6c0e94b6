"""Launches kernels/index.cu."""

from __future__ import annotations

import cupy

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._launch import PACKS_OR_ELEMENTS, Kernel, block_each, thread_each
from lightgrad.cuda._memory import index_guard
from lightgrad.cuda._views import View, pack_lanes

_embedding = Kernel("index.cu", "embedding", PACKS_OR_ELEMENTS)
_embedding_backward = Kernel("index.cu", "embedding_backward", PACKS_OR_ELEMENTS)
_check_indices = Kernel("index.cu", "check_indices", [()])

_BAD_ROW = "embedding: index {index} is out of range for a table of {size} rows"


def embedding(out: View, table: View, indices: View) -> None:
    count, (table_rows, columns) = indices.size, table.shape
    lanes = pack_lanes(table.dtype, columns, out, table)
    grid, guard = block_each(count, columns // lanes), index_guard(_BAD_ROW, table_rows)
    _embedding[table.dtype, lanes](grid, out, table, indices, guard, count, columns)


def _stable_order(indices: View) -> View:
    memory = cupy.cuda.UnownedMemory(indices.address, indices.nbytes, None, 0)
    order = cupy.ndarray(indices.shape, cupy.int64, cupy.cuda.MemoryPointer(memory, 0)).argsort()
    return View(order.data.ptr, dtypes.int64, indices.shape, (1,), order)


def embedding_backward(grad_table: View, grad_out: View, indices: View, padding: int) -> None:
    count, (table_rows, columns) = indices.size, grad_table.shape
    if count == 0:
        return
    lanes = pack_lanes(grad_table.dtype, columns, grad_table, grad_out)
    grid, guard = block_each(count, columns // lanes), index_guard(_BAD_ROW, table_rows)
    _embedding_backward[grad_table.dtype, lanes](
        grid, grad_table, grad_out, indices, _stable_order(indices), guard, padding, count, columns
    )


def check_indices(complaint: str, indices: View, lowest: int, size: int) -> None:
    _check_indices[()](thread_each(indices.size), indices, index_guard(complaint, size, lowest), indices.size)
