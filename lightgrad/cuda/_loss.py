"""Launches kernels/loss.cu."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.launches import Call
from lightgrad.cuda._elementwise import binary, copy, fill
from lightgrad.cuda._launch import (
    FLOATS,
    PACKS_OR_ELEMENTS,
    Kernel,
    Variant,
    block_each,
    listed_in,
    struct,
    thread_each,
)
from lightgrad.cuda._memory import download, index_guard
from lightgrad.cuda._reduce import reduce
from lightgrad.cuda._steps import add_step, empty
from lightgrad.cuda._views import View, pack_lanes, wide
from lightgrad.errors import ArgumentError

REDUCE_NONE, REDUCE_MEAN, REDUCE_SUM = range(3)
SUM, DIV = listed_in("LG_REDUCE_OPS").index("sum"), listed_in("LG_BINARY_OPS").index("div")
BINARY_CROSS_ENTROPY = listed_in("LG_LOSS_OPS").index("binary_cross_entropy")

_TARGETS = struct("classes", "ignore_index")
_cross_entropy = Kernel("loss.cu", "cross_entropy", PACKS_OR_ELEMENTS, Targets=_TARGETS)
_join_losses = Kernel("loss.cu", "join_losses", [(dtype,) for dtype in FLOATS], Targets=_TARGETS)
_cross_entropy_backward = Kernel("loss.cu", "cross_entropy_backward", PACKS_OR_ELEMENTS, Targets=_TARGETS)

_WIDE: list[Variant] = [(dtypes.float32,), (dtypes.float64,)]
_PICKS = struct("targets", "ignore_index count inner row_stride class_stride inner_stride")
_nll_loss = Kernel("loss.cu", "nll_loss", _WIDE, Picks=_PICKS)
_nll_loss_backward = Kernel("loss.cu", "nll_loss_backward", _WIDE, Picks=_PICKS)
_elementwise_loss = Kernel("loss.cu", "elementwise_loss", _WIDE)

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


def cross_entropy(loss: View, *fields: Any) -> None:
    problem = CrossEntropyProblem(*fields)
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


def cross_entropy_backward(grad_logits: View, grad_loss: View, *fields: Any) -> None:
    problem = CrossEntropyProblem(*fields)
    logits = problem.logits
    (rows, classes), dtype = logits.shape, logits.dtype
    lanes = pack_lanes(dtype, classes, logits, grad_logits)
    of_each_row = grad_loss._replace(shape=(rows, 1), strides=(int(problem.reduction == REDUCE_NONE), 1))
    divisor = problem.counted if problem.reduction == REDUCE_MEAN else None
    grid, guard = block_each(rows, classes // lanes), index_guard(_BAD_TARGET, classes)
    _cross_entropy_backward[dtype, lanes](
        grid, grad_logits, of_each_row, divisor, problem.stats, logits, problem.targets, guard, rows, classes
    )


class NllProblem(NamedTuple):
    op: str
    target: View
    weight: View | None
    ignore_index: int
    reduction: int
    total: View

    def picks_and_guard(self, x: View) -> tuple[tuple[int, ...], tuple[int, ...]]:
        picks = self.target.address, self.ignore_index, self.target.size, x.shape[2], *x.strides
        return picks, index_guard(f"{self.op}: index {{index}} is out of range for size {{size}}", x.shape[1])


def nll_loss(loss: View, x: View, *fields: Any) -> None:
    problem = NllProblem(*fields)
    count = problem.target.size
    losses = loss if problem.reduction == REDUCE_NONE else empty((count,), x.dtype)
    weights = empty((count,), x.dtype)
    _nll_loss[x.dtype](thread_each(count), losses, weights, x, problem.weight, *problem.picks_and_guard(x))
    reduce(SUM, problem.total.reshaped(1), weights)
    if problem.reduction != REDUCE_NONE:
        reduce(SUM, loss.reshaped(1), losses)
    if problem.reduction == REDUCE_MEAN:
        binary(DIV, dtypes.float64, loss, loss, problem.total)


def nll_loss_backward(grad_x: View, grad_loss: View, *fields: Any) -> None:
    problem = NllProblem(*fields)
    fill(grad_x, 0)
    reduced, total = (
        problem.reduction != REDUCE_NONE,
        problem.total if problem.reduction == REDUCE_MEAN else None,
    )
    _nll_loss_backward[grad_x.dtype](
        thread_each(problem.target.size),
        grad_x,
        grad_loss,
        reduced,
        total,
        problem.weight,
        *problem.picks_and_guard(grad_x),
    )


class LossProblem(NamedTuple):
    op: int
    input: View
    target: View
    delta: float
    reduction: int

    @property
    def divisor(self) -> int:
        return self.input.size if self.reduction == REDUCE_MEAN else 1

    def launch(self, out: View, stray: View | None, grad_loss: View | None) -> None:
        operands = self.input, self.target, self.delta, out.size
        _elementwise_loss[out.dtype](
            thread_each(out.size),
            self.op,
            out,
            stray,
            grad_loss,
            self.reduction != REDUCE_NONE,
            self.divisor,
            *operands,
        )


def _check_probabilities(address: int, nbytes: int) -> None:
    """Waits for the device."""
    value = np.empty((), f"f{nbytes}")
    download(value.ctypes.data, address, nbytes)
    if value != 0:
        raise ArgumentError(f"binary_cross_entropy: input and target must be between 0 and 1, got {value}")


def elementwise_loss(loss: View, *fields: Any) -> None:
    problem = LossProblem(*fields)
    losses = loss if problem.reduction == REDUCE_NONE else empty((problem.input.size,), loss.dtype)
    if problem.op == BINARY_CROSS_ENTROPY:
        fill(stray := empty((), loss.dtype), 0)
        problem.launch(losses, stray, None)
        add_step(Call(_check_probabilities, (stray.address, stray.nbytes)))
    else:
        problem.launch(losses, None, None)
    if problem.reduction != REDUCE_NONE:
        reduce(SUM, loss.reshaped(1), losses, problem.divisor)


def elementwise_loss_backward(grad_input: View, grad_loss: View, *fields: Any) -> None:
    LossProblem(*fields).launch(grad_input, None, grad_loss)
