"""What happens when NumPy is called on a tensor: `__array_ufunc__` and `__array_function__`.

A call that `numpy_functions` has runs in tensor ops and stays on the tape. Any other runs in NumPy on the
tensors' memory, unless that would lose a gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from lightgrad._core.interop import numpy_view
from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.elementwise import result_type
from lightgrad._core.ops.writes import begin_raw_write
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._core.tensor.base import TensorBase
from lightgrad.errors import AutogradError, UnsupportedError
from lightgrad.interop.data import is_tensor
from lightgrad.interop.numpy_functions import FUNCTIONS, UFUNCS, WITHOUT_GRADIENT, loose_operand, operand
from lightgrad.tensor import Tensor

# They write to their first argument.
_WRITERS: set[Any] = {np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal}
# Rounding an operand changes their results by no more than rounding, or they see to it themselves.
_INSENSITIVE: set[Any] = {np.multiply, np.divide, np.matmul, np.maximum, np.minimum}
_COMPARISONS: set[Any] = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}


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


def _is_complex(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind == "c"
    return value.is_complex() if is_tensor(value) else isinstance(value, complex)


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
    operands = [x for a in (*args, *kwargs.values()) for x in (a if isinstance(a, list | tuple) else [a])]
    if function in FUNCTIONS and not any(map(_is_complex, operands)):
        given = {key: value for key, value in kwargs.items() if not _is_default(key, value)}
        try:
            return FUNCTIONS[function](*args, **given)
        except (TypeError, UnsupportedError) as error:
            reason = f"lightgrad does not support these arguments ({error})"
    written = kwargs.get("out"), args[:1] if function in _WRITERS else ()
    return _in_numpy(function.__name__, function, args, kwargs, written, reason)


def _is_wide(value: Any) -> bool:
    """Whether NumPy would compute with this operand in float64, once a float is involved."""
    return str(getattr(value, "dtype", "")).rpartition(".")[2] in ("int32", "int64", "float64")


def _as_precisely_as_numpy(ufunc: np.ufunc, operands: list[Any]) -> Tensor:
    """The result has PyTorch's dtype, but what NumPy keeps in float64 is not rounded to it first."""
    function = UFUNCS[ufunc]
    if any(map(_is_complex, operands)):
        from lightgrad.ops.complex_rules import route

        return route(function.__name__, function, tuple(operands), {})  # type: ignore[no-any-return]
    if ufunc in _INSENSITIVE or not any(map(_is_wide, operands)):
        return function(*operands)
    # One operand has no other to promote with, so the op itself is asked, with no elements.
    dtype = result_type(*operands) if len(operands) == 2 else function(operands[0].new_empty(0)).dtype
    has_integers = any(is_tensor(x) and not x.is_floating_point() for x in operands)
    # A floating tensor is compared with the nearest number of its own type, whichever side that is on.
    if dtype not in (dtypes.float32, *dtypes.NARROW_FLOATS) or (ufunc in _COMPARISONS and not has_integers):
        return function(*operands)
    result = function(
        *[operand(x).double() if is_tensor(x) or isinstance(x, np.ndarray) else x for x in operands]
    )
    return result.to(dtype) if result.is_floating_point() else result


def array_ufunc(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    if any(hasattr(x, "__array_ufunc__") and not isinstance(x, TensorBase | np.ndarray) for x in inputs):
        return NotImplemented
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    reason = "lightgrad has no derivative for it"
    if method == "__call__" and ufunc in UFUNCS:
        try:
            if kwargs:
                raise UnsupportedError(", ".join(kwargs))
            return _as_precisely_as_numpy(ufunc, [loose_operand(value) for value in inputs])
        except (TypeError, UnsupportedError) as error:
            reason = f"lightgrad does not support these arguments ({error})"
    written = kwargs.get("out"), inputs[:1] if method == "at" else ()
    return _in_numpy(name, getattr(ufunc, method), inputs, kwargs, written, reason)
