"""Sorting, and finding extreme, middle and distinct values. NaN counts as larger than any number."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise, reduce
from lightgrad._core.ops.index import elements, take
from lightgrad._core.ops.sort import first_extreme, first_in_order
from lightgrad._core.tensor.shapes import axis_index
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, OutOfRangeError
from lightgrad.interop.data import is_tensor
from lightgrad.ops.arguments import at_least_vector, existing_axis
from lightgrad.ops.basics import BuiltinOp, expect_tensor
from lightgrad.ops.creation import arange
from lightgrad.ops.host import host_call
from lightgrad.tensor import Tensor


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _found_at(op: str, x: Tensor, axis: int, positions: Tensor) -> ValuesAndIndices:
    indices = positions if x.ndim else positions.squeeze(0)
    return ValuesAndIndices(take(x, elements(op, x, axis, indices)), indices)


def _stable_order(op: str, x: Tensor, axis: int, count: int, descending: bool) -> Tensor:
    """The positions along the axis of the `count` elements that sorting puts first."""
    if axis == x.ndim - 1:
        return first_in_order(op, x, count, descending)
    return first_in_order(op, x.detach().transpose(axis, -1), count, descending).transpose(axis, -1).clone()


def _sorting_order(op: str, x: Tensor, dim: int, descending: bool) -> tuple[int, Tensor]:
    axis, values = axis_index(op, dim, expect_tensor(op, x).ndim), at_least_vector(op, x)
    return axis, _stable_order(op, values, axis, values.shape[axis], descending)


@op
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`. Equal values always keep their order."""
    _, order = _sorting_order("argsort", input, dim, descending)
    return order if input.ndim else order.squeeze(0)


@op
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> ValuesAndIndices:
    """`(values, indices)` sorted along `dim`. Equal values always keep their order."""
    return _found_at("sort", input, *_sorting_order("sort", input, dim, descending))


@op
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """`(values, indices)` of the `k` largest or smallest values along `dim`, always in order."""
    x = at_least_vector("topk", input)
    axis = axis_index("topk", dim, x.ndim)
    k = operator.index(k)
    if not 0 <= k <= x.shape[axis]:
        raise ArgumentError(f"topk: cannot take {k} values from dim {dim} of shape {tuple(input.shape)}")
    if input.ndim == 0:
        return sort(input)
    return _found_at("topk", input, axis, _stable_order("topk", x, axis, k, largest))


@op
def msort(input: Tensor) -> Tensor:
    """The values, sorted along the first axis."""
    return sort(expect_tensor("msort", input), 0).values


def _run_starts(items: Tensor) -> Tensor:
    """Where an item of the first axis differs from the one before."""
    is_first, differs = items.new_ones(len(items), dtype=dtypes.bool_), items[1:] != items[:-1]
    is_first[1:] = differs.flatten(1).any(1) if items.ndim > 1 else differs
    return is_first


def _distinct(op: str, x: Tensor, dim: int | None, *, ordering: bool, inverse: bool, counts: bool) -> Any:
    items = expect_tensor(op, x).flatten() if dim is None else x.movedim(existing_axis(op, x, dim), 0)
    order = None
    if ordering and items.numel():
        by_rows = items.numel() > len(items)
        order = host_call(_lexical_order, items.flatten(1)) if by_rows else argsort(items.flatten())
        items = items[order]
    is_first = _run_starts(items)
    results, places = [items[is_first].movedim(0, dim or 0)], is_first.cumsum(0) - 1
    if inverse:
        unsorted = places if order is None else places.scatter(0, order, places)
        results.append(unsorted.reshape(x.shape) if dim is None else unsorted)
    if counts:
        results.append(places.bincount())
    return tuple(results) if len(results) > 1 else results[0]


def _lexical_order(xp: Any, rows: Any) -> Any:
    return xp.lexsort(rows.T[::-1].copy())


@op
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct values, or slices along `dim`, in order; on request also the inverse and the counts."""
    return _distinct("unique", input, dim, ordering=True, inverse=return_inverse, counts=return_counts)


@op
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique` without sorting: one of each run of equal neighbours."""
    op = "unique_consecutive"
    return _distinct(op, input, dim, ordering=False, inverse=return_inverse, counts=return_counts)


def _chosen(
    op: str, x: Tensor, dim: int, keepdim: bool, choose: Callable[[Tensor], Tensor]
) -> ValuesAndIndices:
    """`choose` gets rows along the last axis, and gives a position in each, as a row of one."""
    rows = at_least_vector(op, x).detach().transpose(axis_index(op, dim, x.ndim), -1)
    if rows.shape[-1] == 0:
        raise OutOfRangeError(f"{op}: there is nothing to choose from in dim {dim} of shape {tuple(x.shape)}")
    values, indices = _found_at(op, x, dim, choose(rows).transpose(dim, -1).contiguous())
    return ValuesAndIndices(*(y if keepdim else y.squeeze(dim) for y in (values, indices)))


