from collections.abc import Mapping
from typing import Any

from lightgrad._core.kernels.dtypes import float16, float32
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.interop.data import tensor
from lightgrad.ops.basics import widened
from lightgrad.ops.creation import zeros_like
from lightgrad.optim._optimizer import Optimizer, Parameters
from lightgrad.optim._settings import Group, check_settings, descent_gradient, number
from lightgrad.tensor import Tensor

_SETTINGS = ("lr", "alpha", "eps", "momentum", "centered")


class RMSprop(Optimizer):
    """Divides each gradient by a running root mean square; with `centered`, by a running deviation."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _check_param_group(self, group: Group) -> None:
        check_settings(self, group, "lr", "momentum", "alpha", "eps", "weight_decay")

    def _param_state_keys(self, group: Group, state: Mapping[str, Any]) -> list[str]:
        return ["step", *_averages(group)]

    def _descend_param_group(self, group: Group) -> None:
        keys, settings = _averages(group), {key: number(group[key]) for key in _SETTINGS}
        with no_grad():
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                state = self.state[parameter]
                if "step" not in state:
                    state["step"] = tensor(0)
                state["step"] += 1
                for key in keys:
                    if key not in state:  # the squares of ordinary gradients are too small for float16
                        state[key] = zeros_like(
                            parameter, dtype=float32 if parameter.dtype is float16 else None
                        )
                grad = descent_gradient(parameter, parameter.grad, group)
                averages = {key: widened(state[key]) for key in keys}
                parameter.sub_(_direction(widened(grad), averages, settings), alpha=settings["lr"])
                for key, average in averages.items():
                    if average is not state[key]:
                        state[key].copy_(average)


def _averages(group: Group) -> list[str]:
    used = {"square_avg": True, "momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
    return [key for key in used if used[key]]


def _direction(grad: Tensor, state: dict[str, Any], settings: Group) -> Tensor:
    alpha = settings["alpha"]
    spread: Tensor = state["square_avg"].mul_(alpha).add_(grad * grad, alpha=1 - alpha)
    if settings["centered"]:
        mean = state["grad_avg"].mul_(alpha).add_(grad, alpha=1 - alpha)
        spread = spread - mean * mean
    direction = grad / spread.sqrt().add_(settings["eps"])
    if settings["momentum"]:
        direction = state["momentum_buffer"].mul_(settings["momentum"]).add_(direction)
    return direction
