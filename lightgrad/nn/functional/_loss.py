"""Losses that compare an input with a target element by element."""

from __future__ import annotations

import math
import warnings

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.elementwise import result_type, where
from lightgrad._core.ops.loss import elementwise_loss
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.functional._checks import (
    broadcast_operand,
    chosen_reduction,
    expect_reduction,
    expect_shape,
)
from lightgrad.ops.arguments import expect_floating, promoted_pair
from lightgrad.ops.basics import expect_tensor, floating, widened
from lightgrad.ops.elementwise_compiled import softplus
from lightgrad.tensor import Tensor


def _are_alike(input: Tensor, target: Tensor) -> bool:
    """Whether the kernel takes them as they are, and so can reduce in the same pass."""
    return (
        isinstance(input, Tensor)
        and isinstance(target, Tensor)
        and input.dtype is target.dtype
        and input.shape == target.shape
        and input.is_floating_point()
        and input.device == target.device
    )


def reduced(op: str, losses: Tensor, reduction: str, input: Tensor, target: Tensor) -> Tensor:
    """The result, in the operands' common type."""
    if reduction == "mean":
        losses = losses.mean()
    elif reduction == "sum":
        losses = losses.sum()
    else:
        expect_reduction(op, reduction)
    dtype = result_type(input, target)
    return losses if losses.dtype is dtype or not dtype.is_floating_point else losses.to(dtype)


def _difference(op: str, input: Tensor, target: Tensor) -> Tensor:
    x = widened(expect_tensor(op, input))
    would_wrap = x.dtype in (dtypes.uint8, dtypes.int8, dtypes.int16)
    difference = (x.long() if would_wrap else x) - expect_tensor(op, target)
    if input.shape != target.shape:
        warnings.warn(
            f"{op}: input {tuple(input.shape)} and target {tuple(target.shape)} differ in shape and are "
            f"broadcast, which is usually a mistake",
            stacklevel=3,
        )
    return difference


def _weighted(op: str, losses: Tensor, weight: Tensor | None, *, normalized: bool = False) -> Tensor:
    if weight is None:
        return losses
    expect_shape(op, "weight", weight, losses.shape)
    return losses * (weight / widened(weight).mean() if normalized else weight)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared differences: their (weighted) "mean", their "sum", or with "none" each."""
    op = "mse_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    if weight is None and _are_alike(input, target):
        return elementwise_loss(op, input, target, reduction)
    losses = _weighted(op, _difference(op, input, target) ** 2, weight, normalized=reduction == "mean")
    return reduced(op, losses, reduction, input, target)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute differences: their (weighted) "mean", their "sum", or with "none" each."""
    op = "l1_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    # The kernel's entry would save both operands, which PyTorch lets a program overwrite before backward.
    if weight is None and _are_alike(input, target) and not (input.requires_grad or target.requires_grad):
        return elementwise_loss(op, input, target, reduction)
    losses = _weighted(op, _difference(op, input, target).abs(), weight, normalized=reduction == "mean")
    return reduced(op, losses, reduction, input, target)


def _of_difference(op: str, difference: Tensor, delta: float) -> Tensor:
    x = floating(difference)
    return elementwise_loss(op, x, x.new_zeros(()).expand(x.shape), "none", delta)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared difference up to `delta`, and from there a straight line of slope `delta`."""
    op = "huber_loss"
    if not delta > 0:
        raise ArgumentError(f"{op}: delta must be positive, got {delta}")
    if weight is None and _are_alike(input, target):
        return elementwise_loss(op, input, target, reduction, delta)
    losses = _weighted(op, _of_difference(op, _difference(op, input, target), delta), weight)
    return reduced(op, losses, reduction, input, target)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` with delta = beta, divided by beta. With beta = 0 it is `l1_loss`."""
    op = "smooth_l1_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    if not beta >= 0:
        raise ArgumentError(f"{op}: beta must not be negative, got {beta}")
    if beta and _are_alike(input, target):
        return elementwise_loss(op, input, target, reduction, beta)
    difference = _difference(op, input, target)
    losses = _of_difference(op, difference, beta) if beta else difference.abs()
    return reduced(op, losses, reduction, input, target)


