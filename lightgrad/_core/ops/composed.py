"""The fused ops, written in ordinary ops. These forms give their higher derivatives."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from lightgrad._core.kernels.dtypes import NARROW_FLOATS, bool_

if TYPE_CHECKING:
    from lightgrad._core.tensor.base import Axes, Tensor


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in NARROW_FLOATS else x


def deviations(x: Tensor, dim: Axes) -> tuple[Tensor, Tensor]:
    """`x` less its mean over `dim`, and that mean with its axes kept.

    A rounded mean is off by half an ulp of the values, which can be more than their spread. So the mean of
    what the first subtraction leaves is subtracted too.
    """
    rough = x.detach().mean(dim, keepdim=True)
    shifted = x - rough
    residual = shifted.mean(dim, keepdim=True)
    # Adding the negated means spares backward a pass that negates the whole gradient.
    return shifted + -residual, rough + residual


def rms_norm(x: Tensor, eps: float, centred: bool) -> Tensor:
    wide = deviations(_widened(x), -1)[0] if centred else _widened(x)
    return wide * ((wide * wide).mean(-1, keepdim=True) + eps).rsqrt()


def weighted_rms_norm(x: Tensor, weight: Tensor, eps: float, centred: bool) -> Tensor:
    return rms_norm(x, eps, centred) * weight


def _along_channels(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(len(values), *[1] * (x.ndim - 2))


def scale_and_shift(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """`x` is (batch, channels, ...), and the others are (channels,)."""
    x = x if weight is None else x * _along_channels(weight, x)
    return x if bias is None else x + _along_channels(bias, x)


def channel_sums(x: Tensor) -> Tensor:
    return _widened(x).sum((0, *range(2, x.ndim)))


def channel_norm(x: Tensor, groups: int, eps: float, known: tuple[Tensor, Tensor] | None) -> Tensor:
    """GroupNorm, or BatchNorm for 0 groups. That may be given each channel's mean and 1 / std."""
    if known is not None:
        return (_widened(x) - _along_channels(known[0], x)) * _along_channels(known[1], x)
    if groups:
        return rms_norm(x.reshape(len(x), groups, -1), eps, True).reshape(x.shape)
    axes = (0, *range(2, x.ndim))
    centred, _ = deviations(_widened(x), axes)
    return centred * ((centred * centred).mean(axes, keepdim=True) + eps).rsqrt()


def weighted_channel_norm(
    x: Tensor, weight: Tensor, groups: int, eps: float, known: tuple[Tensor, Tensor] | None
) -> Tensor:
    return scale_and_shift(channel_norm(x, groups, eps, known), weight, None)


def at_pooled_indices(image: Tensor, indices: Tensor, axes: int) -> Tensor:
    """What each plane, of the last `axes` axes, holds at its flat indices. An index of -1 gives 0."""
    flat = indices.flatten(-axes).long()
    return image.flatten(-axes).gather(-1, flat.clamp(min=0)).masked_fill(flat < 0, 0).reshape(indices.shape)


def log_softmax_gradient(grad: Tensor, out: Tensor, total: Tensor) -> Tensor:
    """grad - exp(out) * total, without losing what a probability lacks of 1."""
    return (grad - total - out.expm1() * total).where(out > -0.5, grad - out.exp() * total)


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


def input_slope(loss: str, x: Tensor, target: Tensor, delta: float) -> Tensor:
    """The derivative of an elementwise loss by its input."""
    x, target = _widened(x), _widened(target)
    if loss == "binary_cross_entropy_with_logits":  # from the logit's side, where nothing cancels
        return ((1 - target) - (-x).sigmoid()).where(x > 0, x.sigmoid() - target)
    difference = x - target
    if loss == "binary_cross_entropy":  # not that of the bounded logarithms, which is 0 where `x` is worst
        return difference / (x * (1 - x)).clamp(min=1e-12)
    if loss in ("mse_loss", "l1_loss"):
        return 2 * difference if loss == "mse_loss" else difference.sign()
    bounded = difference.detach().clamp(-delta, delta).where(difference.abs() >= delta, difference)
    return bounded if loss == "huber_loss" else bounded / delta


def target_slope(loss: str, x: Tensor, target: Tensor, delta: float) -> Tensor:
    x = _widened(x)
    if loss == "binary_cross_entropy":
        return (-x).log1p().clamp(min=-100) - x.log().clamp(min=-100)
    return -x if loss == "binary_cross_entropy_with_logits" else -input_slope(loss, x, target, delta)


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float, causal: bool) -> Tensor:
    """What each query takes of each key, (batch, heads, queries, keys), in the wide type."""
    scores = _widened(query) * scale @ _widened(key).mT
    if mask is not None:
        scores = scores.where(mask, -math.inf) if mask.dtype is bool_ else (scores + mask).to(scores.dtype)
    if causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=bool_).triu(1), -math.inf)
    if mask is None or scores.numel() == 0:
        return scores.softmax(-1)
    sees_nothing = scores.detach().amax(-1, keepdim=True) == -math.inf
    return scores.masked_fill(sees_nothing, 0).softmax(-1).masked_fill(sees_nothing, 0)


def with_heads_of(query: Tensor, x: Tensor) -> Tensor:
    """Keys or values in the wide type, with a copy of each head for every query head that shares it."""
    group = query.shape[1] // max(x.shape[1], 1)
    return _widened(x) if group == 1 else _widened(x).repeat_interleave(group, dim=1)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    causal: bool,
    dropout_factors: Tensor | None,
) -> Tensor:
    """Shapes are (batch, heads, seq, dim). Unlike the kernel, this holds all the scores at once."""
    weights = attention_weights(query, with_heads_of(query, key), mask, scale, causal)
    return (weights if dropout_factors is None else weights * dropout_factors) @ with_heads_of(query, value)
