"""The named ops that read or write at indices: gather, scatter, index_select and their kin."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.ops import elementwise
from lightgrad._core.ops.index import Selection, elements, slices
from lightgrad._core.ops.index import put as put_selected
from lightgrad._core.ops.index import take as take_selected
from lightgrad._core.tensor.shapes import axis_index
from lightgrad._declaring import method, op
from lightgrad.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from lightgrad.interop.data import is_tensor
from lightgrad.ops.arguments import (
    as_tuple,
    at_least_vector,
    broadcast_shape,
    check_alike,
    existing_axis,
    is_constant,
    operand_on,
)
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.ops.host import host_call, host_results
from lightgrad.tensor import Number, Operand, Tensor


@op
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """Picks along `dim`: for dim 1 of a matrix, out[i, j] = input[i, index[i, j]]."""
    if sparse_grad:
        raise UnsupportedError("gather: sparse_grad is not supported")
    return take_selected(input, elements("gather", input, dim, index))


@op
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` at the positions in the vector `index`."""
    picked = take_selected(input, slices("index_select", input, dim, index))
    return picked if input.ndim else picked.reshape(())


@op
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at positions in the flattened tensor, in the shape of `index`."""
    if expect_tensor("take", index).dtype is not dtypes.int64:
        raise DTypeError(f"take: the index must be int64, not {index.dtype}")
    return expect_tensor("take", input).flatten()[index.flatten()].reshape(index.shape)


@op
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, after broadcasting the two on the other axes; without a `dim`, after flattening them."""
    op = "take_along_dim"
    x, index = expect_tensor(op, input), expect_tensor(op, indices)
    if dim is None:
        x, index, dim = x.flatten(), index.flatten(), 0
    if x.ndim != index.ndim:
        raise ShapeError(f"{op}: shapes {tuple(x.shape)} and {tuple(index.shape)} differ in their axes")
    axis = axis_index(op, dim, x.ndim)
    if x.ndim:
        others = broadcast_shape(op, *(y.shape[:axis] + y.shape[axis + 1 :] for y in (x, index)))
        x, index = (y.expand(*others[:axis], -1, *others[axis:]) for y in (x, index))
    return take_selected(x, elements(op, x, axis, index, from_end=True))


# Each op that writes does so in place, and costs what it touches. Its other form starts with a copy.


def _copy(op: str, x: Tensor) -> Tensor:
    return expect_tensor(op, x).clone()


def scattered_part(op: str, x: Tensor, index: Tensor, src: Tensor) -> Tensor:
    """The corner of `src` that has the shape of the index."""
    check_alike(op, x, src)
    if src.shape == index.shape:
        return src
    values, shape = at_least_vector(op, src), index.shape or (1,)
    if values.ndim != len(shape) or any(map(operator.lt, values.shape, shape)):
        raise ShapeError(f"{op}: index {tuple(index.shape)} does not fit src {tuple(src.shape)}")
    return values[tuple(map(slice, shape))].reshape(index.shape)


def _scatter(op: str, x: Tensor, dim: int, index: Tensor, src: Any, *, adding: bool) -> Tensor:
    selection = elements(op, x, dim, index)
    values = scattered_part(op, x, index, src) if is_tensor(src) else x.new_full((), src)
    return put_selected(op, x, selection, values, adding)


