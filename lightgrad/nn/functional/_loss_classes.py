"""Losses over a choice among classes."""

from __future__ import annotations

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import loss as core
from lightgrad._core.ops.elementwise import where
from lightgrad._core.ops.index import all_within
from lightgrad.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from lightgrad.interop.exchange import array_view
from lightgrad.nn.functional._checks import (
    expect_probability,
    expect_reduction,
    expect_shape,
)
from lightgrad.ops.arguments import expect_floating
from lightgrad.ops.arrays import check_indices
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.tensor import Tensor


def _as_rows(op: str, scores: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """Scores (classes,) or (n, classes, ...) as a row for each position, and the shape of the positions."""
    if expect_floating(op, scores).ndim == 0:
        raise ShapeError(f"{op}: the input needs an axis of classes, got shape ()")
    if scores.shape[min(scores.ndim - 1, 1)] == 0:
        raise ShapeError(f"{op}: there are no classes in shape {tuple(scores.shape)}")
    if scores.ndim == 2:
        return scores, (len(scores),)
    if scores.ndim == 1:
        return scores.unsqueeze(0), ()
    classes_last = scores.permute(0, *range(2, scores.ndim), 1)
    return classes_last.flatten(0, -2), tuple(classes_last.shape[:-1])


def _flat_target(op: str, target: Tensor, positions: tuple[int, ...], input: Tensor) -> Tensor:
    if expect_tensor(op, target).shape != positions and not (input.ndim == 1 and target.shape == (1,)):
        raise ShapeError(f"{op}: target {tuple(target.shape)} does not fit input {tuple(input.shape)}")
    return target.flatten()


def index_weights(
    op: str, target: Tensor, weight: Tensor | None, classes: int, ignore_index: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Where the targets are ignored, their classes (there 0), and what each counts for in a mean."""
    if target.is_floating_point() or target.dtype is dtypes.bool_:
        raise DTypeError(f"{op}: class indices must be integers, not {target.dtype}")
    ignored = target.long() == ignore_index
    indices = where(ignored, 0, target.long())
    if indices.is_cuda or not all_within(indices, 0, classes):
        check_indices(op, array_view(indices), classes)
    if weight is None:
        return ignored, indices, ~ignored
    expect_shape(op, "weight", weight, (classes,))
    if weight.requires_grad:
        raise AutogradError(f"{op}: the class weights are not differentiable; pass weight.detach()")
    return ignored, indices, where(ignored, 0, widened(weight)[indices])


def _index_loss(
    op: str,
    log_probabilities: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    """The loss of rows (n, classes) against indices (n,)."""
    classes = log_probabilities.shape[1]
    ignored, indices, counts = index_weights(op, target, weight, classes, ignore_index)
    losses = -log_probabilities.gather(1, indices.unsqueeze(1)).squeeze(1) * counts
    if smoothing:
        weighted = log_probabilities if weight is None else log_probabilities * weight
        losses = (1 - smoothing) * losses - smoothing / classes * weighted.sum(1)
    losses = where(ignored, 0, losses)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / counts.sum()


def _probability_loss(
    log_probabilities: Tensor, target: Tensor, weight: Tensor | None, reduction: str, smoothing: float
) -> Tensor:
    """The loss of rows (n, classes) against probabilities of that shape."""
    classes = log_probabilities.shape[1]
    expect_shape("cross_entropy", "weight", weight, (classes,))
    if smoothing:
        target = (1 - smoothing) * target + smoothing / classes
    losses = -(log_probabilities * (target if weight is None else target * weight)).sum(1)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """-input[target], for log-probabilities (classes,) or (n, classes, ...). See `cross_entropy`."""
    op = "nll_loss"
    expect_reduction(op, reduction)
    rows, positions = _as_rows(op, input)
    indices = _flat_target(op, target, positions, input)
    loss = _index_loss(op, widened(rows), indices, weight, ignore_index, reduction, 0).to(input.dtype)
    return loss.reshape(positions) if reduction == "none" else loss


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """-log_softmax(input)[target], for logits (classes,) or (n, classes, ...).

    The target holds class indices (n, ...), or probabilities in the input's shape. `weight` (classes,) scales
    each class's loss, and a mean over indices divides by the sum of their weights. An index equal to
    `ignore_index` adds nothing and does not count. `label_smoothing` mixes in the uniform distribution.
    """
    op = "cross_entropy"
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
    rows, positions = _as_rows(op, input)
    if expect_tensor(op, target).shape == input.shape and target.is_floating_point():
        if ignore_index >= 0:
            raise ArgumentError(f"{op}: ignore_index={ignore_index} needs class indices, not probabilities")
        probabilities = widened(_as_rows(op, target)[0])
        loss = _probability_loss(
            widened(rows).log_softmax(1), probabilities, weight, reduction, label_smoothing
        )
    elif fused:
        loss = core.cross_entropy(rows, _flat_target(op, target, positions, input), ignore_index, reduction)
    else:
        indices = _flat_target(op, target, positions, input)
        loss = _index_loss(
            op, widened(rows).log_softmax(1), indices, weight, ignore_index, reduction, label_smoothing
        )
    return (loss.reshape(positions) if reduction == "none" else loss).to(input.dtype)