@op
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """`(values, indices)` of the k-th smallest along `dim`, counting from 1."""

    def choose(rows: Tensor) -> Tensor:
        if not 1 <= operator.index(k) <= rows.shape[-1]:
            raise ArgumentError(f"kthvalue: k must be from 1 to {rows.shape[-1]}, got {k}")
        return first_in_order("kthvalue", rows, k, False)[..., -1:]

    return _chosen("kthvalue", input, dim, keepdim, choose)


def _most_frequent(rows: Tensor) -> Tensor:
    ordered, order = sort(rows)
    is_first = rows.new_ones(rows.shape, dtype=dtypes.bool_)
    is_first[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    positions = arange(rows.shape[-1], device=rows.device)
    run_lengths = positions - (positions * is_first).cummax(-1).values
    return order.gather(-1, argmax(run_lengths, -1, True))


@op
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """`(values, indices)` of the most frequent along `dim`: the smallest of several, at its last place."""
    return _chosen("mode", input, dim, keepdim, _most_frequent)


def _middle(rows: Tensor) -> Tensor:
    """Where the lower median is, or the first NaN."""
    middle, is_nan = first_in_order("median", rows, (rows.shape[-1] + 1) // 2, False)[..., -1:], rows != rows
    return elementwise.where(is_nan.any(-1, True), first_extreme("median", is_nan, -1, True, True), middle)


def _middle_of_numbers(rows: Tensor) -> Tensor:
    return argsort(rows).gather(-1, ((rows == rows).sum(-1, True) - 1).clamp(min=0) // 2)


@op
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest value along `dim`, or in the flattened tensor."""
    return first_extreme("argmax", input, dim, keepdim, True)


@op
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest value along `dim`, or in the flattened tensor."""
    return first_extreme("argmin", input, dim, keepdim, False)


def _extreme_along(op: str, x: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    indices = first_extreme(op, x, dim, True, op == "max")
    values = take(x, elements(op, x, dim, indices))
    if keepdim:
        return ValuesAndIndices(values, indices)
    return ValuesAndIndices(values.squeeze(dim), indices.squeeze(dim))


class Extreme(BuiltinOp):
    """The element that `find` picks. Ties share the gradient, and unlike in `amax`, so do NaNs."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, find: Callable[[Tensor], Tensor]) -> Tensor:
        extreme = find(x)
        ctx.save_for_backward(x, extreme)
        return extreme

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        x, extreme = ctx.saved_tensors
        winners = elementwise.where(extreme == extreme, x == extreme, x != x)
        return elementwise.where(winners, grad / winners.sum_to_size(extreme.shape), 0), None


def _extreme_of_all(op: str, find: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    if expect_tensor(op, x).numel() == 0:
        raise OutOfRangeError(f"{op}: there is nothing to choose from in shape {tuple(x.shape)}")
    return Extreme.apply(x, find) if x.requires_grad else find(x)


def _dim_or_other(op: str, dim: Any, other: Tensor | None) -> Any:
    if other is not None and dim is not None:
        raise TypeError(f"{op}: give dim or other, not both")
    return dim if other is None else expect_tensor(op, other)


def _check_no_keepdim(op: str, keepdim: bool) -> None:
    if keepdim:
        raise ArgumentError(f"{op}: keepdim needs a dim")


@op
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest value; with a `dim`, `(values, indices)` along it; with a tensor, `maximum`."""
    dim = _dim_or_other("max", dim, other)
    if dim is not None and not is_tensor(dim):
        return _extreme_along("max", input, dim, keepdim)
    _check_no_keepdim("max", keepdim)
    return _extreme_of_all("max", reduce.amax, input) if dim is None else elementwise.maximum(input, dim)


@op
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest value; with a `dim`, `(values, indices)` along it; with a tensor, `minimum`."""
    dim = _dim_or_other("min", dim, other)
    if dim is not None and not is_tensor(dim):
        return _extreme_along("min", input, dim, keepdim)
    _check_no_keepdim("min", keepdim)
    return _extreme_of_all("min", reduce.amin, input) if dim is None else elementwise.minimum(input, dim)


@op
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle value, or the lower of two; with a `dim`, `(values, indices)` along it. NaN spreads."""
    return _median("median", input, dim, keepdim, _middle)


@op
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the values that are not NaN."""
    return _median("nanmedian", input, dim, keepdim, _middle_of_numbers)


def _median(op: str, x: Tensor, dim: int | None, keepdim: bool, choose: Callable[[Tensor], Tensor]) -> Any:
    if dim is not None:
        return _chosen(op, x, dim, keepdim, choose)
    _check_no_keepdim(op, keepdim)
    if expect_tensor(op, x).numel() == 0 and x.is_floating_point():
        return x.sum() + math.nan
    return _extreme_of_all(op, lambda y: _chosen(op, y.flatten(), 0, False, choose).values.clone(), x)


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


@op
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    """`amin` and `amax`."""
    return MinAndMax(
        reduce.amin(expect_tensor("aminmax", input), dim, keepdim), reduce.amax(input, dim, keepdim)
    )
