"""Normalisations, and the cosine, which is a product of normalised vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise, norm
from lightgrad._core.ops.composed import deviations
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.functional._checks import expect_shape
from lightgrad.ops.arguments import broadcast_shape, expect_floating, promoted_pair
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.tensor import Axes, Tensor


def _trailing_axes(op: str, x: Tensor, normalized_shape: Sequence[int]) -> int:
    shape, axes = expect_tensor(op, x).shape, len(normalized_shape)
    if axes == 0 or shape[-axes:] != tuple(normalized_shape):
        raise ShapeError(f"{op}: input {tuple(shape)} does not end in {tuple(normalized_shape)}")
    return axes


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """input / sqrt(mean(input ** 2) + eps) * weight, over the last axes, which have `normalized_shape`.

    `eps` defaults to the machine epsilon of the type that the input is computed in.
    """
    axes = _trailing_axes("rms_norm", input, normalized_shape)
    if eps is None:
        eps = 2.0**-52 if input.dtype is dtypes.float64 else 2.0**-23
    if weight is not None and expect_tensor("rms_norm", weight).dtype is not input.dtype:
        common = elementwise.result_type(input, weight)
        return rms_norm(input.to(common), normalized_shape, weight.to(common), eps).to(input.dtype)
    if axes == 1:
        return norm.rms_norm(input, weight, eps)
    expect_shape("rms_norm", "weight", weight, normalized_shape)
    flat_weight = None if weight is None else weight.flatten()
    return norm.rms_norm(input.flatten(-axes), flat_weight, eps).reshape(input.shape)


def _standardized_rows(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    if any(vector is not None and vector.dtype is not x.dtype for vector in (weight, bias)):
        x = widened(x)
    if is_grad_enabled() and (x.requires_grad or (weight is not None and weight.requires_grad)):
        x = x.clone()  # backward keeps this, so the input may be overwritten, as by `x += block(norm(x))`
    scale, shift = (None if vector is None else vector.flatten().to(x.dtype) for vector in (weight, bias))
    return norm.rms_norm(x, scale, eps, shift, centred=True)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """(input - mean) / sqrt(var + eps) * weight + bias, over the last axes, which have `normalized_shape`."""
    op = "layer_norm"
    axes = _trailing_axes(op, expect_floating(op, input), normalized_shape)
    expect_shape(op, "weight", weight, normalized_shape)
    expect_shape(op, "bias", bias, normalized_shape)
    if axes == 1:
        return _standardized_rows(input, weight, bias, eps).to(input.dtype)
    rows = _standardized_rows(input.flatten(-axes), weight, bias, eps)
    return rows.reshape(input.shape).to(input.dtype, copy=True)  # a computed result is no view


def _by_channel(op: str, x: Tensor, **per_channel: Tensor | None) -> Tensor:
    """`x` as (batch, channels, positions), after a check of the arguments that have a value per channel."""
    if expect_floating(op, x).ndim < 2:
        raise ShapeError(f"{op}: the input must be (batch, channels, ...), got shape {tuple(x.shape)}")
    for role, values in per_channel.items():
        expect_shape(op, role, values, x.shape[1:2])
    return widened(x).reshape(*x.shape[:2], math.prod(x.shape[2:]))


def _scale_and_shift(x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    if scale is not None:
        x = x * scale.unsqueeze(1)
    return x if shift is None else x + shift.unsqueeze(1)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each sample of (batch, channels, ...) by groups of channels, then scales and shifts."""
    x = _by_channel("group_norm", input, weight=weight, bias=bias)
    batch, channels, positions = x.shape
    if num_groups < 1 or channels % num_groups:
        raise ShapeError(f"group_norm: {channels} channels do not divide into {num_groups} groups")
    rows = x.reshape(batch, num_groups, channels // num_groups * positions)
    groups = _standardized_rows(rows, None, None, eps)
    return _scale_and_shift(groups.reshape(x.shape), weight, bias).reshape(input.shape).to(input.dtype)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each channel of (batch, channels, ...), then applies its weight and bias.

    If `training`, it uses the batch's statistics, and moves the running ones towards them by `momentum`, in
    place. Otherwise it uses the running ones.
    """
    op = "batch_norm"
    x = _by_channel(op, input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    if eps < 0 or (training and eps == 0):
        raise ArgumentError(f"{op}: eps must be positive, got {eps}")
    count = x.shape[0] * x.shape[2]
    if training and count == 1:
        raise ShapeError(f"{op}: training needs more than one value per channel, got {tuple(input.shape)}")
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError(f"{op}: needs running_mean and running_var unless training")
        centred, variance = x - running_mean.unsqueeze(1), widened(running_var)
    else:
        centred, mean = deviations(x, (0, 2))
        variance = (centred**2).sum((0, 2)) / max(count, 1)
        with no_grad():
            unbiased = variance * (count / (count - 1))
            for running, current in ((running_mean, mean.flatten()), (running_var, unbiased)):
                if running is not None and count:
                    running.copy_((1 - momentum) * widened(running) + momentum * current)
    scale = (variance + eps).rsqrt()
    out = _scale_and_shift(centred, scale if weight is None else scale * weight, bias)
    return out.reshape(input.shape).to(input.dtype)


def normalize(input: Tensor, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> Tensor:
    """The input divided by its p-norm along `dim`, or by `eps` where that is larger."""
    x = widened(expect_floating("normalize", input))
    return (x / x.norm(p, dim, keepdim=True).clamp(min=eps)).to(input.dtype)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A norm below `eps` counts as `eps`."""
    op = "cosine_similarity"
    a, b = promoted_pair(op, expect_tensor(op, x1), expect_tensor(op, x2))
    expect_floating(op, a)
    if not eps >= 0:
        raise ArgumentError(f"{op}: eps must not be negative, got {eps}")
    shape = broadcast_shape(op, a.shape, b.shape)

    def direction(x: Tensor) -> Tensor:
        vectors = widened(x).expand(shape)
        length = vectors.norm(2, dim, keepdim=True)
        shortfall = (eps - length.detach()).relu()  # as in PyTorch, the bound does not stop the gradient
        return vectors / (length + shortfall)

    return (direction(a) * direction(b)).sum(dim).to(a.dtype)
