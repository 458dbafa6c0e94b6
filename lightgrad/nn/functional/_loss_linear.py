"""An output layer and its cross-entropy as one op, which holds the logits of only some rows at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from lightgrad._core.ops.elementwise import where
from lightgrad._core.ops.matmul import add_product_, widening_linear
from lightgrad._core.ops.slicing import cat
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad.autograd.grad_mode import set_grad_enabled
from lightgrad.autograd.passes import grad as differentiate
from lightgrad.errors import ArgumentError, ShapeError, UnsupportedError
from lightgrad.nn.functional._checks import expect_reduction, expect_shape
from lightgrad.nn.functional._loss_classes import cross_entropy, total_weight
from lightgrad.ops.arguments import expect_floating
from lightgrad.ops.basics import BuiltinOp, expect_tensor, widened
from lightgrad.tensor import Tensor

_OP = "linear_cross_entropy"

# A chunk of this many logits is not worth cutting further.
_SMALL = 1 << 21


class Frozen(Protocol):
    """A matrix that is no tensor and gets no gradient. It is small, and so are the chunks that go with it."""

    @property
    def shape(self) -> Sequence[int]: ...
    def multiply(self, input: Tensor, backward: bool = False) -> Tensor: ...


def _logits(x: Tensor, weight: Tensor | Frozen, bias: Tensor | None) -> Tensor:
    if isinstance(weight, Tensor):
        return widening_linear(x, weight, bias)
    return weight.multiply(x) if bias is None else weight.multiply(x) + bias


def _input_gradient(slopes: Tensor, weight: Tensor | Frozen) -> Tensor:
    return widening_linear(slopes, weight.mT) if isinstance(weight, Tensor) else weight.multiply(slopes, True)


def _row_chunks(x: Tensor, weight: Tensor | Frozen) -> Iterator[slice]:
    """Each chunk reads the whole weight, so its logits and their gradient may be as large as the weight."""
    outputs, features = weight.shape
    longest = max(features // (2 if isinstance(weight, Tensor) else 16), _SMALL // max(outputs, 1), 1)
    count = max(math.ceil(len(x) / longest), 1)
    return (slice(len(x) * i // count, len(x) * (i + 1) // count) for i in range(count))


def _plus_product(total: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
    """total + a @ b, in place and wide."""
    if total is None:
        return a @ b
    total = widened(total)
    add_product_(total, a, b)
    return total


class _Criterion(NamedTuple):
    """The settings of the cross-entropy."""

    logits_shape: tuple[int, ...]  # of one row: (classes, ...)
    ignore_index: int
    label_smoothing: float
    softcap: float | None = None

    def losses(self, logits: Tensor, target: Tensor, class_weight: Tensor | None) -> Tensor:
        if self.softcap:
            logits = (logits / self.softcap).tanh() * self.softcap
        return cross_entropy(
            logits.reshape(len(logits), *self.logits_shape),
            target,
            class_weight,
            ignore_index=self.ignore_index,
            reduction="none",
            label_smoothing=self.label_smoothing,
        )


def _sweep(
    criterion: _Criterion, operands: Sequence[Any], wanted: Sequence[bool], seeds: Tensor
) -> tuple[Tensor, list[Tensor | None]]:
    """Every position's loss, and the wanted gradients of (losses * seeds).sum() for x, weight and bias."""
    x, weight, bias, target, class_weight = operands
    losses, x_grads = [], []
    weight_grad = bias_grad = None
    for rows in _row_chunks(x, weight):
        logits = _logits(x[rows], weight, bias).requires_grad_(any(wanted))
        with set_grad_enabled(any(wanted)):
            chunk_losses = criterion.losses(logits, target[rows], class_weight)
        losses.append(chunk_losses.detach())
        if any(wanted):
            (logits,) = differentiate(chunk_losses, logits, seeds[rows])  # the gradient takes their place
        if wanted[0]:
            x_grads.append(_input_gradient(logits, weight))
        if wanted[1]:
            weight_grad = _plus_product(weight_grad, logits.mT, x[rows])
        if wanted[2]:
            column_sums = widened(logits).sum(0)
            bias_grad = column_sums if bias_grad is None else bias_grad.add_(column_sums)
        del logits, chunk_losses  # before the next chunk's are made
    return cat(losses), [cat(x_grads) if wanted[0] else None, weight_grad, bias_grad]


