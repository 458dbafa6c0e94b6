"""Scaled dot-product attention."""

from __future__ import annotations

import math

import numpy as np

from lightgrad._core.ops.attention import attention
from lightgrad.errors import ShapeError
from lightgrad.nn.functional._checks import broadcast_operand, expect_probability
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.random import next_stream
from lightgrad.tensor import Tensor


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query @ key.mT * scale + mask) @ value, in memory linear in the sequence length.

    Shapes are (..., heads, queries, dim), (..., kv_heads, keys, dim) and (..., kv_heads, keys, value_dim).
    With `enable_gqa`, consecutive query heads share a key head. A bool `attn_mask` keeps where it is true,
    and a floating one is added. With `is_causal`, query i sees keys 0 to i. A query that sees no key gives 0.
    `dropout_p` drops attention weights.
    """
    op = "scaled_dot_product_attention"
    expect_probability(op, "dropout_p", dropout_p)
    stream = next_stream(None) if dropout_p else (0, 0)
    q, k, v = expect_tensor(op, query).shape, expect_tensor(op, key).shape, expect_tensor(op, value).shape
    if len(q) < 2 or len(k) < 2 or len(v) < 2:
        raise ShapeError(f"{op}: query, key and value need two or more axes, got {q[:]}, {k[:]} and {v[:]}")
    if scale is None:
        scale = 1 / math.sqrt(max(q[-1], 1))
    if len(q) == len(k) == len(v) == 4 and q[0] == k[0] and k[:2] == v[:2] and (enable_gqa or q[1] == k[1]):
        return attention(query, key, value, attn_mask, scale, is_causal, dropout_p, stream)

    # Bring the leading axes to (batch, heads). Grouped key heads stay as they are.
    grouped = enable_gqa and min(len(q), len(k), len(v)) > 2
    try:
        leading = np.broadcast_shapes(q[:-2], *((*s[:-3], 1) if grouped else s[:-2] for s in (k, v)))
    except ValueError:
        hint = "" if enable_gqa else " (for fewer key heads, pass enable_gqa=True)"
        raise ShapeError(f"{op}: query {q[:]}, key {k[:]} and value {v[:]} do not broadcast{hint}") from None

    def four_axes(x: Tensor, heads: tuple[int, ...], matrix: tuple[int, ...]) -> Tensor:
        return x.expand(*leading[:-1], *heads, *matrix).reshape(
            math.prod(leading[:-1]), *heads or (1,), *matrix
        )

    if attn_mask is not None:
        attn_mask = broadcast_operand(op, "attn_mask", attn_mask, (*leading, q[-2], k[-2]))
    key_heads = k[-3:-2] if grouped else leading[-1:]
    out = attention(
        four_axes(query, leading[-1:], q[-2:]),
        four_axes(key, key_heads, k[-2:]),
        four_axes(value, key_heads, v[-2:]),
        None if attn_mask is None else four_axes(attn_mask, leading[-1:], (q[-2], k[-2])),
        scale,
        is_causal,
        dropout_p,
        stream,
    )
    return out.reshape(*leading, q[-2], v[-1])
