"""From integers to vectors."""

from __future__ import annotations

import math
import operator
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import index
from lightgrad._core.ops.elementwise import where
from lightgrad.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from lightgrad.nn.functional._checks import expect_shape
from lightgrad.nn.functional._padding import pad
from lightgrad.ops.basics import BuiltinOp, expect_tensor, widened
from lightgrad.ops.creation import arange
from lightgrad.tensor import Tensor


class _SharedGradient(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, counts: Tensor) -> Tensor:
        ctx.counts = counts
        return rows.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad / ctx.counts, None


def expect_dense(op: str, sparse: bool) -> None:
    if sparse:
        raise UnsupportedError(f"{op}: sparse gradients are not supported; pass sparse=False")


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of weight (count, dim) at the integers in `input`. The row `padding_idx` gets no gradient.

    Rows that are read are first shrunk to `max_norm`, in place. `scale_grad_by_freq` divides a row's gradient
    by how often it is read.
    """
    expect_dense("embedding", sparse)
    if max_norm is not None:
        table = expect_tensor("embedding", weight).detach()
        rows = widened(index.embedding(input, table, None))
        norms = rows.norm(norm_type, -1, keepdim=True)
        table[input.long()] = rows.where(norms <= max_norm, rows * max_norm / (norms + 1e-7)).to(table.dtype)
    rows = index.embedding(input, weight, padding_idx)
    if scale_grad_by_freq and rows.requires_grad:
        ids = input.long()
        return _SharedGradient.apply(rows, ids.flatten().bincount()[ids].unsqueeze(-1))
    return rows


def _bag_of_each(ids: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each id, and the number of bags, which also stands for none."""
    if ids.ndim == 2 and offsets is None:
        return arange(len(ids), device=ids.device)[:, None].expand(ids.shape).flatten(), len(ids)
    offsets = None if offsets is None else expect_tensor("embedding_bag", offsets)
    if ids.ndim != 1 or offsets is None or offsets.ndim != 1 or len(offsets) < include_last_offset:
        raise ShapeError("embedding_bag: needs a matrix of ids, or a vector of ids and one of offsets")
    if (offsets[:1] != 0).any() | (offsets.diff() < 0).any():
        raise ArgumentError("embedding_bag: offsets must start at 0 and not fall")
    starts = ids.new_zeros(len(ids) + 1, dtype=dtypes.int64)
    index.put(
        "embedding_bag",
        starts,
        index.slices("embedding_bag", starts, 0, offsets[1:]),
        starts.new_ones(()),
        True,
    )
    return starts[:-1].cumsum(0), len(offsets) - include_last_offset


def _first_maxima(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """In each column of each bag; 0 in an empty bag."""
    values, places = rows.detach(), bags[:, None].expand(rows.shape)
    tops = values.new_full((count, rows.shape[1]), -math.inf).scatter_reduce(0, places, values, "amax")
    numbers = where(values < tops[bags], len(rows), arange(len(rows), device=rows.device)[:, None])
    firsts = numbers.new_full(tops.shape, len(rows)).scatter_reduce(0, places, numbers, "amin")
    return pad(rows, (0, 0, 0, 1)).gather(0, firsts)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the embeddings in each bag, without those of `padding_idx`.

    The bags are the rows of a matrix of ids, or the pieces of a vector that start at `offsets`.
    """
    op = "embedding_bag"
    expect_dense(op, sparse)
    if mode not in ("sum", "mean", "max"):
        raise ArgumentError(f"{op}: mode must be 'sum', 'mean' or 'max', got {mode!r}")
    if per_sample_weights is not None and mode != "sum":
        raise UnsupportedError(f"{op}: per_sample_weights need mode 'sum', got {mode!r}")
    bags, count = _bag_of_each(expect_tensor(op, input), offsets, include_last_offset)
    expect_shape(op, "per_sample_weights", per_sample_weights, input.shape)
    ids = input.flatten()
    rows = widened(embedding(ids, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq))
    if padding_idx is not None:
        bags = bags.masked_fill(ids == padding_idx % len(weight), count)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.flatten()[:, None].to(rows.dtype)
    if mode == "max":
        return _first_maxima(rows, bags, count + 1)[:count].to(weight.dtype)
    totals = rows.new_zeros(count + 1, rows.shape[1]).index_add_(0, bags, rows)
    if mode == "mean":
        totals = (
            totals
            / bags.new_zeros(count + 1).index_add_(0, bags, bags.new_ones(bags.shape)).clamp(min=1)[:, None]
        )
    return totals[:count].to(weight.dtype)


def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """int64 (..., num_classes) with a 1 at each index. By default the largest index is the last class."""
    if expect_tensor("one_hot", input).dtype is not dtypes.int64:
        raise DTypeError(f"one_hot: the indices must be int64, not {input.dtype}")
    num_classes = operator.index(num_classes)
    if num_classes == -1 and input.numel():
        num_classes = max(int(input.amax()), 0) + 1
    if num_classes < 1:
        raise ArgumentError(f"one_hot: num_classes must be positive, or inferable, got {num_classes}")
    rows = input.new_zeros((*input.shape, num_classes))
    hot = index.elements("one_hot", rows, -1, input[..., None])
    return index.put("one_hot", rows, hot, rows.new_ones(()))
