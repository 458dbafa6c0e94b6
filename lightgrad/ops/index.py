"""The named ops that read or write at indices: gather, scatter, index_select and their kin."""

from __future__ import annotations

import operator
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import elementwise
from lightgrad._core.ops.index_gather import plain_gather
from lightgrad._core.tensor.shapes import axis_index
from lightgrad._declaring import method, op
from lightgrad.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from lightgrad.interop.data import is_tensor
from lightgrad.ops.arguments import (
    at_least_vector,
    broadcast_shape,
    check_alike,
    is_constant,
    numpy_spellings,
    operand_on,
)
from lightgrad.ops.arrays import array_module, check_indices, from_array, to_array
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.ops.index_selections import Put, Selection, SpreadSum, Take, along, index_for
from lightgrad.tensor import Array, Number, Operand, Tensor


def _checked_picks(op: str, x: Tensor, dim: int, index: Tensor) -> tuple[int, Array]:
    axis = axis_index(op, dim, x.ndim)
    if expect_tensor(op, index).dtype not in (dtypes.int64, dtypes.int32) and index.numel():
        raise DTypeError(f"{op}: the index must be int64 or int32, not {index.dtype}")
    picks = index_for(op, x, at_least_vector(op, index))
    check_indices(op, picks, x.shape[axis])
    return axis, picks


def _select_elements(op: str, x: Tensor, dim: int, index: Tensor) -> Selection:
    axis, picks = _checked_picks(op, x, dim, index)
    if picks.ndim != x.ndim or any(picks.shape[i] > x.shape[i] for i in range(x.ndim) if i != axis):
        raise ShapeError(f"{op}: index {tuple(index.shape)} does not fit input {tuple(x.shape)}")
    return along(x, axis, picks)


def _select_slices(op: str, x: Tensor, dim: int, index: Tensor) -> Selection:
    axis, picks = _checked_picks(op, x, dim, index)
    if picks.ndim > 1:
        raise ShapeError(f"{op}: the index must be a vector, got shape {tuple(index.shape)}")
    return (*[slice(None)] * axis, picks)


@op
@numpy_spellings
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """Picks along `dim`: for dim 1 of a matrix, out[i, j] = input[i, index[i, j]]."""
    if sparse_grad:
        raise UnsupportedError("gather: sparse_grad is not supported")
    if (plain := plain_gather(input, dim, index)) is not None:
        return plain
    x = at_least_vector("gather", input)
    picked = Take.apply(x, _select_elements("gather", x, dim, index))
    return picked if index.ndim else picked.squeeze(0)


