"""The fused ops, written in ordinary ops. These forms give their higher derivatives."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from lightgrad._core.dtypes import bfloat16, bool_

if TYPE_CHECKING:
    from lightgrad.tensor import Tensor


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype is bfloat16 else x


def rms_norm(x: Tensor, eps: float) -> Tensor:
    wide = _widened(x)
    return wide * ((wide * wide).mean(-1, keepdim=True) + eps).rsqrt()


def weighted_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return rms_norm(x, eps) * weight


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    wide = _widened(gate)
    return wide * wide.sigmoid() * up


def cross_entropy(logits: Tensor, target: Tensor, ignore_index: int, reduction: str) -> Tensor:
    ignored = target == ignore_index
    classes = target.long().masked_fill(ignored, 0).unsqueeze(1)
    losses = -_widened(logits).log_softmax(1).gather(1, classes).squeeze(1).masked_fill(ignored, 0)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / (~ignored).sum().clamp(min=1)


def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, causal: bool
) -> Tensor:
    """Shapes are (batch, heads, seq, dim). Unlike the kernel, this holds all the scores at once."""
    group = query.shape[1] // max(key.shape[1], 1)
    key, value = (_widened(x).repeat_interleave(group, dim=1) for x in (key, value))
    scores = _widened(query) @ key.mT * scale
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype is bool_ else scores + mask
    if causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=bool_).triu(1), -math.inf)
    sees_nothing = (scores == -math.inf).all(-1, keepdim=True)
    weights = scores.masked_fill(sees_nothing, 0).softmax(-1).masked_fill(sees_nothing, 0)
    return weights @ value
