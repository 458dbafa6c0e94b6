"""Helpers that act on many parameters or their gradients, and on how a module holds its weights."""

from collections.abc import Callable, Iterable
from typing import Any

from lightgrad._core.kernels.dtypes import float16
from lightgrad._core.ops.optimizer import clip, joint_norm
from lightgrad._core.ops.slicing import cat
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError, AutogradError, ShapeError
from lightgrad.interop.data import tensor
from lightgrad.nn.utils import parametrizations, parametrize, rnn
from lightgrad.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from lightgrad.nn.utils.weight_norm import AnyModule, remove_weight_norm, weight_norm
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.shapes import stack
from lightgrad.tensor import Tensor

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "get_total_norm",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "skip_init",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]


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
    total = _total_norm("clip_grad_norm_", grads, norm_type, error_if_nonfinite)
    if grads:
        clip("clip_grad_norm_", tuple(grads), total, max_norm)
    return total


clip_grad_norm = clip_grad_norm_  # the older spelling


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors' elements together."""
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    return _total_norm("get_total_norm", listed, norm_type, error_if_nonfinite)


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """`clip_grad_norm_` with a norm that is known already."""
    if grads := tuple(_gradients(parameters)):
        norm = expect_tensor("clip_grads_with_norm_", total_norm).detach().reshape(())
        clip("clip_grads_with_norm_", grads, norm if norm.is_floating_point() else norm.float(), max_norm)


def _total_norm(op: str, tensors: list[Tensor], norm_type: float | str, error_if_nonfinite: bool) -> Tensor:
    if not tensors:
        return tensor(0.0)
    order = float(norm_type)
    if order == 2 and all(type(x) is Tensor for x in tensors):
        total = joint_norm(op, tuple(tensors))
    else:
        with no_grad():
            # A norm that overflowed float16 would scale every gradient to 0.
            total = stack([(x.float() if x.dtype is float16 else x).norm(order) for x in tensors]).norm(order)
    if error_if_nonfinite and not total.isfinite():
        raise AutogradError(f"{op}: the gradients' norm is {total.item()}, which is non-finite")
    return total


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Makes each parameter a view of its stretch of `vec`."""
    parameters = list(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    if expect_tensor("vector_to_parameters", vec).ndim != 1 or len(vec) < sum(sizes):
        raise ShapeError(f"vector_to_parameters: needs {sum(sizes)} numbers, got shape {tuple(vec.shape)}")
    for parameter, part in zip(parameters, vec.detach()[: sum(sizes)].split(sizes), strict=True):
        parameter.data = part.view(parameter.shape)


def skip_init(
    module_cls: Callable[..., AnyModule], *args: Any, device: Any = "cpu", **kwargs: Any
) -> AnyModule:
    """A module whose tensors are left unset. Its class must take `device`."""
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)
