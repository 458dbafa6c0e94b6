"""Losses over a choice among classes."""

from __future__ import annotations

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import loss as core
from lightgrad._core.ops.elementwise import where
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.functional._checks import (
    chosen_reduction,
    expect_probability,
    expect_reduction,
    expect_shape,
)
from lightgrad.ops.arguments import expect_floating
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.tensor import Tensor


def _batched(op: str, scores: Tensor) -> Tensor:
    """Scores (classes,) or (n, classes, ...) as the latter."""
    if expect_floating(op, scores).ndim == 0:
        raise ShapeError(f"{op}: the input needs an axis of classes, got shape ()")
    if scores.shape[min(scores.ndim - 1, 1)] == 0:
        raise ShapeError(f"{op}: there are no classes in shape {tuple(scores.shape)}")
    return scores.unsqueeze(0) if scores.ndim == 1 else scores


def _batched_indices(op: str, target: Tensor, input: Tensor) -> Tensor:
    shapes = [(), (1,)] if input.ndim == 1 else [(len(input), *input.shape[2:])]
    if expect_tensor(op, target).shape not in shapes:
        raise ShapeError(f"{op}: target {tuple(target.shape)} does not fit input {tuple(input.shape)}")
    return target.reshape(1) if input.ndim == 1 else target


def _unbatched(loss: Tensor, input: Tensor) -> Tensor:
    return (loss.reshape(()) if input.ndim == 1 else loss).to(input.dtype)


def total_weight(op: str, target: Tensor, weight: Tensor | None, classes: int, ignore_index: int) -> Tensor:
    """What a mean over these indices divides by, in float64. It checks them and the weights."""
    flat = target.flatten()
    minus_ones = flat.new_full((), -1, dtype=dtypes.float64).expand(len(flat), classes)
    return core.nll_loss(op, minus_ones, flat, weight, ignore_index, "sum")


def _log_probabilities(logits: Tensor) -> Tensor:
    """In the wide type, and without transposing logits whose classes are consecutive."""
    if logits.ndim > 2 and logits.stride(1) == 1:
        return widened(logits.movedim(1, -1)).log_softmax(-1).movedim(-1, 1)
    return widened(logits).log_softmax(1)


def _weighted_sums(x: Tensor, weight: Tensor | None) -> Tensor:
    """Over the classes of (n, classes, ...)."""
    return (x if weight is None else x * weight.reshape(-1, *[1] * (x.ndim - 2))).sum(1)


def _index_loss(
    log_probabilities: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    op, classes = "cross_entropy", log_probabilities.shape[1]
    loss = core.nll_loss(op, log_probabilities, target, weight, ignore_index, reduction)
    if not smoothing:
        return loss
    spread = where(target.long() == ignore_index, 0, _weighted_sums(log_probabilities, weight))
    if reduction != "none":
        spread = spread.sum()
    if reduction == "mean":
        spread = spread / total_weight(op, target, weight, classes, ignore_index).to(spread.dtype)
    return (1 - smoothing) * loss - smoothing / classes * spread


def _probability_loss(
    log_probabilities: Tensor, target: Tensor, weight: Tensor | None, reduction: str, smoothing: float
) -> Tensor:
    classes = log_probabilities.shape[1]
    expect_shape("cross_entropy", "weight", weight, (classes,))
    if smoothing:
        target = (1 - smoothing) * target + smoothing / classes
    losses = -_weighted_sums(log_probabilities * target, weight)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-input[target], for log-probabilities (classes,) or (n, classes, ...). See `cross_entropy`."""
    op = "nll_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    if expect_tensor(op, input).ndim > 1:
        return core.nll_loss(op, input, target, weight, ignore_index, reduction).to(input.dtype)
    scores, indices = _batched(op, input), _batched_indices(op, target, input)
    return _unbatched(core.nll_loss(op, scores, indices, weight, ignore_index, reduction), input)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """-log_softmax(input)[target], for logits (classes,) or (n, classes, ...).

    The target holds class indices (n, ...), or probabilities in the input's shape. `weight` (classes,) scales
    each class's loss, and a mean over indices divides by the sum of their weights. An index equal to
    `ignore_index` adds nothing and does not count. `label_smoothing` mixes in the uniform distribution.
    """
    op = "cross_entropy"
    reduction = chosen_reduction(size_average, reduce, reduction)
    fused = weight is None and not label_smoothing
    if (
        fused
        and isinstance(input, Tensor)
        and isinstance(target, Tensor)
        and input.ndim == 2 == target.ndim + 1
    ):
        return core.cross_entropy(input, target, ignore_index, reduction)

    expect_reduction(op, reduction)
    expect_probability(op, "label_smoothing", label_smoothing)
    logits = _batched(op, input)
    if expect_tensor(op, target).shape == input.shape and target.is_floating_point():
        if ignore_index >= 0:
            raise ArgumentError(f"{op}: ignore_index={ignore_index} needs class indices, not probabilities")
        probabilities = widened(_batched(op, target))
        loss = _probability_loss(
            _log_probabilities(logits), probabilities, weight, reduction, label_smoothing
        )
        return _unbatched(loss, input)
    indices = _batched_indices(op, target, input)
    if fused and logits.stride(1) == 1:  # as in the transposed (batch, tokens, classes) of a language model
        rows = logits.movedim(1, -1).flatten(0, -2)
        loss = core.cross_entropy(rows, indices.flatten(), ignore_index, reduction)
        return _unbatched(loss.reshape(indices.shape) if reduction == "none" else loss, input)
    loss = _index_loss(_log_probabilities(logits), indices, weight, ignore_index, reduction, label_smoothing)
    return _unbatched(loss, input)
