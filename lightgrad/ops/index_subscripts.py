"""`x[index]` and `x[index] = value`, for an index that holds integer arrays or masks."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from lightgrad._core.interop import from_numpy, numpy_view, shareable
from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import writes
from lightgrad._declaring import method
from lightgrad.errors import OutOfRangeError, ShapeError
from lightgrad.interop.data import as_tensor, first_leaf, is_tensor
from lightgrad.interop.exchange import array_view
from lightgrad.ops.arguments import broadcast_shape, is_mask, operand_on
from lightgrad.ops.arrays import array_module, check_indices, to_array
from lightgrad.ops.index_selections import Put, Selection, Take, index_for
from lightgrad.tensor import Array, Tensor

_SHORTEST_ARRAY = 32  # PyTorch takes a list of this many items for an array, whatever they are


def _not_an_index(item: Any, dtype: Any) -> OutOfRangeError:
    return OutOfRangeError(
        f"index: expected integers, slices, None, Ellipsis, or integer or bool arrays, got "
        f"{type(item).__name__} of {dtype}"
    )


def _parsed(item: Any) -> Any:
    """One item of an index as None, Ellipsis, a slice, an int, a bool tensor or an integer tensor."""
    if item is None or item is Ellipsis or isinstance(item, slice) or type(item) is int:
        return item
    if not is_tensor(item):
        first_leaf(item)
        values = shareable(np.asarray(item))
        if values.dtype.kind not in "biu" and not (isinstance(item, list | tuple) and values.size == 0):
            raise _not_an_index(item, values.dtype)
        item = from_numpy(values if values.dtype == bool else values.astype(np.int64, copy=False))
    if item.is_floating_point():
        raise _not_an_index(item, item.dtype)
    if item.dtype in (dtypes.bool_, dtypes.uint8):
        return item.bool()
    return item if item.ndim else int(item)


def _axes_covered(item: Any) -> int:
    return item.ndim if is_mask(item) else int(item is not None and item is not Ellipsis)


def _picks(view: Tensor, axis: int, item: Tensor) -> tuple[Array, ...]:
    """The checked positions that a mask or an integer tensor names, for each axis that it covers."""
    if not is_mask(item):
        picks = index_for("index", view, item)
        check_indices("index", picks, view.shape[axis], negative=True)
        return (picks,)
    mask = item if item.ndim else item.unsqueeze(0)
    if mask.shape != view.shape[axis : axis + mask.ndim]:
        raise OutOfRangeError(
            f"index: a mask of shape {tuple(mask.shape)} does not fit shape {tuple(view.shape)} at dim {axis}"
        )
    on_device = to_array(mask) if mask.device == view.device else index_for("index", view, mask)
    return tuple(array_module(view).nonzero(on_device))


def _reads_two_ways(index: Any) -> bool:
    if not isinstance(index, list) or len(index) >= _SHORTEST_ARRAY:
        return False
    return any(is_tensor(item) or isinstance(item, list | tuple | range | np.ndarray) for item in index)


def _split_index(x: Tensor, index: Any) -> tuple[Tensor, Selection]:
    """Applies the basic part of an index, first as PyTorch does, and returns what is left to select."""
    if _reads_two_ways(index):
        raise OutOfRangeError(
            "index: a list of sequences is one array to NumPy, but an index for each axis to PyTorch; "
            "write x[tuple(index)] for the latter, or x[tensor(index)] for the former"
        )
    items = [_parsed(item) for item in (index if isinstance(index, tuple) else (index,))]
    basic: list[Any] = []
    for item in items:
        if is_tensor(item):
            basic += [slice(None)] * _axes_covered(item) or [None]  # a 0-d mask selects from a new axis
        else:
            basic.append(item)
    view = x[tuple(basic)]
    selection: list[slice | Array] = []
    for item in items:
        if is_tensor(item):
            selection += _picks(view, len(selection), item)
        elif item is Ellipsis:
            selection += [slice(None)] * (x.ndim - sum(map(_axes_covered, items)))
        elif not isinstance(item, int):
            selection.append(slice(None))
    return view, tuple(selection)


def _selected_shape(view: Tensor, selection: Selection) -> tuple[int, ...]:
    """The arrays' common shape stands where they stood if they are neighbours, and else in front."""
    shapes = {axis: part.shape for axis, part in enumerate(selection) if not isinstance(part, slice)}
    try:
        common = broadcast_shape("index", *shapes.values())
    except ShapeError:
        raise OutOfRangeError(f"index: arrays of shapes {list(shapes.values())} do not broadcast") from None
    kept = [size for axis, size in enumerate(view.shape) if axis not in shapes]
    place = min(shapes) if max(shapes) - min(shapes) < len(shapes) else 0
    return (*kept[:place], *common, *kept[place:])


def _picks_plain_rows(x: Tensor, index: Any) -> bool:
    """Whether NumPy can do it in one call. Drawing a batch from a data set is this case."""
    if not (is_tensor(index) and index.dtype is dtypes.int64 and index.ndim and x.ndim):
        return False
    return x.is_contiguous() and x.numel() > 0 and not (x.requires_grad or x.is_cuda or index.is_cuda)


@method(name="_take")
def take(x: Tensor, index: Any) -> Tensor:
    """x[index], for an index that holds arrays."""
    if _picks_plain_rows(x, index):
        with contextlib.suppress(IndexError):  # the general path words the error
            return from_numpy(numpy_view(x).take(numpy_view(index), axis=0))
    view, selection = _split_index(x, index)
    array_count = sum(not isinstance(part, slice) for part in selection)
    if array_count > 1:
        _selected_shape(view, selection)
    return Take.apply(view, selection) if array_count else view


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
    is_number = isinstance(value, int | float)
    if view is None and is_number and is_mask(index) and (index.shape, index.device) == (x.shape, x.device):
        x.masked_fill_(index, value)  # needs no list of the places, for which a GPU would make us wait
        return
    selection: Selection = ()
    if view is None:
        view, selection = _split_index(x, index)
    if all(isinstance(part, slice) for part in selection):
        view.copy_(value if is_number else _as_source(value, x, view.shape))
        return
    shape = _selected_shape(view, selection)
    source = operand_on("assignment", value, x.dtype, x.device) if is_number else _as_source(value, x, shape)
    # Only NumPy writes in order, which decides among several values for one place.
    if (x.device.type == "cpu" or source.ndim == 0) and writes.begin_raw_write("assignment", view, source):
        array_view(view)[selection] = array_view(source).copy()
    else:
        view.copy_(Put.apply(view, source.expand(shape), selection))
