"""Sorting, and finding extreme, middle and distinct values. NaN counts as larger than any number."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise, reduce
from lightgrad._core.ops.index import elements, take
from lightgrad._core.ops.sort import first_extreme, first_in_order
from lightgrad._core.tensor.shapes import axis_index
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, OutOfRangeError, UnsupportedError
from lightgrad.interop.data import is_tensor
from lightgrad.ops.arguments import at_least_vector, numpy_spellings
from lightgrad.ops.basics import BuiltinOp, expect_tensor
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
@numpy_spellings
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`. Equal values always keep their order."""
    _, order = _sorting_order("argsort", input, dim, descending)
    return order if input.ndim else order.squeeze(0)


@op
@numpy_spellings
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> ValuesAndIndices:
    """`(values, indices)` sorted along `dim`. Equal values always keep their order."""
    return _found_at("sort", input, *_sorting_order("sort", input, dim, descending))


@op
@numpy_spellings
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
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct values in order; on request also each element's place among them, and their counts."""
    if dim is not None:
        raise UnsupportedError("unique: dim is not supported")
    ordered, order = sort(expect_tensor("unique", input).flatten())
    is_first = ordered.new_ones(ordered.shape, dtype=dtypes.bool_)
    is_first[1:] = ordered[1:] != ordered[:-1]
    results, places = [ordered[is_first]], is_first.cumsum(0) - 1
    if return_inverse:
        results.append(places.scatter(0, order, places).reshape(input.shape))
    if return_counts:
        results.append(places.bincount())
    return tuple(results) if len(results) > 1 else results[0]


def _middle_position(input: Tensor, dim: int) -> Tensor:
    """Where the lower median is, or the first NaN. The axis is kept."""
    x = at_least_vector("median", input)
    axis, is_nan = axis_index("median", dim, x.ndim), x != x
    first_nan, middle = first_extreme("median", is_nan, axis, True, True), (x.shape[axis] - 1) // 2
    positions = _stable_order("median", x, axis, middle + 1, False).narrow(axis, middle, 1)
    positions = elementwise.where(is_nan.any(axis, True), first_nan, positions)
    return positions if input.ndim else positions.squeeze(0)


@op
@numpy_spellings
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest value along `dim`, or in the flattened tensor."""
    return first_extreme("argmax", input, dim, keepdim, True)


@op
@numpy_spellings
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest value along `dim`, or in the flattened tensor."""
    return first_extreme("argmin", input, dim, keepdim, False)


def _extreme_along(op: str, x: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    indices = _middle_position(x, dim) if op == "median" else first_extreme(op, x, dim, True, op == "max")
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
        winners = elementwise.maximum(x == extreme, x != x)
        return elementwise.where(winners, grad / winners.sum(), 0), None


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
@numpy_spellings
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest value; with a `dim`, `(values, indices)` along it; with a tensor, `maximum`."""
    dim = _dim_or_other("max", dim, other)
    if dim is not None and not is_tensor(dim):
        return _extreme_along("max", input, dim, keepdim)
    _check_no_keepdim("max", keepdim)
    return _extreme_of_all("max", reduce.amax, input) if dim is None else elementwise.maximum(input, dim)


@op
@numpy_spellings
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest value; with a `dim`, `(values, indices)` along it; with a tensor, `minimum`."""
    dim = _dim_or_other("min", dim, other)
    if dim is not None and not is_tensor(dim):
        return _extreme_along("min", input, dim, keepdim)
    _check_no_keepdim("min", keepdim)
    return _extreme_of_all("min", reduce.amin, input) if dim is None else elementwise.minimum(input, dim)


@op
@numpy_spellings
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle value, or the lower of two; with a `dim`, `(values, indices)` along it. NaN spreads."""
    if dim is not None:
        return _extreme_along("median", input, dim, keepdim)
    _check_no_keepdim("median", keepdim)
    return _extreme_of_all("median", lambda x: median(x.flatten(), 0).values.clone(), input)
