"""Scaled dot-product attention, and the multi-head attention around it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.attention import attention
from lightgrad._core.ops.composed import attention_weights
from lightgrad._core.ops.matmul import linear
from lightgrad._core.ops.slicing import cat
from lightgrad._declaring import batchable
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.nn.functional._checks import broadcast_operand, expect_probability, expect_shape
from lightgrad.nn.functional._dropout import dropout
from lightgrad.nn.functional._padding import pad
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.random import next_stream
from lightgrad.tensor import Tensor

_HEADS = "MultiheadAttention"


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
        raise ShapeError(
            f"{op}: query, key and value need two or more axes, got {tuple(q)}, {tuple(k)} and {tuple(v)}"
        )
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
        raise ShapeError(
            f"{op}: query {tuple(q)}, key {tuple(k)} and value {tuple(v)} do not broadcast{hint}"
        ) from None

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


_attend = batchable(scaled_dot_product_attention, "nn.functional.scaled_dot_product_attention")
_dropout = batchable(dropout, "nn.functional.dropout")


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `MultiheadAttention` computes. `static_k` and `static_v` are projected already, and have the shape
    (batch * heads, keys, head_dim)."""
    separate = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else None
    features = [expect_tensor(_HEADS, weight).shape[-1] for weight in separate or (in_proj_weight,) * 3]
    _check_inputs(query, key, value, (embed_dim_to_check, *features[1:]), batch_first)
    if num_heads < 1 or embed_dim_to_check % num_heads:
        raise ShapeError(f"{_HEADS}: embed_dim {embed_dim_to_check} does not divide into {num_heads} heads")
    if is_causal and attn_mask is None:
        raise ArgumentError(f"{_HEADS}: is_causal describes attn_mask, which must be given too")
    if (bias_k is None) != (bias_v is None) or (bias_k is not None and not static_k is static_v is None):
        raise ArgumentError(f"{_HEADS}: bias_k and bias_v go together, and without static_k and static_v")
    batched = query.ndim == 3
    projected = _projected(query, key, value, separate, in_proj_weight, in_proj_bias)
    q, k, v = (_split_heads(x, num_heads, batch_first) for x in projected)
    k, v = (
        x if given is None else given.unflatten(0, x.shape[:2]) for x, given in ((k, static_k), (v, static_v))
    )
    given_keys = k.shape[2]
    expect_shape(_HEADS, "key_padding_mask", key_padding_mask, (len(k), given_keys)[not batched :])
    k, v = _with_extra_tokens(k, bias_k, add_zero_attn), _with_extra_tokens(v, bias_v, add_zero_attn)
    mask = _merged_mask(attn_mask, key_padding_mask, q, given_keys)
    if mask is not None and k.shape[2] > given_keys:
        mask = pad(mask, (0, k.shape[2] - given_keys))
    elif is_causal and key_padding_mask is None and not need_weights:
        mask = None

    p, weights = dropout_p if training else 0.0, None
    if need_weights:
        weights = _dropout(attention_weights(q, k, mask, q.shape[-1] ** -0.5, False), p).to(v.dtype)
        heads = weights @ v
        weights = weights.mean(1) if average_attn_weights else weights
    else:
        heads = _attend(q, k, v, mask, p, is_causal and mask is None)
    tokens = heads.transpose(1, 2) if batch_first else heads.permute(2, 0, 1, 3)
    out = linear(tokens.reshape(query.shape), out_proj_weight, out_proj_bias)
    return out, weights if batched or weights is None else weights.squeeze(0)


def _check_inputs(
    query: Tensor, key: Tensor, value: Tensor, features: tuple[int, ...], batch_first: bool
) -> None:
    q, k, v = (tuple(expect_tensor(_HEADS, x).shape) for x in (query, key, value))
    batch_axis = 0 if batch_first else 1
    if not len(q) == len(k) == len(v) or len(q) not in (2, 3):
        cause = "all need 3 axes, or all 2"
    elif (q[-1], k[-1], v[-1]) != features:
        cause = "they need {}, {} and {} features".format(*features)
    elif k[:-1] != v[:-1] or (len(q) == 3 and q[batch_axis] != k[batch_axis]):
        cause = "all need one batch size, and key and value one length"
    else:
        return
    raise ShapeError(f"{_HEADS}: query {q}, key {k} and value {v} do not fit: {cause}")


def _projected(
    query: Tensor, key: Tensor, value: Tensor, separate: Any, packed: Any, bias: Tensor | None
) -> tuple[Tensor, ...]:
    if separate is None and query is key is value:
        return linear(query, packed, bias).chunk(3, -1)
    biases = (None,) * 3 if bias is None else bias.chunk(3)
    return tuple(map(linear, (query, key, value), separate or packed.chunk(3), biases))


def _split_heads(x: Tensor, heads: int, batch_first: bool) -> Tensor:
    """A view (batch, heads, seq, head_dim)."""
    if x.ndim == 2:
        x = x.unsqueeze(0)
    elif not batch_first:
        x = x.transpose(0, 1)
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(1, 2)


def _with_extra_tokens(x: Tensor, learned: Tensor | None, add_zero: bool) -> Tensor:
    if learned is not None:
        x = cat([x, learned.reshape(1, x.shape[1], 1, x.shape[3]).expand(len(x), -1, -1, -1)], 2)
    return pad(x, (0, 0, 0, 1)) if add_zero else x


def additive_mask(op: str, role: str, mask: Tensor | None, like: Tensor) -> Any:
    """A mask as a term of the scores. Here, unlike in `scaled_dot_product_attention`, true means hidden."""
    if mask is None or expect_tensor(op, mask).is_floating_point():
        return mask
    if mask.dtype is not dtypes.bool_:
        raise DTypeError(f"{op}: {role} must be bool or floating point, not {mask.dtype}")
    return like.new_zeros(()).masked_fill(mask, -math.inf)


def _merged_mask(attn_mask: Tensor | None, padding_mask: Tensor | None, q: Tensor, keys: int) -> Any:
    batch, heads, queries = q.shape[:3]
    mask = additive_mask(_HEADS, "attn_mask", attn_mask, q)
    if mask is not None:
        expect_shape(_HEADS, "attn_mask", mask, (batch * heads, queries, keys)[mask.ndim != 3 :])
        mask = mask.reshape(batch, heads, queries, keys) if mask.ndim == 3 else mask
    if padding_mask is None:
        return mask
    padding = additive_mask(_HEADS, "key_padding_mask", padding_mask, q).reshape(batch, 1, 1, keys)
    return padding if mask is None else mask + padding
