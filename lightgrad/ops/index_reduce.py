"""Scatters that combine all the values which meet in one place."""

from __future__ import annotations

import math
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise, slicing
from lightgrad._core.ops.index import elements, put, take
from lightgrad._core.tensor.shapes import axis_index
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError
from lightgrad.ops.arguments import at_least_vector
from lightgrad.ops.basics import BuiltinOp, widened
from lightgrad.ops.creation import arange
from lightgrad.ops.host import host_call
from lightgrad.ops.index import scattered_part, slices_for
from lightgrad.ops.limits import iinfo
from lightgrad.tensor import Tensor


class ScatterExtreme(BuiltinOp):
    """Of vectors. Ties share the gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, places: Tensor, values: Tensor, ufunc: str) -> Tensor:
        def combined(xp: Any, start: Any, *operands: Any) -> Any:
            getattr(xp, ufunc).at(result := start.copy(), *operands)
            return result

        wide = x.dtype if x.is_floating_point() else dtypes.int64  # CuPy has no atomic ops for less
        result = host_call(combined, x.to(wide), places, values.to(wide), dtype=x.dtype)
        if any(ctx.needs_input_grad):
            ctx.places, ctx.winners = places, (x == result, values == result[places])
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor, None]:
        stayed, arrived = ctx.winners
        share = grad / stayed.to(grad.dtype).index_add_(0, ctx.places, arrived.to(grad.dtype))
        return stayed * share, None, arrived * share[ctx.places], None


def _multiplied(x: Tensor, places: Tensor, values: Tensor) -> Tensor:
    """Takes running products among the values for each place, doubling the distance covered at each step."""
    places, order = places.sort()
    values, reach = values[order], 1
    while (same := places[reach:] == places[:-reach]).any():
        values = slicing.cat(
            [values[:reach], values[reach:] * elementwise.where(same, values[:-reach], True)]
        )
        reach *= 2
    return x.clone() * x.new_ones(x.shape).index_copy_(0, places, values)  # the last write wins


def _neutral(reduce: str, dtype: dtypes.dtype) -> float:
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if dtype in dtypes.INTEGERS:
        return iinfo(dtype).min if reduce == "amax" else iinfo(dtype).max
    return reduce == "amin" if dtype is dtypes.bool_ else -math.inf if reduce == "amax" else math.inf


def _reduced(
    op: str, input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, itself: bool
) -> Tensor:
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if reduce not in ("sum", "mean", "prod", "amax", "amin"):
        raise ArgumentError(f"{op}: reduce must be 'sum', 'mean', 'prod', 'amax' or 'amin', got {reduce!r}")
    selection, values = elements(op, input, dim, index), widened(scattered_part(op, input, index, src))
    x = input.to(values.dtype, copy=True)
    if not itself:
        put(op, x, selection, x.new_full((), _neutral(reduce, x.dtype)))
    if reduce in ("sum", "mean"):
        put(op, x, selection, values, True)
        if reduce == "mean":
            counts = x.new_full(x.shape, itself, dtype=dtypes.int64)
            counts = put(op, counts, selection, counts.new_ones(()), True).clamp_(min=1)
            x = x / counts if x.is_floating_point() else x // counts
        return x.to(input.dtype)
    places = take(arange(x.numel(), device=x.device).view(x.shape), selection)
    vectors = x.flatten(), places.flatten(), values.flatten()
    if reduce == "prod":
        x = _multiplied(*vectors)
    else:
        x = ScatterExtreme.apply(*vectors, "maximum" if reduce == "amax" else "minimum")
    return x.view(input.shape).to(input.dtype)


@op(in_place=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter` that takes the "sum", "mean", "prod", "amax" or "amin" of the values for each place."""
    return _reduced("scatter_reduce", input, dim, index, src, reduce, include_self)


@op(in_place=True)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce` of whole slices: slice i of `source` goes to slice index[i], along `dim`."""
    op = "index_reduce"
    slices_for(op, input, dim, index, source)
    x, values = at_least_vector(op, input), at_least_vector(op, source)
    spread = index.reshape(index.numel(), *[1] * (x.ndim - 1 - axis_index(op, dim, x.ndim))).expand(
        values.shape
    )
    return _reduced(op, x, dim, spread, values, reduce, include_self).view(input.shape)
