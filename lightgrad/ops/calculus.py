"""Integrals and slopes of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lightgrad._core.ops import slicing
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.ops.arguments import broadcast_shape, distinct_axes, existing_axis
from lightgrad.ops.basics import expect_tensor, floating, widened
from lightgrad.tensor import Tensor


def _trapezoids(op: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int, total: str) -> Tensor:
    axis, dtype = existing_axis(op, y, dim) - y.ndim, floating(y).dtype
    heights = widened(floating(y)).transpose(axis, -1)
    widths: Any = 1 if dx is None else dx
    if x is not None:
        if dx is not None:
            raise TypeError(f"{op}: give x or dx, not both")
        points = widened(expect_tensor(op, x))
        if x.ndim != 1:
            points = points[(None,) * (y.ndim - x.ndim)].transpose(axis, -1)
        if points.shape[-1] != heights.shape[-1]:
            raise ShapeError(f"{op}: needs a point for each value, got {tuple(x.shape)} and {tuple(y.shape)}")
        broadcast_shape(op, points.shape, heights.shape)
        widths, dtype = points.diff(), floating(y.new_empty(0) * x.new_empty(0)).dtype
    areas = (heights[..., 1:] + heights[..., :-1]) * widths / 2
    result: Tensor = getattr(areas.transpose(axis, -1), total)(axis)
    return result.to(dtype)


@op(method=False, aliases=("trapz",))
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The integral along `dim` by the trapezoid rule, for values at the points `x`, or `dx` apart."""
    return _trapezoids("trapezoid", y, x, dx, dim, "sum")


@op(method=False)
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` up to each point after the first."""
    return _trapezoids("cumulative_trapezoid", y, x, dx, dim, "cumsum")


def _slopes(y: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last axis, those of the parabolas through three neighbours."""
    length, is_even = y.shape[-1], not getattr(spacing, "ndim", 0)
    if length <= edge_order or not (is_even or spacing.shape == (length,)):
        raise ShapeError(f"gradient: needs more than {edge_order} values, and a point for each; got {length}")
    steps = y.new_ones(length - 1) * spacing if is_even else widened(spacing).diff()
    chords = y.diff() / steps
    bends = chords.diff() / (steps[1:] + steps[:-1])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[:1], last + bends[..., -1:] * steps[-1:]
    return slicing.cat([first, chords[..., :-1] + bends * steps[:-1], last], -1)


@op(method=False)
def gradient(
    input: Tensor, *, spacing: Any = None, dim: int | Sequence[int] | None = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """The slopes along each of `dim`. `spacing` is a step, or for each dim a step or a vector of points."""
    x = floating(expect_tensor("gradient", input))
    axes = distinct_axes("gradient", x, range(x.ndim) if dim is None else dim)
    spacings = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(axes)
    if edge_order not in (1, 2) or len(spacings) != len(axes):
        raise ArgumentError(f"gradient: needs an edge_order of 1 or 2, and a spacing for each of dims {axes}")
    slopes = [
        _slopes(widened(x).transpose(existing_axis("gradient", x, axis), -1), step, edge_order).transpose(
            axis, -1
        )
        for axis, step in zip(axes, spacings, strict=True)
    ]
    return tuple(y.to(x.dtype) if y.dtype is widened(x[:0]).dtype else y for y in slopes)
