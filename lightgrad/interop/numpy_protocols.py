"""The methods by which NumPy hands its calls on tensors over."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from lightgrad._declaring import method
from lightgrad.tensor import Tensor


@cache
def _dispatch() -> ModuleType:
    return import_module("lightgrad.interop.numpy_dispatch")  # on first use, for a quick import


@method
def __array_ufunc__(self: Tensor, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    return _dispatch().array_ufunc(ufunc, method, inputs, kwargs)


@method
def __array_function__(self: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return _dispatch().array_function(function, types, args, kwargs)