@method
def scatter_(
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Number | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`scatter`, in place."""
    if (src is None) == (value is None):
        raise TypeError("scatter: give either src or value")
    source: Any = value if src is None else src
    if reduce == "multiply":
        factors = (
            source if is_tensor(source) else self.new_full(expect_tensor("scatter", index).shape, source)
        )
        return self.scatter_reduce_(dim, index, factors, "prod")
    if reduce not in (None, "add"):
        raise ArgumentError(f"scatter: reduce must be 'add' or 'multiply', got {reduce!r}")
    return _scatter("scatter", self, dim, index, source, adding=bool(reduce))


@op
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
    return scatter_(_copy("scatter", input), dim, index, src, value=value, reduce=reduce)


@method
def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add`, in place."""
    return _scatter("scatter_add", self, dim, index, expect_tensor("scatter_add", src), adding=True)


@op
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Like `scatter`, but adds: for dim 1, out[i, index[i, j]] += src[i, j]."""
    return scatter_add_(_copy("scatter_add", input), dim, index, src)


def slices_for(op: str, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Selection:
    check_alike(op, x, source)
    selection = slices(op, x, dim, index)
    if (source.shape or (1,)) != selection.shape:
        raise ShapeError(f"{op}: source must have shape {selection.shape}, got {tuple(source.shape)}")
    return selection


@method
def index_add_(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    """`index_add`, in place."""
    op = "index_add"
    selection = slices_for(op, self, dim, index, source)
    if not is_constant(op, alpha, 1):
        source = widened(source) * (alpha if self.is_floating_point() else self.new_full((), alpha))
        if self.dtype in dtypes.NARROW_FLOATS:  # the products are not rounded before they are summed
            return self.copy_(put_selected(op, widened(self), selection, source.float(), True))
    return put_selected(op, self, selection, source.to(self.dtype), True)


@op
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    """A copy with `alpha` times slice i of `source` added to slice index[i], along `dim`."""
    return index_add_(_copy("index_add", input), dim, index, source, alpha=alpha)


@method
def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy`, in place."""
    return put_selected("index_copy", self, slices_for("index_copy", self, dim, index, source), source)


@op
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy in which slice index[i] along `dim` is slice i of `source`."""
    return index_copy_(_copy("index_copy", input), dim, index, source)


def _filler(op: str, x: Tensor, value: Operand, device: Device | None = None) -> Tensor:
    filler = operand_on(op, value, expect_tensor(op, x).dtype, device or x.device)
    if filler.ndim != 0:
        raise ShapeError(f"{op}: value must be one number, got shape {tuple(filler.shape)}")
    return filler


@method
def index_fill_(self: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`index_fill`, in place."""
    op = "index_fill"
    return put_selected(op, self, slices(op, self, dim, index, from_end=True), _filler(op, self, value))


@op
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy with `value` in the slices along `dim` at the positions in the vector `index`."""
    return index_fill_(_copy("index_fill", input), dim, index, value)


@method
def put_(self: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`put`, in place."""
    x, places = self.flatten(), expect_tensor("put", index).flatten()
    if expect_tensor("put", source).numel() != len(places):
        raise ShapeError(f"put: there are {source.numel()} values for {len(places)} places")
    put_selected("put", x, slices("put", x, 0, places, from_end=True), source.flatten(), accumulate)
    return self if self.is_contiguous() else self.copy_(x.view(self.shape))


@op
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `source` written, or added, at positions in the flattened tensor."""
    return put_(_copy("put", input), index, source, accumulate)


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
    return put_selected("bincount", totals, slices("bincount", totals, 0, input.long()), addends, True)


def _expect_mask(op: str, mask: Tensor) -> Tensor:
    if expect_tensor(op, mask).dtype is not dtypes.bool_:
        raise DTypeError(f"{op}: the mask must be bool, not {mask.dtype}")
    return mask


@op(in_place=True)
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """The input with `value` wherever the bool tensor `mask` is true."""
    filler = _filler("masked_fill", input, value, Device("cpu") if type(value) in (int, float) else None)
    broadcast_shape("masked_fill", input.shape, _expect_mask("masked_fill", mask).shape)
    return elementwise.where(mask, filler, input)


@op
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where the bool tensor `mask` is true. The two broadcast."""
    op = "masked_select"
    shape = broadcast_shape(op, expect_tensor(op, input).shape, _expect_mask(op, mask).shape)
    return input.expand(shape)[mask.expand(shape)]


@op(in_place=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the first elements of `source`, in order, where the bool tensor `mask` is true."""
    op = "masked_scatter"
    check_alike(op, input, source)
    shape = broadcast_shape(op, input.shape, _expect_mask(op, mask).shape)
    result, places = input.expand(shape).clone(), nonzero(mask.expand(shape).flatten()).flatten()
    if len(places) > source.numel():
        raise ShapeError(f"{op}: the mask has {len(places)} places, but the source {source.numel()} elements")
    return result.flatten().index_copy_(0, places, source.flatten()[: len(places)]).view(shape)


def _with_part(op: str, x: Tensor, src: Tensor, part_of: Callable[[Tensor], Tensor]) -> Tensor:
    part = part_of(result := _copy(op, x))
    if part.shape != expect_tensor(op, src).shape:
        raise ShapeError(f"{op}: src must have shape {tuple(part.shape)}, got {tuple(src.shape)}")
    part.copy_(src)
    return result


@op
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in the place of `select(dim, index)`."""
    return _with_part("select_scatter", input, src, lambda x: x.select(dim, index))


@op
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy with `src` in the place of a slice along `dim`."""
    if step == 0:
        raise ArgumentError("slice_scatter: step must not be 0")
    before = (slice(None),) * existing_axis("slice_scatter", input, dim)
    return _with_part("slice_scatter", input, src, lambda x: x[(*before, slice(start, end, step))])


@op
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy with `src` in the place of a diagonal."""
    return _with_part("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))


@op
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The positions of the non-zero elements: as (count, ndim), or with `as_tuple` a vector for each axis."""
    x = at_least_vector("nonzero", input)
    if as_tuple:
        return host_results(lambda xp, values: xp.nonzero(values), x)
    return host_call(lambda xp, values: xp.stack(xp.nonzero(values), axis=1)[:, : input.ndim], x)


@op
def argwhere(input: Tensor) -> Any:
    """`nonzero`, as NumPy spells it."""
    return nonzero(expect_tensor("argwhere", input))


@op(method=False)
def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """For each axis of `shape`, the coordinates of positions in the flattened tensor."""
    sizes = as_tuple(shape)
    if expect_tensor("unravel_index", indices).dtype not in dtypes.INTEGERS or min(sizes, default=0) < 0:
        raise ArgumentError(f"unravel_index: needs integers and a shape, got {indices.dtype} and {shape}")
    return tuple(indices.long() // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


def _as_condition(condition: Tensor) -> Tensor:
    return condition.bool() if getattr(condition, "dtype", None) is dtypes.uint8 else condition


@op(method=False)
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where the bool tensor `condition` is true, and `other` elsewhere.

    With the condition alone, `nonzero(condition, as_tuple=True)`.
    """
    if input is None and other is None:
        return nonzero(expect_tensor("where", condition), as_tuple=True)
    if input is None or other is None:
        raise TypeError("where: give both input and other, or neither")
    return elementwise.where(_as_condition(condition), input, other)


@method(name="where")
def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where `condition` is true, and `other` elsewhere."""
    return elementwise.where(_as_condition(condition), self, other)