def _binary_operands(op: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    expect_shape(op, "the target", expect_floating(op, target), expect_floating(op, input).shape)
    wide = dtypes.computed_in(result_type(input, target))
    return input.to(wide), target.to(wide)


def _scaled(op: str, role: str, values: Tensor, factors: Tensor | None) -> Tensor:
    return values if factors is None else values * broadcast_operand(op, role, factors, values.shape)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-(target * log(input) + (1 - target) * log(1 - input)), with logarithms no lower than -100."""
    op = "binary_cross_entropy"
    reduction = chosen_reduction(size_average, reduce, reduction)
    if weight is None and _are_alike(input, target):
        return elementwise_loss(op, input, target, reduction)
    losses = _scaled(op, "weight", elementwise_loss(op, *_binary_operands(op, input, target), "none"), weight)
    return reduced(op, losses, reduction, input, target)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), without overflow. `pos_weight` scales the positive term."""
    op = "binary_cross_entropy_with_logits"
    reduction = chosen_reduction(size_average, reduce, reduction)
    if weight is None and pos_weight is None and _are_alike(input, target):
        return elementwise_loss(op, input, target, reduction)
    logits, positive = _binary_operands(op, input, target)
    if pos_weight is None:
        losses = elementwise_loss(op, logits, positive, "none")
    else:
        negative, positive = 1 - positive, _scaled(op, "pos_weight", positive, pos_weight)
        # In terms of the side that the logit is on, no value or slope is a difference of two large ones.
        says_yes = logits > 0
        confidence = where(says_yes, logits, -logits)
        doubt = (negative + positive) * softplus(-confidence)
        losses = where(says_yes, negative, positive) * confidence + doubt
    return reduced(op, _scaled(op, "weight", losses, weight), reduction, input, target)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """target * (log(target) - input), for an input of log-probabilities.

    The reduction "batchmean" divides the sum by the length of the first axis, which gives the divergence.
    """
    op = "kl_div"
    reduction = chosen_reduction(size_average, reduce, reduction)
    log_q, p = widened(expect_floating(op, input)), widened(expect_floating(op, target))
    losses = p.exp() * (p - log_q) if log_target else p * (where(p == 0, 1, p).log() - log_q)
    if reduction == "batchmean":
        losses, reduction = losses.sum() / (len(input) if input.ndim else 1), "none"
    return reduced(op, losses, reduction, input, target)


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """log(1 + exp(-target * input)), for targets of 1 and -1."""
    op = "soft_margin_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    margins = _scaled(op, "the target", widened(expect_floating(op, input)), expect_tensor(op, target))
    return reduced(op, softplus(-margins), reduction, input, input)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the classes along the last axis."""
    op = "multilabel_soft_margin_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    x, y = widened(expect_floating(op, input)), widened(expect_tensor(op, target))
    losses = y * softplus(-x) + (1 - y) * softplus(x)
    return reduced(op, (losses if weight is None else losses * weight).mean(-1), reduction, input, target)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """rate - target * log(rate), for an input of log(rate) or rate. `full` adds Stirling's log(target!)."""
    op = "poisson_nll_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    x, counts = (widened(floating(operand)) for operand in promoted_pair(op, input, target))
    losses = x.exp() - counts * x if log_input else x - counts * (x + eps).log()
    if full:
        few = counts <= 1
        n = where(few, 1, counts)
        losses = losses + where(few, 0, n * n.log() - n + 0.5 * (math.tau * n).log())
    return reduced(op, losses, reduction, input, target)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """(log(var) + (input - target) ** 2 / var) / 2, with `var` at least `eps`. `full` adds the constant.

    `var` is a number, or broadcasts to the input, or has its shape without the last axis.
    """
    op = "gaussian_nll_loss"
    x = widened(expect_floating(op, input))
    variance = widened(var) if isinstance(var, Tensor) else x.new_full([1] * x.ndim, var)
    if (variance < 0).any():
        raise ArgumentError(f"{op}: var must not be negative")
    if x.ndim and variance.shape == x.shape[:-1]:
        variance = variance.unsqueeze(-1)
    elif variance.ndim != x.ndim:
        raise ShapeError(f"{op}: var {tuple(variance.shape)} does not fit input {tuple(x.shape)}")
    variance = variance.detach().clamp(min=eps) + (
        variance - variance.detach()
    )  # the bound stops no gradient
    variance = broadcast_operand(op, "var", variance, x.shape)
    losses = 0.5 * (variance.log() + (x - expect_tensor(op, target)) ** 2 / variance)
    return reduced(op, losses + 0.5 * math.log(math.tau) if full else losses, reduction, input, target)
