"""Argument checks that several families of functions share."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Tensor


def expect_shape(op: str, role: str, value: Tensor | None, shape: Sequence[int]) -> None:
    """Checks an optional argument, such as a bias."""
    if value is not None and expect_tensor(op, value).shape != tuple(shape):
        raise ShapeError(f"{op}: {role} must have shape {tuple(shape)}, got {tuple(value.shape)}")


def broadcast_operand(op: str, role: str, value: Tensor, shape: Sequence[int]) -> Tensor:
    try:
        return expect_tensor(op, value).expand(shape)
    except ShapeError:
        raise ShapeError(f"{op}: {role} {tuple(value.shape)} does not broadcast to {tuple(shape)}") from None


def expect_probability(op: str, role: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ArgumentError(f"{op}: {role} must be between 0 and 1, got {value}")


def expect_reduction(op: str, reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ArgumentError(f"{op}: reduction must be 'none', 'mean' or 'sum', got {reduction!r}")


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """`reduction`, unless one of the two flags that it has replaced is given."""
    if size_average is None and reduce is None:
        return reduction
    averaged, reduced = (flag is None or flag for flag in (size_average, reduce))
    reduction = "none" if not reduced else "mean" if averaged else "sum"
    warnings.warn(f"size_average and reduce are deprecated: pass reduction={reduction!r}", stacklevel=3)
    return reduction
