"""What modules and optimizers both do to gradients."""

from collections.abc import Iterable

from lightgrad.errors import AutogradError
from lightgrad.tensor import Tensor


def fill_grads_with_zero(parameters: Iterable[Tensor]) -> None:
    """In place, since a caller may hold a gradient, or the tensor that it is a view of."""
    for parameter in parameters:
        if (grad := parameter.grad) is None:
            continue
        if grad.requires_grad:
            try:
                grad.detach_()
            except AutogradError:  # a view cannot leave its base's graph, but its memory can
                grad = parameter.grad = grad.detach()
        grad.detach().zero_()
