from typing import Any

import lightgrad
from lightgrad.optim._optimizer import Group, Optimizer, Parameters
from lightgrad.tensor import Tensor


class RMSprop(Optimizer):
    """Divides each gradient by a running root mean square; with `centered`, by a running deviation."""

    _counts_steps = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        self._check_not_negative(group, "lr", "momentum", "alpha", "eps", "weight_decay")

    def _elementwise_state(self, group: Group) -> list[str]:
        used = {"square_avg": True, "momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return [key for key in used if used[key]]

    def _update(self, group: Group) -> None:
        keys = self._elementwise_state(group)
        with lightgrad.no_grad():
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                state = self.state[parameter]
                state["step"] = state.get("step", 0) + 1
                for key in keys:
                    if key not in state:
                        state[key] = lightgrad.zeros_like(parameter)
                parameter.sub_(self._direction(parameter, state, group), alpha=group["lr"])

    def _direction(self, parameter: Tensor, state: dict[str, Any], group: Group) -> Tensor:
        grad, alpha = self._descent_gradient(parameter, group), group["alpha"]
        spread: Tensor = state["square_avg"].mul_(alpha).add_(grad * grad, alpha=1 - alpha)
        if group["centered"]:
            mean = state["grad_avg"].mul_(alpha).add_(grad, alpha=1 - alpha)
            spread = spread - mean * mean
        direction = grad / spread.sqrt().add_(group["eps"])
        if group["momentum"]:
            direction = state["momentum_buffer"].mul_(group["momentum"]).add_(direction)
        return direction
