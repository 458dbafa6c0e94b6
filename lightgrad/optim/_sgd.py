from collections.abc import Mapping
from typing import Any

from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError
from lightgrad.optim._optimizer import Optimizer, Parameters
from lightgrad.optim._settings import Group, check_settings, descent_gradient, number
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
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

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
