"""Padding and cropping."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from lightgrad._core.ops.slicing import cat
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops.basics import BuiltinOp, expect_tensor
from lightgrad.tensor import Tensor

_MODES = ("constant", "reflect", "replicate", "circular")


def _cropped(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Applies those of the two widths that are negative."""
    length = x.shape[axis] + min(before, 0) + min(after, 0)
    if length < 0:
        raise ShapeError(f"pad: ({before}, {after}) removes more than the {x.shape[axis]} there are")
    return x if length == x.shape[axis] else x.narrow(axis, max(-before, 0), length)


def _sources(x: Tensor, axis: int, before: int, after: int, mode: str) -> list[Tensor]:
    """The parts of `x` that are repeated before it and after it."""
    length = x.shape[axis]
    if mode == "replicate":
        return [x.narrow(axis, 0, 1), x.narrow(axis, length - 1, 1)]
    if mode == "reflect":
        return [x.narrow(axis, 1, before), x.narrow(axis, length - 1 - after, after)]
    return [x.narrow(axis, length - before, before), x.narrow(axis, 0, after)]


def _joined(x: Tensor, axis: int, before: int, after: int, head: Tensor, tail: Tensor) -> Tensor:
    head_shape, tail_shape = ((*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in (before, after))
    return cat([head.expand(head_shape), x, tail.expand(tail_shape)], axis)


class _RepeatingPad(BuiltinOp):
    """One op, since the gradient of each margin by itself would be as large as the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
        ctx.settings = axis, before, after, mode
        margins = (part.flip(axis) if mode == "reflect" else part for part in _sources(x, *ctx.settings))
        return _joined(x, axis, before, after, *margins)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        axis, before, after, mode = ctx.settings
        head, inside, tail = grad.split([before, grad.shape[axis] - before - after, after], axis)
        total = inside.clone()
        for side, margin in enumerate((head, tail)):
            part = _sources(total, *ctx.settings)[side]
            if mode == "replicate":
                part.add_(margin.sum(axis, keepdim=True))
            else:
                part.add_(margin.flip(axis) if mode == "reflect" else margin)
        return total, None, None, None, None


def _widened(x: Tensor, axis: int, before: int, after: int, mode: str, value: float) -> Tensor:
    if mode == "constant":
        filling = x.new_full((), value)
        return _joined(x, axis, before, after, filling, filling)
    length = x.shape[axis]
    too_wide = mode != "replicate" and max(before, after) > length - (mode == "reflect")
    if too_wide or length == 0:
        raise ShapeError(f"pad: an axis of size {length} is too short to {mode}-pad by ({before}, {after})")
    return _RepeatingPad.apply(x, axis, before, after, mode)


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Widens the last axes. `pad` has a pair (before, after) for each, starting from the last axis.

    The mode is "constant" (with `value`, by default 0), "reflect", "replicate" or "circular". A negative
    width crops.
    """
    x = expect_tensor("pad", input)
    widths = [operator.index(width) for width in pad]
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ShapeError(
            f"pad: needs a pair of widths for each of at most {x.ndim} axes, got {tuple(widths)}"
        )
    if mode not in _MODES:
        raise ArgumentError(f"pad: mode must be one of {_MODES}, got {mode!r}")
    if value and mode != "constant":
        raise ArgumentError(f"pad: mode {mode!r} takes no value, got {value}")

    mirrors_whole_input = mode in ("reflect", "replicate")  # the other modes crop first
    for axis, before, after in zip(reversed(range(x.ndim)), widths[::2], widths[1::2], strict=False):
        if not mirrors_whole_input:
            x = _cropped(x, axis, before, after)
        if before > 0 or after > 0:
            x = _widened(x, axis, max(before, 0), max(after, 0), mode, value or 0)
        if mirrors_whole_input:
            x = _cropped(x, axis, before, after)
    return x.contiguous() if any(width > 0 for width in widths) else x.clone()
