"""SGD, and Muon, which orthogonalises its momentum."""

from collections.abc import Mapping
from typing import Any

from lightgrad._core.kernels.dtypes import bfloat16
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError
from lightgrad.ops.matmul import addmm
from lightgrad.optim._optimizer import Optimizer, Parameters
from lightgrad.optim._settings import Group, check_settings, descent_gradient, number, settings_among
from lightgrad.tensor import Tensor


class SGD(Optimizer):
    """Stochastic gradient descent, optionally with momentum."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _check_param_group(self, group: Group) -> None:
        check_settings(self, group, "lr", "momentum", "weight_decay")
        if group.get("nesterov") and (group["momentum"] == 0 or group["dampening"] != 0):
            raise ArgumentError(
                "SGD: nesterov needs a momentum and no dampening, "
                f"got momentum={group['momentum']} and dampening={group['dampening']}"
            )

    def _param_state_keys(self, group: Group, state: Mapping[str, Any]) -> list[str]:
        is_foreign = "step" in state  # another optimizer's state, which must not pass for no momentum yet
        return ["momentum_buffer"] if is_foreign or state.get("momentum_buffer") is not None else []

    def _descend_param_group(self, group: Group) -> None:
        step_size, momentum = -number(group["lr"]), number(group["momentum"])
        adjusted = group["maximize"] or group["weight_decay"]
        with no_grad():
            for parameter in group["params"]:
                direction = parameter.grad
                if direction is None:
                    continue
                if adjusted:
                    direction = descent_gradient(parameter, direction, group)
                if momentum:
                    direction = _with_momentum(self.state[parameter], direction, momentum, group)
                parameter.add_(direction, alpha=step_size)


def _with_momentum(state: dict[str, Any], direction: Tensor, momentum: float, group: Group) -> Tensor:
    velocity: Tensor | None = state.get("momentum_buffer")
    if velocity is None:
        velocity = state["momentum_buffer"] = direction.clone()
    else:
        velocity.mul_(momentum).add_(direction, alpha=1 - number(group["dampening"]))
    return direction.add(velocity, alpha=momentum) if group["nesterov"] else velocity


# How Muon's rate depends on a matrix's rows and columns.
_RATE_FACTORS: dict[str, Any] = {
    "original": lambda rows, columns: max(1, rows / columns) ** 0.5,
    "match_rms_adamw": lambda rows, columns: 0.2 * max(rows, columns) ** 0.5,
}


class Muon(Optimizer):
    """For matrices only: steps along the momentum with its singular values brought near to 1."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _check_param_group(self, group: Group) -> None:
        check_settings(self, group, "lr", "momentum", "weight_decay")
        if group["adjust_lr_fn"] not in (None, *_RATE_FACTORS):
            raise ArgumentError(
                f"Muon: adjust_lr_fn must be one of {[*_RATE_FACTORS]}, got {group['adjust_lr_fn']!r}"
            )
        for x in group["params"]:
            if x.ndim != 2 or not x.is_floating_point():
                raise ArgumentError(
                    f"Muon: takes only real matrices, got {x.dtype} of shape {tuple(x.shape)}"
                )

    def _param_state_keys(self, group: Group, state: Mapping[str, Any]) -> list[str]:
        return ["momentum_buffer"]

    @no_grad()
    def _descend_param_group(self, group: Group) -> None:
        rate, momentum = number(group["lr"]), number(group["momentum"])
        for x in group["params"]:
            if x.grad is None or not x.numel():
                continue
            if "momentum_buffer" not in self.state[x]:
                self.state[x]["momentum_buffer"] = x.new_zeros(x.shape)
            velocity = self.state[x]["momentum_buffer"].lerp_(x.grad, 1 - momentum)
            direction = _orthogonalised(
                x.grad.lerp(velocity, momentum) if group["nesterov"] else velocity, group
            )
            factor = _RATE_FACTORS[group["adjust_lr_fn"] or "original"](*x.shape)
            x.mul_(1 - rate * group["weight_decay"]).sub_(direction, alpha=rate * factor)


def _orthogonalised(matrix: Tensor, group: Group) -> Tensor:
    """Newton-Schulz steps, in bfloat16."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T, group).T
    x, (a, b, c) = matrix.to(bfloat16), group["ns_coefficients"]
    x = x / x.norm().clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = x @ x.T
        x = addmm(x, addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
