"""Losses that compare an input with a target element by element."""

from __future__ import annotations

import warnings

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.elementwise import result_type, where
from lightgrad._core.ops.loss import elementwise_loss
from lightgrad.errors import ArgumentError
from lightgrad.nn.functional._checks import broadcast_operand, expect_reduction, expect_shape
from lightgrad.ops.arguments import expect_floating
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
        and input.is_cuda == target.is_cuda
    )


def _reduced(op: str, losses: Tensor, reduction: str, input: Tensor, target: Tensor) -> Tensor:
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
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """The squared differences: their (weighted) "mean", their "sum", or with "none" each."""
    op = "mse_loss"
    if weight is None and _are_alike(input, target):
        return elementwise_loss(op, input, target, reduction)
    losses = _weighted(op, _difference(op, input, target) ** 2, weight, normalized=reduction == "mean")
    return _reduced(op, losses, reduction, input, target)


def l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """The absolute differences: their (weighted) "mean", their "sum", or with "none" each."""
    op = "l1_loss"
    # The kernel's entry would save both operands, which PyTorch lets a program overwrite before backward.
    if weight is None and _are_alike(input, target) and not (input.requires_grad or target.requires_grad):
        return elementwise_loss(op, input, target, reduction)
    losses = _weighted(op, _difference(op, input, target).abs(), weight, normalized=reduction == "mean")
    return _reduced(op, losses, reduction, input, target)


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
    return _reduced(op, losses, reduction, input, target)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """`huber_loss` with delta = beta, divided by beta. With beta = 0 it is `l1_loss`."""
    op = "smooth_l1_loss"
    if not beta >= 0:
        raise ArgumentError(f"{op}: beta must not be negative, got {beta}")
    if beta and _are_alike(input, target):
        return elementwise_loss(op, input, target, reduction, beta)
    difference = _difference(op, input, target)
    losses = _of_difference(op, difference, beta) if beta else difference.abs()
    return _reduced(op, losses, reduction, input, target)


def _binary_operands(op: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    expect_shape(op, "the target", expect_floating(op, target), expect_floating(op, input).shape)
    wide = dtypes.computed_in(result_type(input, target))
    return input.to(wide), target.to(wide)


def _scaled(op: str, role: str, values: Tensor, factors: Tensor | None) -> Tensor:
    return values if factors is None else values * broadcast_operand(op, role, factors, values.shape)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """-(target * log(input) + (1 - target) * log(1 - input)), with logarithms no lower than -100."""
    op = "binary_cross_entropy"
    if weight is None and _are_alike(input, target):
        return elementwise_loss(op, input, target, reduction)
    losses = _scaled(op, "weight", elementwise_loss(op, *_binary_operands(op, input, target), "none"), weight)
    return _reduced(op, losses, reduction, input, target)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), without overflow. `pos_weight` scales the positive term."""
    op = "binary_cross_entropy_with_logits"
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
    return _reduced(op, _scaled(op, "weight", losses, weight), reduction, input, target)


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """target * (log(target) - input), for an input of log-probabilities.

    The reduction "batchmean" divides the sum by the length of the first axis, which gives the divergence.
    """
    op = "kl_div"
    log_q, p = widened(expect_floating(op, input)), widened(expect_floating(op, target))
    losses = p.exp() * (p - log_q) if log_target else p * (where(p == 0, 1, p).log() - log_q)
    if reduction == "batchmean":
        losses, reduction = losses.sum() / (len(input) if input.ndim else 1), "none"
    return _reduced(op, losses, reduction, input, target)
