"""Padding and cropping."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops.basics import BuiltinOp, expect_tensor, widened
from lightgrad.tensor import Tensor

Margins: TypeAlias = tuple[int, int, int]  # an axis, and the widths before and after it

_MODES = ("constant", "reflect", "replicate", "circular")


def _cropped(x: Tensor, pairs: list[Margins]) -> Tensor:
    """Applies those of the widths that are negative."""
    for axis, before, after in pairs:
        length = x.shape[axis] + min(before, 0) + min(after, 0)
        if length < 0:
            raise ShapeError(f"pad: ({before}, {after}) removes more than the {x.shape[axis]} there are")
        if length != x.shape[axis]:
            x = x.narrow(axis, max(-before, 0), length)
    return x


def _sources(x: Tensor, axis: int, before: int, after: int, mode: str) -> list[Tensor]:
    """The parts of `x` that are repeated before it and after it."""
    length = x.shape[axis]
    if mode == "replicate":
        return [x.narrow(axis, 0, 1), x.narrow(axis, length - 1, 1)]
    if mode == "reflect":
        return [x.narrow(axis, 1, before), x.narrow(axis, length - 1 - after, after)]
    return [x.narrow(axis, length - before, before), x.narrow(axis, 0, after)]


def _wider_shape(x: Tensor, margins: list[Margins]) -> list[int]:
    shape = list(x.shape)
    for axis, before, after in margins:
        shape[axis] += before + after
    return shape


class _RepeatingPad(BuiltinOp):
    """One op for all axes, so that the inside is copied once each way."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, margins: list[Margins], mode: str) -> Tensor:
        ctx.settings = margins, mode
        inside = padded = x.new_empty(_wider_shape(x, margins))
        copies: list[tuple[Tensor, Tensor, int]] = []
        for axis, before, after in margins:
            head, inside, tail = inside.split([before, x.shape[axis], after], axis)
            copies += zip(
                (head, tail), _sources(inside, axis, before, after, mode), (axis, axis), strict=True
            )
        inside.copy_(x)
        for end, source, axis in reversed(copies):  # a corner is a margin of a margin
            end.copy_(source.flip(axis) if mode == "reflect" and source.shape[axis] > 1 else source)
        return padded

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _folded(widened(grad), *ctx.settings), None, None


def _folded(grad: Tensor, margins: list[Margins], mode: str) -> Tensor:
    """The inside of a gradient, with that of each margin added where the margin came from."""
    if not margins:
        return grad.clone()
    (axis, before, after), *others = margins
    head, inside, tail = grad.split([before, grad.shape[axis] - before - after, after], axis)
    total = _folded(inside, others, mode)
    for side, end in enumerate((head, tail)):
        part, source = _folded(end, others, mode), _sources(total, axis, before, after, mode)[side]
        if mode == "replicate":
            source.add_(part.sum(axis, keepdim=True))
        else:
            source.add_(part.flip(axis) if mode == "reflect" else part)
    return total


def _padded(x: Tensor, pairs: list[Margins], mode: str, value: float) -> Tensor:
    """Applies those of the widths that are positive."""
    margins = [
        (axis, max(before, 0), max(after, 0)) for axis, before, after in pairs if max(before, after) > 0
    ]
    if mode == "constant" and margins:
        inside = padded = x.new_full(_wider_shape(x, margins), value)
        for axis, before, _ in margins:
            inside = inside.narrow(axis, before, x.shape[axis])
        inside.copy_(x)
        return padded
    for axis, before, after in margins:
        length = x.shape[axis]
        if length == 0 or (mode != "replicate" and max(before, after) > length - (mode == "reflect")):
            raise ShapeError(
                f"pad: an axis of size {length} is too short to {mode}-pad by ({before}, {after})"
            )
    return _RepeatingPad.apply(x, margins[::-1], mode) if margins else x.clone()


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

    pairs = list(zip(reversed(range(x.ndim)), widths[::2], widths[1::2], strict=False))
    if mode in ("reflect", "replicate"):  # these mirror the whole input, and the other modes crop first
        return _cropped(_padded(x, pairs, mode, 0), pairs).contiguous()
    return _padded(_cropped(x, pairs), pairs, mode, value or 0)
