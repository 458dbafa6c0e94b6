"""Rotary position embedding."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.index import check_range
from lightgrad._core.ops.rope import Angles, rotate
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.interop.data import as_tensor
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.creation import arange
from lightgrad.ops.rope_tables import Spectrum, shared_table, spectrum_of, table_at
from lightgrad.tensor import Tensor

LAST_POSITION = 2**53  # float64 holds every integer up to here


def checked_rotary_dim(head_dim: int, rotary_dim: int | None) -> int:
    rotated = head_dim if rotary_dim is None else operator.index(rotary_dim)
    if rotated % 2 or not 0 < rotated <= head_dim:
        raise ShapeError(f"rope: rotary_dim must be even and from 2 to head_dim {head_dim}, got {rotated}")
    return rotated


def checked_offset(offset: int) -> int:
    if not 0 <= operator.index(offset) < LAST_POSITION:
        raise ArgumentError(f"rope: offset must be from 0 to 2**53, got {offset}")
    return operator.index(offset)


def checked_positions(positions: Any, offset: int, batch: int, seq: int) -> Tensor:
    """The int64 position of each token, in a shape that broadcasts to (batch, seq)."""
    given = as_tensor(positions)
    if offset:
        raise ArgumentError("rope: give offset or positions, not both")
    if given.is_floating_point() or given.dtype is dtypes.bool_:
        raise DTypeError(f"rope: positions must be integers, not {given.dtype}")
    if given.shape not in ((seq,), (1, seq), (batch, seq)):
        raise ShapeError(
            f"rope: positions must have shape ({seq},) or ({batch}, {seq}), got {tuple(given.shape)}"
        )
    return given.long()


def _table_and_rows(spectrum: Spectrum, positions: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    """A table that covers the positions, and the row of each, on q's device."""
    if not positions.is_cpu:  # reading them would wait for the GPU, so each gets a row of its own
        check_range("rope: positions", positions, LAST_POSITION)
        positions = positions.to(q.device)
        rows = arange(positions.numel(), device=q.device).view(positions.shape)
        return table_at(spectrum, positions.flatten(), q.dtype), rows
    first, last = (int(positions.amin()), int(positions.amax())) if positions.numel() else (0, 0)
    if first < 0 or last >= LAST_POSITION:
        raise ArgumentError(f"rope: positions must be from 0 to 2**53, got {first} to {last}")
    table = shared_table(spectrum, last + 1, q.dtype, q.device)
    if table is None:
        distinct, positions = positions.unique(return_inverse=True)
        table = table_at(spectrum, distinct.to(q.device), q.dtype)
    return table, positions.to(q.device)


@op(method=False)
def rope(
    q: Tensor,
    k: Tensor,
    *,
    offset: int = 0,
    positions: Tensor | None = None,
    base: float = 10000.0,
    interleaved: bool = False,
    rotary_dim: int | None = None,
    scaling: Mapping[str, Any] | None = None,
) -> tuple[Tensor, Tensor]:
    """Rotates q (batch, seq, heads, head_dim) and k (batch, seq, kv_heads, head_dim) by their positions.

    Token s is at `offset + s`, or at `positions`, which is (seq,) or (batch, seq). With r = `rotary_dim` or
    head_dim, pair i turns by `position * base ** (-2 * i / r)`. It is elements (i, i + r / 2), or
    (2 * i, 2 * i + 1) if `interleaved`; elements past r stay as they are. `scaling` is a Hugging Face
    `rope_scaling` dictionary of type "linear", "llama3" or "yarn".

        q, k = lightgrad.rope(lightgrad.randn(2, 16, 4, 32), lightgrad.randn(2, 16, 2, 32), offset=100)
    """
    if expect_tensor("rope", q).ndim != 4:
        raise ShapeError(f"rope: q must be (batch, seq, heads, head_dim), got shape {tuple(q.shape)}")
    batch, seq, _, head_dim = q.shape
    spectrum = spectrum_of(checked_rotary_dim(head_dim, rotary_dim), base, scaling)
    offset = checked_offset(offset)
    if positions is None:
        table = shared_table(spectrum, offset + seq, q.dtype, q.device)
        if table is None:
            table, offset = table_at(spectrum, arange(offset, offset + seq, device=q.device), q.dtype), 0
        return rotate(q, k, Angles(table, None, offset, interleaved))
    table, rows = _table_and_rows(spectrum, checked_positions(positions, offset, batch, seq), q)
    return rotate(q, k, Angles(table, rows.expand(batch, seq), 0, interleaved))
