"""Takes a call's result apart into tensors, and a function that puts other tensors in their places."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Container
from enum import Enum
from operator import itemgetter
from typing import Any

import numpy as np

from lightgrad._core.kernels.devices import device
from lightgrad._core.kernels.dtypes import dtype
from lightgrad._core.tensor.base import TensorBase
from lightgrad._core.tensor.shapes import Size

Rebuild = Callable[[list[Any]], Any]
_CONSTANTS = type(None), bool, int, float, complex, str, bytes, Size, dtype, device


class Unbuildable(Exception):
    pass


def taken_apart(value: Any, tensors: dict[Any, int], older: Container[int], lists: set[int]) -> Rebuild:
    """Adds to `tensors`. `older` has the ids of the objects that were there before the call."""
    kind: Any = type(value)
    if isinstance(value, TensorBase):
        return itemgetter(tensors.setdefault(value, len(tensors)))
    if kind in _CONSTANTS or isinstance(value, np.number | np.bool_ | Enum):
        return lambda _: value
    is_tuple = kind is tuple or (
        isinstance(value, tuple) and hasattr(kind, "_make") and not hasattr(value, "__dict__")
    )
    if not is_tuple and (kind not in (list, dict, OrderedDict) or id(value) in older or id(value) in lists):
        raise Unbuildable(f"it returns a {kind.__name__} that a replay could not make again")
    lists.add(id(value))
    parts = [
        taken_apart(part, tensors, older, lists)
        for part in (value.items() if isinstance(value, dict) else value)
    ]
    make = getattr(kind, "_make", kind)
    return lambda made: make([part(made) for part in parts])
