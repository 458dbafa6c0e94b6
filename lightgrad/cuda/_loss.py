"""Launches kernels/loss.cu."""

from __future__ import annotations

from typing import NamedTuple

from lightgrad.cuda._elementwise import copy
from lightgrad.cuda._launch import FLOATS, PACKS_OR_ELEMENTS, Kernel, block_each, struct
from lightgrad.cuda._memory import empty, index_guard
from lightgrad.cuda._views import View, pack_lanes, wide

REDUCE_NONE, REDUCE_MEAN, REDUCE_SUM = range(3)

_TARGETS = struct("classes", "ignore_index")
_cross_entropy = Kernel("loss.cu", "cross_entropy", PACKS_OR_ELEMENTS, Targets=_TARGETS)
_join_losses = Kernel("loss.cu", "join_losses", [(dtype,) for dtype in FLOATS], Targets=_TARGETS)
_cross_entropy_backward = Kernel("loss.cu", "cross_entropy_backward", PACKS_OR_ELEMENTS, Targets=_TARGETS)

_BAD_TARGET = "cross_entropy: target {index} is out of range for {size} classes"


class CrossEntropyProblem(NamedTuple):
    logits: View
    target: View
    ignore_index: int
    reduction: int
    stats: View
    counted: View

    @property
    def targets(self) -> tuple[int, int]:
        return self.target.address, self.ignore_index


def cross_entropy(loss: View, problem: CrossEntropyProblem) -> None:
    logits, targets = problem.logits, problem.targets
    (rows, classes), dtype = logits.shape, logits.dtype
    lanes = pack_lanes(dtype, classes, logits)
    losses, guard = empty((rows,), wide(dtype)), index_guard(_BAD_TARGET, classes)
    grid = block_each(rows, classes // lanes)
    _cross_entropy[dtype, lanes](grid, losses, problem.stats, logits, targets, guard, rows, classes)

    total = None if problem.reduction == REDUCE_NONE else loss
    mean = problem.reduction == REDUCE_MEAN
    _join_losses[dtype](block_each(1, rows), total, problem.counted, losses, targets, rows, mean)
    if total is None:
        copy(loss, losses)


def cross_entropy_backward(grad_logits: View, grad_loss: View, problem: CrossEntropyProblem) -> None:
    logits = problem.logits
    (rows, classes), dtype = logits.shape, logits.dtype
    lanes = pack_lanes(dtype, classes, logits, grad_logits)
    of_each_row = grad_loss._replace(shape=(rows, 1), strides=(int(problem.reduction == REDUCE_NONE), 1))
    divisor = problem.counted if problem.reduction == REDUCE_MEAN else None
    grid, guard = block_each(rows, classes // lanes), index_guard(_BAD_TARGET, classes)
    _cross_entropy_backward[dtype, lanes](
        grid, grad_logits, of_each_row, divisor, problem.stats, logits, problem.targets, guard, rows, classes
    )
