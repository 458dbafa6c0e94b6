"""Connectionist temporal classification: the likelihood of a sequence of labels, over all its alignments."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TypeAlias

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import index
from lightgrad._core.ops.elementwise import where
from lightgrad._core.ops.slicing import cat, stack
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.functional._loss import reduced
from lightgrad.ops.arguments import expect_floating
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.ops.creation import arange
from lightgrad.tensor import Tensor

Lengths: TypeAlias = "Tensor | Sequence[int]"


def _lengths(role: str, given: Lengths, batch: int, most: int) -> list[int]:
    lengths = list(map(operator.index, given.flatten().tolist() if isinstance(given, Tensor) else given))
    if len(lengths) != batch or not all(0 <= length <= most for length in lengths):
        raise ShapeError(f"ctc_loss: {role} must be {batch} integers from 0 to {most}, got {lengths}")
    return lengths


def _states(targets: Tensor, lengths: list[int], blank: int) -> Tensor:
    """The label of each state, (batch, 2 * longest + 1): blanks around and between those of the target."""
    longest = max(lengths, default=0)
    present = arange(longest, device=targets.device) < targets.new_tensor(lengths)[:, None]
    if targets.ndim == 1 and len(targets) != sum(lengths):
        raise ShapeError(
            f"ctc_loss: target_lengths sum to {sum(lengths)}, but there are {len(targets)} targets"
        )
    states = targets.new_full((len(lengths), 2 * longest + 1), blank)
    states[:, 1::2][present] = targets if targets.ndim == 1 else targets[:, :longest][present]
    return states


def _forward_variables(emissions: Tensor, states: Tensor) -> Tensor:
    """The log-probability of being in each state after 0, 1, ... frames: (frames + 1, batch, 2 + states).

    Two unreachable states stand in front, so that every state has a neighbour and one to skip from.
    """
    batch, count = states.shape
    front = emissions.new_full((batch, 2), -math.inf)
    skip = emissions.new_full(states.shape, -math.inf)
    skip[:, 2:].masked_fill_(states[:, 2:] != states[:, :-2], 0)  # over the blank between unequal labels
    history = [emissions.new_full((batch, 2 + count), -math.inf)]
    history[0][:, 2] = 0
    for frame in emissions.unbind():
        last = history[-1]
        arrivals = stack([last[:, 2:], last[:, 1:-1], last[:, :-2] + skip]).logsumexp(0)
        history.append(cat([front, arrivals + frame], 1))
    return stack(history)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """-log P(targets), for log-probabilities (frames, batch, classes); the batch axis may be left out.

    `targets` are padded, (batch, length), or joined end to end. "mean" first divides each loss by its
    target's length. `zero_infinity` zeroes the loss of a target that is too long for its input.
    """
    op = "ctc_loss"
    if expect_floating(op, log_probs).ndim not in (2, 3):
        raise ShapeError(f"{op}: log_probs must be (frames, batch, classes), got {tuple(log_probs.shape)}")
    x = widened(log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1))
    frames, batch, classes = x.shape
    if expect_tensor(op, targets).ndim == 0 or targets.shape[:-1] not in ((), (batch,)):
        raise ShapeError(f"{op}: targets {tuple(targets.shape)} do not fit a batch of {batch}")
    if not 0 <= blank < classes:
        raise ArgumentError(f"{op}: blank {blank} is not one of the {classes} classes")
    lengths = _lengths("target_lengths", target_lengths, batch, targets.shape[-1])
    states = _states(targets.to(x.device, dtypes.int64), lengths, blank)
    labels, durations = map(
        states.new_tensor, (lengths, _lengths("input_lengths", input_lengths, batch, frames))
    )

    heard = (arange(frames, device=x.device)[:, None] < durations)[..., None]
    x = where(heard, x, -math.inf)  # the padding may hold anything
    emissions = index.take(x, index.elements(op, x, 2, states.expand(frames, -1, -1)))
    final = _forward_variables(emissions, states)[durations, arange(batch, device=x.device)]
    losses = -final.gather(1, stack([2 * labels + 1, 2 * labels + 2], 1)).logsumexp(1)
    if losses.requires_grad:
        # PyTorch's gradient is also that of the total probability, which `log_softmax` makes a constant.
        total = x.exp().sum((0, 2))
        losses = losses + (total - total.detach())
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    if reduction == "mean":
        losses = losses / labels.clamp(min=1)
    return reduced(op, losses if log_probs.ndim == 3 else losses[0], reduction, log_probs, log_probs)
