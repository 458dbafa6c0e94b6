"""Helpers that act on the gradients of many parameters."""

from collections.abc import Iterable

from lightgrad._core.kernels.dtypes import float16
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError, AutogradError
from lightgrad.interop.data import tensor
from lightgrad.ops.basics import widened
from lightgrad.ops.shapes import stack
from lightgrad.tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    if isinstance(parameters, Tensor):
        parameters = [parameters]
    distinct = {id(parameter): parameter for parameter in parameters}.values()
    return [parameter.grad for parameter in distinct if parameter.grad is not None]


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Limits each element of the gradients to [-clip_value, clip_value], in place."""
    if not clip_value >= 0:
        raise ArgumentError(f"clip_grad_value_: clip_value must be at least 0, got {clip_value}")
    with no_grad():
        for grad in _gradients(parameters):
            grad.clamp_(-clip_value, clip_value)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales gradients in place so that their joint norm is at most `max_norm`. Returns the norm before."""
    if not max_norm >= 0:
        raise ArgumentError(f"clip_grad_norm_: max_norm must be at least 0, got {max_norm}")
    grads = _gradients(parameters)
    if not grads:
        return tensor(0.0)

    order = float(norm_type)
    with no_grad():
        # A norm that overflowed float16 would scale every gradient to 0.
        norms = [(grad.float() if grad.dtype is float16 else grad).norm(order) for grad in grads]
        total = stack(norms).norm(order)
        if error_if_nonfinite and not total.isfinite():
            raise AutogradError(
                f"clip_grad_norm_: the gradients' norm is {total.item()}, which is non-finite"
            )
        scale = (max_norm / (widened(total) + 1e-6)).clamp(max=1.0)  # NaN spreads, as in PyTorch
        # Skipping the pass is not worth waiting for a GPU to tell the norm.
        if scale.device.type != "cpu" or scale != 1:
            for grad in grads:
                grad.mul_(scale)
    return total
