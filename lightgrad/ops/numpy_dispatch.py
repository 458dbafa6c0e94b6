"""What happens when NumPy is called on a tensor: `__array_ufunc__` and `__array_function__`.

A call that `numpy_functions` has runs in tensor ops and stays on the tape. Any other runs in NumPy on the
tensors' memory, unless that would lose a gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from lightgrad._core.interop import numpy_view
from lightgrad._core.ops.writes import begin_raw_write
from lightgrad._core.tensor import TensorBase
from lightgrad._core.threads import is_grad_enabled
from lightgrad.errors import AutogradError, UnsupportedError
from lightgrad.ops.creation import is_tensor
from lightgrad.ops.numpy_functions import FUNCTIONS, UFUNCS, WITHOUT_GRADIENT, loose_operand

# They write to their first argument.
_WRITERS: set[Any] = {np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal}


def _replace_tensors(value: Any, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        items = [_replace_tensors(item, replace) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return replace(value) if is_tensor(value) else value


def _in_numpy(
    name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], written: Any, reason: str
) -> Any:
    def view(x: Any) -> Any:
        if x.requires_grad and is_grad_enabled() and function not in WITHOUT_GRADIENT:
            raise AutogradError(
                f"numpy.{name}: {reason}, so the call would lose the tensor's gradient; use lightgrad's ops, "
                f"or detach() the tensor"
            )
        return numpy_view(x)

    arrays = _replace_tensors(args, view)
    options = {key: _replace_tensors(value, view) for key, value in kwargs.items()}
    _replace_tensors(written, lambda x: begin_raw_write(f"numpy.{name}", x))  # so that backward notices
    return function(*arrays, **options)


def _is_default(key: str, value: Any) -> bool:
    return (
        (key, value) == ("order", "C")
        if isinstance(value, str)
        else key in ("out", "dtype") and value is None
    )


def array_function(function: Any, types: Collection[type], args: Any, kwargs: dict[str, Any]) -> Any:
    if not all(issubclass(kind, TensorBase | np.ndarray) for kind in types):
        return NotImplemented
    reason = "lightgrad has no derivative for it"
    if function in FUNCTIONS:
        given = {key: value for key, value in kwargs.items() if not _is_default(key, value)}
        try:
            return FUNCTIONS[function](*args, **given)
        except (TypeError, UnsupportedError) as error:
            reason = f"lightgrad does not support these arguments ({error})"
    written = kwargs.get("out"), args[:1] if function in _WRITERS else ()
    return _in_numpy(function.__name__, function, args, kwargs, written, reason)


def array_ufunc(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    if any(hasattr(x, "__array_ufunc__") and not isinstance(x, TensorBase | np.ndarray) for x in inputs):
        return NotImplemented
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    reason = "lightgrad has no derivative for it"
    if method == "__call__" and ufunc in UFUNCS:
        try:
            if kwargs:
                raise UnsupportedError(", ".join(kwargs))
            return UFUNCS[ufunc](*map(loose_operand, inputs))
        except (TypeError, UnsupportedError) as error:
            reason = f"lightgrad does not support these arguments ({error})"
    written = kwargs.get("out"), inputs[:1] if method == "at" else ()
    return _in_numpy(name, getattr(ufunc, method), inputs, kwargs, written, reason)
