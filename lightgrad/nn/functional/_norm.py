"""Normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise, norm
from lightgrad._core.ops.pooling import avg_pool
from lightgrad.errors import ShapeError
from lightgrad.nn.functional._checks import expect_shape
from lightgrad.nn.functional._padding import pad
from lightgrad.ops.arguments import expect_floating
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
    if eps is None:
        eps = 2.0**-52 if expect_tensor("rms_norm", input).dtype is dtypes.float64 else 2.0**-23
    if norm.is_row_norm(input, normalized_shape, weight, None):
        return norm.rms_norm(input, weight, eps)
    axes = _trailing_axes("rms_norm", input, normalized_shape)
    if weight is not None and expect_tensor("rms_norm", weight).dtype is not input.dtype:
        common = elementwise.result_type(input, weight)
        return rms_norm(input.to(common), normalized_shape, weight.to(common), eps).to(input.dtype)
    if axes == 1:
        return norm.rms_norm(input, weight, eps)
    expect_shape("rms_norm", "weight", weight, normalized_shape)
    flat_weight = None if weight is None else weight.flatten()
    return norm.rms_norm(input.flatten(-axes), flat_weight, eps).reshape(input.shape)


def _standardized_rows(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    dtype = x.dtype
    if (weight is None or weight.dtype is dtype) and (bias is None or bias.dtype is dtype):
        return norm.layer_norm(x, weight, bias, eps)
    x = widened(x)
    scale, shift = (None if vector is None else vector.to(x.dtype) for vector in (weight, bias))
    return norm.layer_norm(x, scale, shift, eps).to(dtype)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """(input - mean) / sqrt(var + eps) * weight + bias, over the last axes, which have `normalized_shape`."""
    if norm.is_row_norm(input, normalized_shape, weight, bias):
        return norm.layer_norm(input, weight, bias, eps)
    op = "layer_norm"
    axes = _trailing_axes(op, expect_floating(op, input), normalized_shape)
    expect_shape(op, "weight", weight, normalized_shape)
    expect_shape(op, "bias", bias, normalized_shape)
    if axes == 1:
        return _standardized_rows(input, weight, bias, eps)
    scale, shift = (None if values is None else values.flatten() for values in (weight, bias))
    rows = _standardized_rows(input.flatten(-axes), scale, shift, eps)
    return rows.reshape(input.shape).clone()  # a computed result is no view


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each sample of (batch, channels, ...) by groups of channels, then scales and shifts."""
    return norm.group_norm(input, num_groups, weight, bias, eps)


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
    return norm.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` of each sample by itself. The running statistics move towards the samples' average."""
    op = "instance_norm"
    if not use_input_stats:
        return norm.batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    if math.prod(expect_floating(op, input).shape[2:]) == 1:
        raise ShapeError(f"{op}: needs more than one value per channel and sample, got {tuple(input.shape)}")
    vectors = {"running_mean": running_mean, "running_var": running_var, "weight": weight, "bias": bias}
    for role, vector in vectors.items():
        expect_shape(op, role, vector, input.shape[1:2])
    for running, statistic in ((running_mean, Tensor.mean), (running_var, Tensor.var)):
        if running is not None and input.numel():
            average = statistic(widened(input.detach()).flatten(2), 2).mean(0)
            running.detach().copy_(running.to(average.dtype).detach().lerp(average, momentum))
    return norm.group_norm(input, input.shape[1] or 1, weight, bias, eps)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """input / (k + alpha * m) ** beta, where m is the mean square over `size` neighbouring channels."""
    op = "local_response_norm"
    x = widened(expect_floating(op, input))
    if x.ndim < 3 or size < 1:
        raise ShapeError(f"{op}: needs 3 or more axes and a positive size, got {tuple(x.shape)} and {size}")
    if not x.numel():
        return input.clone()
    squares = pad((x * x).flatten(2), (0, 0, size // 2, (size - 1) // 2))
    means = avg_pool(op, 2, squares, (size, 1), 1, 0, False, True, None).reshape(x.shape)
    return (x * (k + alpha * means) ** -beta).to(input.dtype)


def normalize(input: Tensor, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> Tensor:
    """The input divided by its p-norm along `dim`, or by `eps` where that is larger."""
    expect_floating("normalize", expect_tensor("normalize", input).real)
    x = widened(input)
    return (x / x.norm(p, dim, keepdim=True).clamp(min=eps)).to(input.dtype)
