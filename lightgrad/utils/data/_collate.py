"""Turning samples into tensors."""

import copy
from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.interop.data import as_tensor, tensor
from lightgrad.ops.shapes import stack
from lightgrad.tensor import Tensor


def collate_tensor_fn(batch: Sequence[Tensor], *, collate_fn_map: Any = None) -> Tensor:
    return stack(list(batch))


# Libraries add their own classes. An entry for a sample's very class comes before one for a base.
default_collate_fn_map: dict[Any, Callable[..., Any]] = {Tensor: collate_tensor_fn}


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks samples along a new first axis. Tuples, lists and dicts are collated part by part."""
    if len(batch) == 0:
        raise ArgumentError("default_collate: the batch has no samples")
    first = batch[0]
    for kind in (type(first), *default_collate_fn_map):
        if kind in default_collate_fn_map and isinstance(first, kind):
            return default_collate_fn_map[kind](batch, collate_fn_map=default_collate_fn_map)
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray | np.generic | int | float):
        return tensor(batch, dtypes.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _like(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if not isinstance(first, Sequence):
        raise TypeError(f"default_collate: cannot stack samples of {type(first).__name__}; pass a collate_fn")
    if any(len(sample) != len(first) for sample in batch):
        raise ShapeError(f"default_collate: the samples have lengths {sorted(set(map(len, batch)))}")
    parts = [default_collate(column) for column in zip(*batch, strict=True)]
    return first._make(parts) if hasattr(first, "_make") else parts


def default_convert(data: Any) -> Any:
    """One sample, with its NumPy arrays of numbers as tensors."""
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in "OSU" else as_tensor(data)
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(part) for key, part in data.items()})
    if isinstance(data, tuple | list):
        return getattr(data, "_make", list)(map(default_convert, data))
    return data


def _like(sample: Mapping[Any, Any], parts: dict[Any, Any]) -> Mapping[Any, Any]:
    """The parts in a mapping of the sample's class, if a copy of that is sure not to share its items."""
    if type(sample) is dict or not isinstance(sample, dict | UserDict):
        return parts
    made = copy.copy(sample)
    for key, part in parts.items():
        made[key] = part
    return made
