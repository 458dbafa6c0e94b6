"""Attention from cuBLAS products and the masked softmax of kernels/attention.cu, in blocks of queries.

The query heads that share a KV head are stacked into one matrix. Each product is then one batched call, and
the sums over those heads in the gradients of keys and values happen inside it.

A small problem, such as a step of decoding, would spend longer on those launches than on its arithmetic. It
gets kernels that do the products themselves, on the operands where they lie.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from lightgrad.cuda._elementwise import copied, copy, fill
from lightgrad.cuda._launch import WHOLE_PACKS, Grid, Kernel, any_array, block_each, struct, threads_for
from lightgrad.cuda._matmul import ROW_ALIGNMENT, gemm, padded
from lightgrad.cuda._random import drop_weights
from lightgrad.cuda._steps import empty
from lightgrad.cuda._views import PACK_BYTES, DType, View, ceil_div, merged_axes, pack_lanes, wide

MAX_SCORES = 1 << 26  # elements in a block's scores, unless one query for each head is more than that
MAX_CAUSAL_QUERIES = 512  # a block skips the keys that none of its queries sees, so shorter ones skip more
MAX_SMALL_WORK = 1 << 26  # multiplications in one product
SMALL_THREADS = 256  # as in the kernels

_MASKING = struct(
    "mask", "mask_dtype batch_stride head_stride query_stride key_stride heads queries keys first_visible"
)
_masked_softmax = Kernel("attention.cu", "masked_softmax", WHOLE_PACKS, Masking=_MASKING)
_masked_softmax_backward = Kernel("attention.cu", "masked_softmax_backward", WHOLE_PACKS, Masking=_MASKING)
_attend_small, _query_gradients, _key_gradients = (
    Kernel("attention.cu", name, WHOLE_PACKS, Masking=_MASKING, Sizes=struct("", "group head_dim value_dim"))
    for name in ("attend", "query_gradients", "key_gradients")
)


class AttentionProblem(NamedTuple):
    query: View
    key: View
    value: View
    mask: View | None
    scale: float
    causal: bool
    causal_offset: int
    stream_key: int
    stream_counter: int
    dropout_p: float


class _Block:
    """The queries from `start` to `stop` of every head, and the keys that they may see."""

    def __init__(self, problem: AttentionProblem, start: int, stop: int) -> None:
        batch, heads = problem.query.shape[:2]
        _, kv_heads, keys, _ = problem.key.shape
        first_visible = start + problem.causal_offset + 1 if problem.causal else keys
        self.problem, self.start, self.stop, self.scale = problem, start, stop, problem.scale
        self.keys = min(max(first_visible + stop - start - 1, 0), keys)
        self.stacked_shape = (batch, kv_heads, heads // kv_heads * (stop - start))
        self.key, self.value = self.seen(problem.key), self.seen(problem.value)

        mask = problem.mask and self.part(problem.mask)
        mask_strides = mask.strides if mask else (0, 0, 0, 0)
        self.masking = (*any_array(mask), *mask_strides, heads, stop - start, self.keys, first_visible)
        self.rows = batch * heads * (stop - start)
        self.variant = problem.query.dtype, PACK_BYTES // problem.query.dtype.itemsize
        self.grid = block_each(self.rows, ceil_div(self.keys, self.variant[1]))

    def part(self, per_query: View) -> View:
        return per_query.narrowed(2, self.start, self.stop)

    def seen(self, per_key: View) -> View:
        return per_key.narrowed(2, 0, self.keys)

    def gathered(self, per_query: View) -> View:
        return copied(self.part(per_query)).reshaped(*self.stacked_shape, per_query.shape[3])

    def new_matrices(self, dtype: DType) -> View:
        """Room for a number for each query and key."""
        return padded((*self.stacked_shape, self.keys), dtype)

    def dots(self, stacked: View, per_key: View, scale: float = 1.0) -> View:
        result = self.new_matrices(wide(stacked.dtype))
        gemm(result, stacked, per_key.transposed(), scale)
        return result

    def drop(self, matrices: View) -> None:
        problem = self.problem
        if problem.dropout_p:
            shape = problem.query.shape[2], problem.key.shape[2]
            stream = problem.stream_key, problem.stream_counter
            drop_weights(matrices, range(self.start, self.stop), shape, stream, problem.dropout_p)

    def mix_into(self, per_query: View, weights: View, per_key: View, scale: float = 1.0) -> None:
        target = self.part(per_query)
        result = empty(target.shape, target.dtype)
        gemm(result.reshaped(*self.stacked_shape, target.shape[3]), weights, per_key, scale)
        copy(target, result)


def _with_one_batch_axis(x: View) -> View:
    """`x`, or a copy whose batch and head axes merge."""
    (_, (stride,)), *others = merged_axes(x.shape[:2], x.strides[:2])
    in_order = 1 in x.shape[:2] or stride == x.strides[1]
    return x if in_order and not others else copied(x)


def _blocks(problem: AttentionProblem) -> Iterator[_Block]:
    batch, heads, queries, _ = problem.query.shape
    if batch * heads == 0:
        return
    if (
        queries >= problem.key.shape[3]
    ):  # else the copies would outweigh the scores, and products loop instead
        key, value = _with_one_batch_axis(problem.key), _with_one_batch_axis(problem.value)
        problem = problem._replace(key=key, value=value)
    length = MAX_SCORES // (batch * heads * max(problem.key.shape[2], 1))
    if problem.causal:
        length = min(length, MAX_CAUSAL_QUERIES)
    length = length - length % ROW_ALIGNMENT or max(length, 1)
    for start in range(0, queries, length):
        yield _Block(problem, start, min(start + length, queries))


def _as_small(problem: AttentionProblem, *others: View) -> tuple[_Block, tuple[int, ...], Grid] | None:
    """The one block of a problem that suits the small kernels, with their `Sizes` and a grid over queries."""
    query, key, value = problem[:3]
    widths = key.shape[3], value.shape[3]
    work = query.size // max(widths[0], 1) * key.shape[2] * max(widths)
    if (
        problem.dropout_p
        or not 0 < work <= MAX_SMALL_WORK
        or not 0 < min(widths) <= max(widths) <= SMALL_THREADS
    ):
        return None
    if pack_lanes(query.dtype, math.gcd(*widths), query, key, value, *others) == 1:
        return None
    block = _Block(problem, 0, query.shape[2])
    threads = threads_for(min(max(block.keys // 2, max(widths) // block.variant[1]), SMALL_THREADS))
    return block, (query.shape[1] // key.shape[1], *widths), Grid(block.rows, threads)


def _attend(block: _Block, out: View, log_sum_exp: View) -> None:
    scores = block.dots(block.gathered(block.problem.query), block.key, block.scale)
    weights = block.new_matrices(out.dtype)
    _masked_softmax[block.variant](
        block.grid, weights, block.part(log_sum_exp), scores, block.masking, block.rows
    )
    block.drop(weights)
    block.mix_into(out, weights, block.value)


def attention(out: View, log_sum_exp: View, *fields: Any) -> None:
    problem, log_sum_exp = AttentionProblem(*fields), log_sum_exp.reshaped(*log_sum_exp.shape)
    if small := _as_small(problem, out):
        block, sizes, grid = small
        arrays = out, log_sum_exp, block.new_matrices(wide(out.dtype)), *problem[:3]
        _attend_small[block.variant](grid, *arrays, block.masking, sizes, problem.scale, block.rows)
        return
    for block in _blocks(problem):
        _attend(block, out, log_sum_exp)


def _differentiate(block: _Block, grad_query: View, key_sums: View, value_sums: View, grad_out: View) -> None:
    query, grad = block.gathered(block.problem.query), block.gathered(grad_out)
    scores, grad_weights = block.dots(query, block.key, block.scale), block.dots(grad, block.value)
    weights, grad_scores = block.new_matrices(grad.dtype), block.new_matrices(grad.dtype)
    block.drop(grad_weights)
    _masked_softmax_backward[block.variant](
        block.grid, grad_scores, weights, grad_weights, scores, block.masking, block.rows
    )
    block.drop(weights)
    gemm(block.seen(value_sums), weights.transposed(), grad, 1.0, 1.0)
    gemm(block.seen(key_sums), grad_scores.transposed(), query, block.scale, 1.0)
    block.mix_into(grad_query, grad_scores, block.key, block.scale)


def attention_backward(
    grad_query: View, grad_key: View, grad_value: View, grad_out: View, *fields: Any
) -> None:
    problem = AttentionProblem(*fields)
    if small := _as_small(problem, grad_query, grad_key, grad_value, grad_out):
        block, sizes, grid = small
        weights, grad_scores = (block.new_matrices(wide(grad_out.dtype)) for _ in range(2))
        shared = weights, grad_scores, grad_out, problem.query, block.masking, sizes, problem.scale
        _query_gradients[block.variant](grid, grad_query, problem.key, problem.value, *shared, block.rows)
        rows = math.prod(grad_key.shape[:3])
        _key_gradients[block.variant](
            grid._replace(blocks=rows), grad_key, grad_value, *shared, grad_key.shape[2], rows
        )
        return
    key_sums, value_sums = (empty(x.shape, wide(x.dtype)) for x in (grad_key, grad_value))
    fill(key_sums, 0)
    fill(value_sums, 0)
    for block in _blocks(problem):
        _differentiate(block, grad_query, key_sums, value_sums, grad_out)
    copy(grad_key, key_sums)
    copy(grad_value, value_sums)
