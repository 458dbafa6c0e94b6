"""Helpers that act on the gradients of many parameters."""

import math
from collections.abc import Iterable

import lightgrad
from lightgrad.errors import ArgumentError, AutogradError
from lightgrad.tensor import Tensor

__all__ = ["clip_grad_norm_"]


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
    if isinstance(parameters, Tensor):
        parameters = [parameters]
    distinct = {id(parameter): parameter for parameter in parameters}.values()
    grads = [parameter.grad for parameter in distinct if parameter.grad is not None]
    if not grads:
        return lightgrad.tensor(0.0)

    order = float(norm_type)
    with lightgrad.no_grad():
        total = lightgrad.stack([grad.norm(order) for grad in grads]).norm(order)
        norm = total.item()
        if error_if_nonfinite and not math.isfinite(norm):
            raise AutogradError(f"clip_grad_norm_: the gradients' norm is {norm}, which is non-finite")
        scale = max_norm / (norm + 1e-6)
        if not scale >= 1:  # a NaN norm spreads to every gradient, as in PyTorch
            for grad in grads:
                grad.mul_(scale)
    return total
