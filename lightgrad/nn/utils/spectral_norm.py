"""A weight divided by its largest singular value, which a hook estimates before each call."""

from __future__ import annotations

import math

from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError
from lightgrad.nn._module import Module
from lightgrad.nn.functional import normalize
from lightgrad.nn.utils.weight_norm import AnyModule, WeightHook
from lightgrad.tensor import Tensor


class PowerIteration:
    """Estimates the first singular vectors, u and v, of a weight whose rows lie along `dim`."""

    def __init__(self, module: Module, n_power_iterations: int, dim: int | None, eps: float) -> None:
        if n_power_iterations < 1:
            raise ArgumentError(
                f"spectral_norm: n_power_iterations must be positive, got {n_power_iterations}"
            )
        self.n_power_iterations, self.eps = n_power_iterations, eps
        self.dim = int(getattr(module, "transposed", False) is True) if dim is None else dim

    def as_matrix(self, weight: Tensor) -> Tensor:
        rows = weight.movedim(self.dim, 0)
        return rows.reshape(len(rows), math.prod(rows.shape[1:]))

    def first_guesses(self, weight: Tensor) -> list[Tensor]:
        return [
            normalize(weight.new_empty(n).normal_(), dim=0, eps=self.eps)
            for n in self.as_matrix(weight).shape
        ]

    def improve(self, matrix: Tensor, left: Tensor, right: Tensor, steps: int) -> None:
        with no_grad():
            for _ in range(steps):
                left.copy_(normalize(matrix.mv(right), dim=0, eps=self.eps))
                right.copy_(normalize(matrix.T.mv(left), dim=0, eps=self.eps))

    def divided(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        # Copies, since another call may improve the vectors before this one's backward pass.
        return weight / (u.clone() * self.as_matrix(weight).mv(v.clone())).sum()


class SpectralNorm(PowerIteration, WeightHook):
    def compute_weight(self, module: Module, do_power_iteration: bool = True) -> Tensor:
        weight, u, v = (getattr(module, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        if do_power_iteration and module.training:
            self.improve(self.as_matrix(weight.detach()).T, v, u, self.n_power_iterations)
        return self.divided(weight, u, v)


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Trains `<name>_orig`. Calls in training mode improve the buffers `<name>_u` and `<name>_v`."""
    hook = SpectralNorm(module, n_power_iterations, dim, eps)
    hook.name = name
    weight = hook.parameter_of("spectral_norm", module)
    for part, vector in zip("uv", hook.first_guesses(weight), strict=True):
        module.register_buffer(f"{name}_{part}", vector)
    module.register_parameter(f"{name}_orig", weight)
    delattr(module, name)
    setattr(module, name, weight.data)  # so that an initialiser still reaches the values
    module.register_forward_pre_hook(hook)
    return module


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    hook = SpectralNorm.take_off("remove_spectral_norm", module, name)
    hook.restore(module, hook.compute_weight(module, False), "_orig", "_u", "_v")
    return module
