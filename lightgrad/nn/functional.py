"""Layers and losses as functions, with PyTorch's arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from lightgrad._core.ops.elementwise import gelu, sigmoid, tanh
from lightgrad._core.ops.products import linear
from lightgrad._core.ops.rowwise import log_softmax, softmax, swiglu
from lightgrad._core.ops.writes import apply_in_place

from lightgrad._core import dtypes
from lightgrad._core.ops import attention, elementwise, lookups, rowwise
from lightgrad.errors import ArgumentError, ShapeError, UnsupportedError
from lightgrad.ops.arrays import expect_tensor
from lightgrad.tensor import Tensor

__all__ = [
    "cross_entropy",
    "embedding",
    "gelu",
    "linear",
    "log_softmax",
    "mse_loss",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "swiglu",
    "tanh",
]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)."""
    return apply_in_place("relu", input, elementwise.relu) if inplace else elementwise.relu(input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """input * sigmoid(input)."""
    return apply_in_place("silu", input, elementwise.silu) if inplace else elementwise.silu(input)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of weight (count, dim) at the integers in `input`. The row `padding_idx` gets no gradient."""
    if max_norm is not None or scale_grad_by_freq or sparse:
        raise UnsupportedError("embedding: max_norm, scale_grad_by_freq and sparse are not supported")
    return lookups.embedding(input, weight, padding_idx)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """input / sqrt(mean(input ** 2) + eps) * weight, over the last axes, which have `normalized_shape`.

    `eps` defaults to the machine epsilon of the type that the input is computed in.
    """
    shape, axes = expect_tensor("rms_norm", input).shape, len(normalized_shape)
    if axes == 0 or shape[-axes:] != tuple(normalized_shape):
        raise ShapeError(f"rms_norm: input {tuple(shape)} does not end in {tuple(normalized_shape)}")
    if eps is None:
        eps = 2.0**-52 if input.dtype is dtypes.float64 else 2.0**-23
    if weight is not None and expect_tensor("rms_norm", weight).dtype is not input.dtype:
        common = elementwise.result_type(input, weight)
        return rms_norm(input.to(common), normalized_shape, weight.to(common), eps).to(input.dtype)
    if axes == 1:
        return rowwise.rms_norm(input, weight, eps)
    if weight is not None and weight.shape != shape[-axes:]:
        raise ShapeError(f"rms_norm: weight {tuple(weight.shape)} is not {tuple(normalized_shape)}")
    flat_weight = None if weight is None else weight.flatten()
    return rowwise.rms_norm(input.flatten(-axes), flat_weight, eps).reshape(shape)


def _reduced(op: str, losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ArgumentError(f"{op}: reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared differences: their "mean", their "sum", or with "none" each."""
    difference = expect_tensor("mse_loss", input) - expect_tensor("mse_loss", target)
    return _reduced("mse_loss", difference**2, reduction)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """-log_softmax(input)[target], for logits (classes,) or (n, classes, ...) and class indices (n, ...).

    Targets equal to `ignore_index` add nothing, and do not count in the mean.
    """
    if weight is not None or label_smoothing:
        raise UnsupportedError("cross_entropy: weight and label_smoothing are not supported")
    if expect_tensor("cross_entropy", input).ndim == 2:
        return lookups.cross_entropy(input, target, ignore_index, reduction)
    shape = input.shape if input.ndim > 1 else (1, *input.shape)
    positions = (shape[0], *shape[2:]) if input.ndim > 1 else ()
    if input.ndim == 0 or expect_tensor("cross_entropy", target).shape != positions:
        raise ShapeError(
            f"cross_entropy: target {tuple(target.shape)} does not fit input {tuple(input.shape)}"
        )
    logits = input.reshape(shape).permute(0, *range(2, len(shape)), 1).flatten(0, -2)
    losses = lookups.cross_entropy(logits, target.flatten(), ignore_index, reduction)
    return losses.reshape(positions) if reduction == "none" else losses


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
    """
    op = "scaled_dot_product_attention"
    if dropout_p:
        raise UnsupportedError(f"{op}: dropout_p is not supported")
    q, k, v = (expect_tensor(op, x).shape for x in (query, key, value))
    if min(len(q), len(k), len(v)) < 2:
        raise ShapeError(f"{op}: query, key and value need two or more axes, got {q[:]}, {k[:]} and {v[:]}")
    if scale is None:
        scale = 1 / math.sqrt(max(q[-1], 1))
    if len(q) == len(k) == len(v) == 4 and q[0] == k[0] and k[:2] == v[:2] and (enable_gqa or q[1] == k[1]):
        return attention.attention(query, key, value, attn_mask, scale, is_causal)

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

    key_heads = k[-3:-2] if grouped else leading[-1:]
    out = attention.attention(
        four_axes(query, leading[-1:], q[-2:]),
        four_axes(key, key_heads, k[-2:]),
        four_axes(value, key_heads, v[-2:]),
        None if attn_mask is None else four_axes(expect_tensor(op, attn_mask), leading[-1:], (q[-2], k[-2])),
        scale,
        is_causal,
    )
    return out.reshape(*leading, q[-2], v[-1])