@op
@numpy_spellings
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` at the positions in the vector `index`."""
    x = at_least_vector("index_select", input)
    picked = Take.apply(x, _select_slices("index_select", x, dim, index))
    return picked if input.ndim else picked.reshape(())


def _values_to_scatter(op: str, x: Tensor, index: Tensor, src: Any) -> Tensor:
    """A number, or the corner of a tensor, in the shape of the index."""
    shape = index.shape or (1,)
    if not is_tensor(src):
        return x.new_full((), src).expand(shape)
    check_alike(op, x, src)
    values = at_least_vector(op, src)
    if values.ndim != len(shape) or any(have < need for have, need in zip(values.shape, shape, strict=True)):
        raise ShapeError(f"{op}: index {tuple(index.shape)} does not fit src {tuple(src.shape)}")
    return values[tuple(map(slice, shape))]


def _added(x: Tensor, values: Tensor, selection: Selection) -> Tensor:
    total = SpreadSum.apply(widened(values), selection, x.shape or (1,))
    return (widened(x) + total.reshape(x.shape)).to(x.dtype)


@op(in_place=True)
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Number | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """A copy with `src` or a number put along `dim`: for dim 1, out[i, index[i, j]] = src[i, j]."""
    if (src is None) == (value is None):
        raise TypeError("scatter: give either src or value")
    if reduce not in (None, "add"):
        raise UnsupportedError(f"scatter: reduce={reduce!r} is not supported")
    x = at_least_vector("scatter", input)
    selection = _select_elements("scatter", x, dim, index)
    values = _values_to_scatter("scatter", x, index, value if src is None else src)
    if reduce:
        return _added(input, values, selection)
    written = Put.apply(x, values, selection)
    return written if input.ndim else written.squeeze(0)


@op(in_place=True)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Like `scatter`, but adds: for dim 1, out[i, index[i, j]] += src[i, j]."""
    op = "scatter_add"
    selection = _select_elements(op, at_least_vector(op, input), dim, index)
    return _added(input, _values_to_scatter(op, input, index, expect_tensor(op, src)), selection)


@op(in_place=True)
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    """A copy with `alpha` times slice i of `source` added to slice index[i], along `dim`."""
    check_alike("index_add", input, source)
    x, values = at_least_vector("index_add", input), at_least_vector("index_add", source)
    selection = _select_slices("index_add", x, dim, index)
    expected = list(x.shape)
    expected[dim] = index.numel()
    if list(values.shape) != expected:
        raise ShapeError(f"index_add: source must have shape {tuple(expected)}, got {tuple(source.shape)}")
    if not is_constant("index_add", alpha, 1):
        values = widened(values) * (alpha if x.is_floating_point() else x.new_full((), alpha))
    return _added(input, values, selection)


@op
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 up occurs in a vector, or the sum of `weights` where it does."""
    if expect_tensor("bincount", input).is_floating_point() or input.dtype is dtypes.bool_:
        raise DTypeError(f"bincount: needs integers, got {input.dtype}")
    addends = input.new_ones(input.shape, dtype=dtypes.int64) if weights is None else weights
    if input.ndim != 1 or expect_tensor("bincount", addends).shape != input.shape:
        shapes = f"{tuple(input.shape)} and {tuple(addends.shape)}"
        raise ShapeError(f"bincount: needs a vector and as many weights, got shapes {shapes}")
    if operator.index(minlength) < 0:
        raise ArgumentError(f"bincount: minlength must not be negative, got {minlength}")
    if weights is not None and weights.dtype is not dtypes.float32:
        addends = weights.double()
    size = max(int(input.amax()) + 1 if len(input) else 0, minlength)
    totals = addends.new_zeros(size)
    return _added(totals, addends, _select_slices("bincount", totals, 0, input.long()))


def _expect_mask(op: str, mask: Tensor) -> Tensor:
    if expect_tensor(op, mask).dtype is not dtypes.bool_:
        raise DTypeError(f"{op}: the mask must be bool, not {mask.dtype}")
    return mask


@op(in_place=True)
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """The input with `value` wherever the bool tensor `mask` is true."""
    filler = operand_on("masked_fill", value, expect_tensor("masked_fill", input).dtype, input.device)
    if filler.ndim != 0:
        raise ShapeError(f"masked_fill: value must be one number, got shape {tuple(filler.shape)}")
    broadcast_shape("masked_fill", input.shape, _expect_mask("masked_fill", mask).shape)
    return elementwise.where(mask, filler, input)


@op
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where the bool tensor `mask` is true. The two broadcast."""
    op = "masked_select"
    shape = broadcast_shape(op, expect_tensor(op, input).shape, _expect_mask(op, mask).shape)
    return input.expand(shape)[mask.expand(shape)]


@op
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The positions of the non-zero elements: as (count, ndim), or with `as_tuple` a vector for each axis."""
    x = at_least_vector("nonzero", input)
    xp = array_module(x)
    positions = xp.nonzero(to_array(x))
    if as_tuple:
        return tuple(from_array(part, dtypes.int64) for part in positions)
    return from_array(xp.stack(positions, axis=1)[:, : input.ndim], dtypes.int64)


@op(method=False)
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where the bool tensor `condition` is true, and `other` elsewhere.

    With the condition alone, `nonzero(condition, as_tuple=True)`.
    """
    if input is None and other is None:
        return nonzero(expect_tensor("where", condition), as_tuple=True)
    if input is None or other is None:
        raise TypeError("where: give both input and other, or neither")
    return elementwise.where(condition, input, other)


@method(name="where")
def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where `condition` is true, and `other` elsewhere."""
    return elementwise.where(condition, self, other)
