"""Losses that vanish once a score or a distance clears a margin."""

from __future__ import annotations

from collections.abc import Callable

from lightgrad._core.ops import index
from lightgrad._core.ops.elementwise import where
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.functional._checks import chosen_reduction, expect_shape
from lightgrad.nn.functional._loss import reduced
from lightgrad.nn.functional._pairs import pairwise_distance
from lightgrad.ops.arguments import broadcast_shape, expect_floating
from lightgrad.ops.basics import expect_tensor, floating, widened
from lightgrad.tensor import Tensor

_LEAST_SQUARED_NORM = 1e-12


def _operands(op: str, *tensors: Tensor) -> list[Tensor]:
    """Widened, and checked to broadcast without gaining axes."""
    shapes = [tuple(expect_tensor(op, x).shape) for x in tensors]
    if len(set(map(len, shapes))) > 1:
        raise ShapeError(f"{op}: the operands must have equally many axes, got shapes {shapes}")
    broadcast_shape(op, *shapes)
    return [widened(floating(x)) for x in tensors]


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(margin - target * (input1 - input2), 0), where a target of 1 or -1 says which should be larger."""
    op = "margin_ranking_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    first, second, sign = _operands(op, input1, input2, target)
    return reduced(op, (margin - sign * (first - second)).clamp(min=0), reduction, input1, input2)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The input, a distance, where the target is 1, and max(margin - input, 0) where it is -1."""
    op = "hinge_embedding_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    x = widened(expect_floating(op, input))
    broadcast_shape(op, x.shape, expect_tensor(op, target).shape)
    losses = where(target == -1, 0, x) + where(target == 1, 0, (margin - x).clamp(min=0))
    return reduced(op, losses, reduction, input, input)


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """1 - cosine for pairs of rows whose target is 1, and max(cosine - margin, 0) for those with -1."""
    op = "cosine_embedding_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    a, b = _operands(op, input1, input2)
    if expect_tensor(op, target).ndim > 1 or a.ndim != target.ndim + 1:
        raise ShapeError(
            f"{op}: target {tuple(target.shape)} must have a value for each row of {tuple(a.shape)}"
        )
    squared_a, squared_b = ((x * x).sum(-1) + _LEAST_SQUARED_NORM for x in (a, b))
    cosine = (a * b).sum(-1) / (squared_a * squared_b).sqrt()
    losses = where(target == 1, 1 - cosine, where(target == -1, (cosine - margin).clamp(min=0), 0))
    return reduced(op, losses, reduction, input1, input2)


def _triplet_losses(
    op: str,
    distance: Callable[..., Tensor],
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float,
    swap: bool,
) -> Tensor:
    if not margin > 0:
        raise ArgumentError(f"{op}: margin must be positive, got {margin}")
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return (margin + widened(near) - far).clamp(min=0)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss`, with the `pairwise_distance` of this `p` and `eps`."""
    op = "triplet_margin_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    a, b, c = _operands(op, anchor, positive, negative)
    losses = _triplet_losses(op, lambda x, y: pairwise_distance(x, y, p, eps), a, b, c, margin, swap)
    return reduced(op, losses, reduction, anchor, positive)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """max(margin + d(anchor, positive) - d(anchor, negative), 0).

    With `swap`, d(positive, negative) replaces the latter where it is smaller.
    """
    op = "triplet_margin_with_distance_loss"
    wide = _operands(op, anchor, positive, negative)
    a, b, c = wide if distance_function is None else (anchor, positive, negative)
    losses = _triplet_losses(op, distance_function or pairwise_distance, a, b, c, margin, swap)
    return reduced(op, losses, reduction, anchor, positive)


def _score_rows(op: str, input: Tensor) -> Tensor:
    if expect_floating(op, input).ndim > 2 or input.shape[-1:] == (0,):
        raise ShapeError(f"{op}: the input must be (classes,) or (n, classes), got {tuple(input.shape)}")
    return widened(input if input.ndim == 2 else input.reshape(1, -1))


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The sum over the other classes i of max(margin - input[target] + input[i], 0) ** p / classes."""
    op = "multi_margin_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    x = _score_rows(op, input)
    if p not in (1, 2):
        raise ArgumentError(f"{op}: p must be 1 or 2, got {p}")
    expect_shape(op, "the target", target if expect_tensor(op, target).ndim else target[None], x.shape[:1])
    expect_shape(op, "weight", weight, x.shape[1:])
    classes = target.reshape(len(x), 1)
    right = index.take(x, index.elements(op, x, 1, classes))
    losses = ((margin - right + x).relu() ** p).scatter(1, classes, 0.0).mean(1)
    if weight is not None:
        losses = losses * weight[classes[:, 0]]
    return reduced(op, losses if input.ndim == 2 else losses.reshape(target.shape), reduction, input, input)


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`multi_margin_loss` of each class that the target lists before its first -1, against the rest."""
    op = "multilabel_margin_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    x = _score_rows(op, input)
    expect_shape(op, "the target", expect_tensor(op, target), input.shape)
    labels = target.reshape(x.shape)
    listed = (labels == -1).cumsum(1) == 0
    listed = listed[:, : int(listed.any(0).sum())]
    chosen = index.elements(op, x, 1, where(listed, labels[:, : listed.shape[1]], 0))
    is_wrong = index.put(op, x.new_zeros(x.shape), chosen, listed.to(x.dtype), True) == 0
    shortfalls = (1 - index.take(x, chosen)[:, :, None] + x[:, None]).relu()  # (n, labels, classes)
    losses = where(listed[:, :, None] & is_wrong[:, None], shortfalls, 0).sum(1).mean(1)
    return reduced(op, losses.reshape(input.shape[:-1]), reduction, input, input)
