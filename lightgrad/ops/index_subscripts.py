"""`x[index]` and `x[index] = value`, for an index that holds integer arrays or masks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightgrad._core.interop import from_numpy, shareable
from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.index import put, subscripted, take
from lightgrad._declaring import method, op
from lightgrad.errors import OutOfRangeError, ShapeError
from lightgrad.interop.data import as_tensor, first_leaf, is_tensor
from lightgrad.ops.arguments import check_alike, expect_tensors, is_mask, operand_on
from lightgrad.tensor import Tensor

_SHORTEST_ARRAY = 32  # PyTorch takes a list of this many items for an array, whatever they are
_MORE_THAN_NUMBERS = (Tensor, list, tuple, range, slice, np.ndarray)


def _not_an_index(item: Any, dtype: Any) -> OutOfRangeError:
    return OutOfRangeError(
        f"index: expected integers, slices, None, Ellipsis, or integer or bool arrays, got "
        f"{type(item).__name__} of {dtype}"
    )


def _parsed(item: Any) -> Any:
    """One item of an index as None, Ellipsis, a slice, an int, a bool tensor or an integer tensor."""
    if type(item) is Tensor and item.dtype is dtypes.int64 and item.ndim:
        return item
    if item is None or item is Ellipsis or isinstance(item, slice) or type(item) is int:
        return item
    if not is_tensor(item):
        first_leaf(item)
        values = shareable(np.asarray(item))
        if values.dtype.kind not in "biu" and not (isinstance(item, list | tuple) and values.size == 0):
            raise _not_an_index(item, values.dtype)
        item = from_numpy(values if values.dtype == bool else values.astype(np.int64, copy=False))
    if item.is_floating_point() or item.is_complex():
        raise _not_an_index(item, item.dtype)
    if item.dtype in (dtypes.bool_, dtypes.uint8):
        return item.bool()
    return item if item.ndim or hasattr(item, "_level") else int(item)  # `vmap` has a number for each sample


def index_items(index: Any) -> tuple[Any, ...]:
    """As in PyTorch, a short list that holds more than numbers has an item for each axis."""
    if isinstance(index, list) and len(index) < _SHORTEST_ARRAY:
        is_tuple = any(item is None or item is ... or isinstance(item, _MORE_THAN_NUMBERS) for item in index)
    else:
        is_tuple = isinstance(index, tuple)
    return tuple(map(_parsed, index)) if is_tuple else (_parsed(index),)


@method(name="_take")
def read(x: Tensor, index: Any) -> Tensor:
    """x[index], for an index that holds arrays."""
    view, selection = subscripted(x, index_items(index))
    return view if selection is None else take(view, selection)


def _as_source(value: Any, target: Tensor, shape: tuple[int, ...]) -> Tensor:
    source = as_tensor(value, target.dtype, target.device)
    while source.ndim > len(shape) and source.shape[0] == 1:
        source = source.squeeze(0)
    try:
        return source if source.ndim == 0 or source.shape == shape else source.expand(shape)
    except ShapeError:
        raise ShapeError(
            f"assignment: shape {tuple(source.shape)} does not broadcast to {tuple(shape)}"
        ) from None


@method(name="_assign")
def assign(x: Tensor, index: Any, view: Tensor | None, value: Any) -> None:
    """x[index] = value, given x[index] if that is a view."""
    is_number = isinstance(value, (int, float))
    if view is None and is_number and is_mask(index) and (index.shape, index.device) == (x.shape, x.device):
        x.masked_fill_(index, value)  # needs no list of the places, for which a GPU would make us wait
        return
    selection = None
    if view is None:
        view, selection = subscripted(x, index_items(index))
    if selection is None:
        view.copy_(value if is_number else _as_source(value, x, view.shape))
    elif is_number:
        put("assignment", view, selection, operand_on("assignment", value, x.dtype, x.device))
    else:
        put("assignment", view, selection, _as_source(value, x, selection.shape))


@method
def index_put_(self: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put`, in place."""
    check_alike("index_put", self, values)
    view, selection = subscripted(self, index_items(tuple(expect_tensors("index_put", indices))))
    if selection is not None:
        put("index_put", view, selection, _as_source(values, self, selection.shape), accumulate)
    else:
        (view.add_ if accumulate else view.copy_)(_as_source(values, self, view.shape))
    return self


@op
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """A copy after `copy[indices] = values`. With `accumulate`, each value is added, at repeats too."""
    check_alike("index_put", input, values)
    return index_put_(input.clone(), indices, values, accumulate)
