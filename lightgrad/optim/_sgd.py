import lightgrad
from lightgrad.errors import ArgumentError
from lightgrad.optim._optimizer import Group, Optimizer, Parameters
from lightgrad.tensor import Tensor


class SGD(Optimizer):
    """Stochastic gradient descent, optionally with momentum."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        self._check_not_negative(group, "lr", "momentum", "weight_decay")
        if group["nesterov"] and (group["momentum"] == 0 or group["dampening"] != 0):
            raise ArgumentError(
                "SGD: nesterov needs a momentum and no dampening, "
                f"got momentum={group['momentum']} and dampening={group['dampening']}"
            )

    def _elementwise_state(self, group: Group) -> list[str]:
        return ["momentum_buffer"]

    def _update(self, group: Group) -> None:
        step_size = -group["lr"]
        adjusted, momentum = group["maximize"] or group["weight_decay"], group["momentum"]
        with lightgrad.no_grad():
            for parameter in group["params"]:
                direction = parameter.grad
                if direction is None:
                    continue
                if adjusted:
                    direction = self._descent_gradient(parameter, group)
                if momentum:
                    direction = self._with_momentum(parameter, direction, group)
                parameter.add_(direction, alpha=step_size)

    def _with_momentum(self, parameter: Tensor, direction: Tensor, group: Group) -> Tensor:
        state = self.state[parameter]
        velocity: Tensor | None = state.get("momentum_buffer")
        if velocity is None:
            velocity = state["momentum_buffer"] = direction.clone()
        else:
            velocity.mul_(group["momentum"]).add_(direction, alpha=1 - group["dampening"])
        return direction.add(velocity, alpha=group["momentum"]) if group["nesterov"] else velocity