class LinearCrossEntropy(BuiltinOp):
    """Each position's loss, or their sum, in the wide type.

    The gradient of a sum is known up to a factor during the forward pass, so it is computed there, while the
    logits exist. The first backward pass takes it over. Any other computes the logits again.
    """

    @staticmethod
    def forward(ctx: Any, criterion: _Criterion, summed: bool, recorded: bool, *operands: Any) -> Tensor:
        x, weight, _, target, _ = operands
        ctx.criterion, ctx.wanted = criterion, ctx.needs_input_grad[3:6]
        ctx.frozen = None if isinstance(weight, Tensor) else weight
        ctx.save_for_backward(x, None if ctx.frozen else weight, *operands[2:])
        ahead = summed and recorded
        seeds = x.new_ones(()).expand(target.shape)
        losses, gradients = _sweep(criterion, operands, ctx.wanted if ahead else [False] * 3, seeds)
        ctx.computed_ahead = [gradients] if ahead else []
        return widened(losses).sum() if summed else widened(losses)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, target, class_weight = ctx.saved_tensors
        operands = x, ctx.frozen or weight, bias, target, class_weight
        seeds = grad.expand(target.shape)
        if is_grad_enabled():
            gradients = _recorded_gradients(ctx.criterion, operands, ctx.wanted, seeds)
        elif ctx.computed_ahead:
            gradients = [None if part is None else part.mul_(grad) for part in ctx.computed_ahead.pop()]
        else:
            _, gradients = _sweep(ctx.criterion, operands, ctx.wanted, seeds.to(x.dtype))
        return None, None, None, *gradients, None, None


def _recorded_gradients(
    criterion: _Criterion, operands: Sequence[Any], wanted: Sequence[bool], seeds: Tensor
) -> list[Tensor | None]:
    """The gradients in a form that can be differentiated again, for which all the logits must be kept."""
    x, weight, bias, target, class_weight = operands
    logits = _logits(x, weight, bias)
    losses = criterion.losses(logits, target, class_weight)
    (slopes,) = differentiate(losses, logits, seeds.to(x.dtype), create_graph=True)
    return [
        _input_gradient(slopes, weight) if wanted[0] else None,
        slopes.mT @ x if wanted[1] else None,
        slopes.sum(0) if wanted[2] else None,
    ]


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: None = None,
) -> Tensor:
    """`cross_entropy(linear(input, linear_weight, linear_bias), target)`, a chunk of rows at a time.

    The input is (features,) or (n, features), and `linear_weight` is (classes, ..., features). The logits
    are computed once for a "mean" or a "sum", and again in backward for "none". All of them are held only
    under `create_graph`, and for probability targets, which are as large. A float32 input may go with a
    bfloat16 weight.
    """
    if options is not None:
        raise UnsupportedError(f"{_OP}: options is not supported; the chunks follow from the shapes")
    expect_tensor(_OP, linear_weight)
    loss = wide_linear_cross_entropy(
        input, linear_weight, target, linear_bias, weight, reduction, ignore_index, label_smoothing
    )
    return loss.to(input.dtype)


def wide_linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor | Frozen,
    target: Tensor,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
) -> Tensor:
    """`linear_cross_entropy`, with a float32 result for bfloat16 operands. `softcap` is for class indices."""
    expect_reduction(_OP, reduction)
    matrix, logits_shape = linear_weight, tuple(linear_weight.shape[:-1])
    if isinstance(matrix, Tensor):
        _check_shapes(input, matrix, linear_bias)
        matrix = matrix.flatten(0, -2) if matrix.ndim > 2 else matrix
    bias = None if linear_bias is None else linear_bias.flatten()
    batch = tuple(input.shape[:-1])

    if expect_tensor(_OP, target).shape == (*batch, *logits_shape) and target.is_floating_point():
        if ignore_index is not None:
            raise ArgumentError(f"{_OP}: ignore_index needs class indices, not probabilities")
        logits = widened(_logits(input, matrix, bias)).reshape(target.shape)
        return cross_entropy(logits, target, weight, reduction=reduction, label_smoothing=label_smoothing)

    expect_shape(_OP, "the target", target, (*batch, *logits_shape[1:]))
    criterion = _Criterion(
        logits_shape, -100 if ignore_index is None else ignore_index, label_smoothing, softcap
    )
    total = total_weight(_OP, target, weight, logits_shape[0], criterion.ignore_index)
    x, indices = (input, target) if batch else (input.unsqueeze(0), target.unsqueeze(0))
    loss: Tensor = LinearCrossEntropy.apply(
        criterion, reduction != "none", is_grad_enabled(), x, matrix, bias, indices, weight
    )
    if reduction != "mean":
        return loss if batch else loss.reshape(())
    # A mean of nothing is NaN, but its gradient is 0, as in `cross_entropy`.
    count = total.to(loss.dtype)
    is_empty = count == 0
    return where(is_empty, math.nan, loss / where(is_empty, 1, count))


def _check_shapes(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    expect_floating(_OP, x)
    expect_floating(_OP, weight)
    has_axes = (x.ndim == 2 and weight.ndim >= 2) or (x.ndim == 1 and weight.ndim == 2)
    if not has_axes or x.shape[-1] != weight.shape[-1]:
        raise ShapeError(
            f"{_OP}: input {tuple(x.shape)} and linear_weight {tuple(weight.shape)} are not (n, features) "
            f"and (classes, ..., features)"
        )
    expect_shape(_OP, "linear_bias", bias, weight.shape[:-1])
