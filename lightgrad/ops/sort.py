"""Sorting, and finding extreme, middle and distinct values. NaN counts as larger than any number."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise, reduce
from lightgrad._core.ops.index_gather import plain_gather
from lightgrad._core.ops.sort import first_in_order
from lightgrad._core.tensor.shapes import axis_index
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, OutOfRangeError, UnsupportedError
from lightgrad.interop.data import is_tensor
from lightgrad.ops.arguments import at_least_vector, numpy_spellings
from lightgrad.ops.arrays import array_module, from_array, to_array
from lightgrad.ops.basics import BuiltinOp, expect_tensor
from lightgrad.ops.index_selections import Take, along
from lightgrad.tensor import Array, Tensor


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _found_at(x: Tensor, axis: int, positions: Array) -> ValuesAndIndices:
    indices = from_array(positions.copy(), dtypes.int64)  # the caller may change these; backward needs ours
    if x.ndim == 0:
        return ValuesAndIndices(x.clone(), indices.squeeze(0))
    values = plain_gather(x, axis, indices)
    return ValuesAndIndices(Take.apply(x, along(x, axis, positions)) if values is None else values, indices)


def _stable_order(op: str, x: Tensor, axis: int, count: int, descending: bool) -> Any:
    """The positions along the axis of the `count` elements that sorting puts first."""
    if not x.is_cuda:
        return to_array(first_in_order(op, x.detach().transpose(axis, -1), count, descending)).swapaxes(
            axis, -1
        )
    xp, keys = array_module(x), to_array(x)
    if descending:  # reversing before and after keeps ties in their order, and not all types can be negated
        order = x.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(keys, axis), axis=axis, kind="stable"), axis)
    else:
        order = xp.argsort(keys, axis=axis, kind="stable")
    return order[(*[slice(None)] * axis, slice(count))]


def _sorting_order(op: str, x: Tensor, dim: int, descending: bool) -> tuple[int, Array]:
    axis, values = axis_index(op, dim, expect_tensor(op, x).ndim), at_least_vector(op, x)
    return axis, _stable_order(op, values, axis, values.shape[axis], descending)


@op
@numpy_spellings
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`. Equal values always keep their order."""
    _, order = _sorting_order("argsort", input, dim, descending)
    return from_array(order.reshape(input.shape), dtypes.int64)


@op
@numpy_spellings
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> ValuesAndIndices:
    """`(values, indices)` sorted along `dim`. Equal values always keep their order."""
    return _found_at(input, *_sorting_order("sort", input, dim, descending))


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
    return _found_at(input, axis, _stable_order("topk", x, axis, k, largest))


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


def _middle_position(x: Tensor, axis: int) -> Any:
    """Where the lower median is, or the first NaN. The axis is kept."""
    xp, values, middle = array_module(x), to_array(x), (x.shape[axis] - 1) // 2
    positions = _stable_order("median", x, axis, middle + 1, False)[
        (*[slice(None)] * axis, slice(middle, None))
    ]
    is_nan = values != values
    return xp.where(is_nan.any(axis=axis, keepdims=True), is_nan.argmax(axis=axis, keepdims=True), positions)


def _position(op: str, x: Tensor, dim: int | None, keepdim: bool) -> Any:
    """Where the value is that `op` asks for: "median", or a name that ends in "max" or "min"."""
    axis = None if dim is None else axis_index(op, dim, expect_tensor(op, x).ndim)
    if expect_tensor(op, x).ndim == 0:
        axis = None
    if (x.numel() if axis is None else x.shape[axis]) == 0:
        raise OutOfRangeError(f"{op}: there is nothing to choose from in shape {tuple(x.shape)}")
    if op == "median":
        return _middle_position(x, axis or 0)
    values: Any = to_array(x)
    return (values.argmax if op.endswith("max") else values.argmin)(axis=axis, keepdims=keepdim)


@op
@numpy_spellings
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest value along `dim`, or in the flattened tensor."""
    return from_array(_position("argmax", input, dim, keepdim), dtypes.int64)


@op
@numpy_spellings
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest value along `dim`, or in the flattened tensor."""
    return from_array(_position("argmin", input, dim, keepdim), dtypes.int64)


def _extreme_along(op: str, x: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    positions = _position(op, at_least_vector(op, x), dim, keepdim=True)
    found = _found_at(x, axis_index(op, dim, x.ndim), positions)
    return found if keepdim else ValuesAndIndices(found.values.squeeze(dim), found.indices.squeeze(dim))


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
