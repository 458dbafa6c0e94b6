"""Launches kernels/rope.cu."""

from __future__ import annotations

import math

from lightgrad.cuda._launch import PACKS_OR_ELEMENTS, Grid, Kernel, address_of, struct, threads_for
from lightgrad.cuda._memory import index_guard
from lightgrad.cuda._views import View, pack_lanes

_rope = Kernel(
    "rope.cu",
    "rope",
    PACKS_OR_ELEMENTS,
    RopeShape=struct(integers="batch seq q_heads k_heads head_dim pairs"),
    TableRows=struct("rows", "batch_stride seq_stride first"),
)


def rope(
    q_out: View,
    k_out: View,
    q: View,
    k: View,
    table: View,
    rows: View | None,
    first_row: int,
    interleaved: bool,
    inverse: bool,
) -> None:
    (batch, seq, q_heads, head_dim), k_heads, pairs = q.shape, k.shape[2], table.shape[2]
    lanes = pack_lanes(q.dtype, math.gcd(pairs, head_dim), q_out, k_out, q, k, table)
    grid = Grid(batch * seq, threads_for((q_heads + k_heads) * pairs // lanes))
    shape = (batch, seq, q_heads, k_heads, head_dim, pairs)
    table_rows = (address_of(rows), *(rows.strides if rows else (0, 0)), first_row)
    guard = index_guard("rope: position {index} does not fit a table of {size}", table.shape[0])
    _rope[q.dtype, lanes](grid, q_out, k_out, q, k, shape, table, table_rows, guard, interleaved, inverse)
