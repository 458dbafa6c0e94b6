"""Moving a module's tensors to another dtype or device."""

from collections.abc import Callable
from typing import Any

from lightgrad._core.factories import empty
from lightgrad._core.tensor import formats
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import DTypeError
from lightgrad.nn._parameter import Parameter, is_lazy
from lightgrad.tensor import Tensor


def conversion(
    *args: Any, memory_format: formats.memory_format | None = None, **kwargs: Any
) -> Callable[[Tensor], Tensor]:
    """`Tensor.to` with these arguments, except that integer and bool tensors keep their dtype.

    `memory_format` applies to tensors of four or five axes, which are convolutions' weights.
    """
    dtype = empty(0, device="cpu").to(*args, **kwargs).dtype
    if not dtype.to_real().is_floating_point:
        raise DTypeError(f"Module.to: needs a floating-point or complex dtype, got {dtype}")
    done: dict[Tensor, Tensor] = {}  # so that a buffer of two modules stays one

    def convert(tensor: Tensor) -> Tensor:
        target = tensor.new_empty(0).to(*args, **kwargs)
        wanted = target.device, target.dtype if tensor.dtype.to_real().is_floating_point else tensor.dtype
        asked = memory_format if tensor.ndim in (4, 5) else None
        if (tensor.device, tensor.dtype) == wanted and asked is None:
            return tensor
        if tensor not in done:
            done[tensor] = tensor.to(*wanted, memory_format=asked)
        return done[tensor]

    return convert


def to_floating(dtype: Any) -> Callable[[Tensor], Tensor]:
    """`conversion` for `Module.float` and its kin, which leave complex tensors alone."""
    convert = conversion(dtype)
    return lambda tensor: tensor if tensor.is_complex() else convert(tensor)


def converted_parameter(parameter: Tensor, fn: Callable[[Tensor], Tensor]) -> Any:
    """The same object with other values. To or from meta it is a new one, and the old stays as it was."""
    grad = parameter.grad
    with no_grad():
        data = fn(parameter.data if is_lazy(parameter) else parameter)
        grad_data = None if grad is None else fn(grad)
    if data is parameter and grad_data is grad:
        return parameter
    if (data.device.type == "meta") != (parameter.device.type == "meta") and not is_lazy(parameter):
        parameter = Parameter(data, parameter.requires_grad)
        parameter.grad = grad_data
        return parameter
    parameter.grad = None  # or it would be converted again
    parameter.data = data
    if grad is not None and grad_data is not None:
        if not grad.is_leaf:  # its graph is of the old dtype
            grad = grad.detach()
        grad.data = grad_data
        parameter.grad = grad
    return parameter
