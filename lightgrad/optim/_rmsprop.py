"""RMSprop, and the other optimizers that scale each element's step without Adam's moments."""

from lightgrad.errors import ArgumentError
from lightgrad.optim._elementwise import ElementwiseOptimizer, Settings, State, blend
from lightgrad.optim._optimizer import Parameters
from lightgrad.optim._settings import Group, check_settings, settings_among
from lightgrad.tensor import Tensor


class RMSprop(ElementwiseOptimizer):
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
        super().__init__(params, settings_among(locals()))

    def _check_param_group(self, group: Group) -> None:
        check_settings(self, group, "lr", "momentum", "alpha", "eps", "weight_decay")

    def _first_element_state(self, group: Group) -> dict[str, float]:
        used = {"square_avg": True, "momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return {key: 0 for key in used if used[key]}

    def _descend_elements(self, x: Tensor, grad: Tensor, state: State, settings: Settings) -> None:
        spread = blend(state.square_avg, grad * grad, settings.alpha)
        if settings.centered:
            spread = spread - blend(state.grad_avg, grad, settings.alpha).square()
        direction = grad / spread.sqrt().add_(settings.eps)
        if settings.momentum:
            direction = state.momentum_buffer.mul_(settings.momentum).add_(direction)
        x.sub_(direction, alpha=settings.lr)


class Adagrad(ElementwiseOptimizer):
    """Divides each gradient by the root of the sum of all its squares so far."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, settings_among(locals()))
        for group in self.param_groups:  # PyTorch's has its state from the start, and subclasses count on it
            for parameter in group["params"]:
                self._completed_state(parameter, group, self._first_element_state(group))

    def _check_param_group(self, group: Group) -> None:
        check_settings(self, group, "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")

    def _first_element_state(self, group: Group) -> dict[str, float]:
        return {"sum": self.defaults["initial_accumulator_value"]}  # as in PyTorch, not the group's

    def _descend_elements(self, x: Tensor, grad: Tensor, state: State, settings: Settings) -> None:
        rate = settings.lr / (1 + (state.step - 1) * settings.lr_decay)
        x.sub_(grad / state.sum.add_(grad * grad).sqrt().add_(settings.eps), alpha=rate)


class Adadelta(ElementwiseOptimizer):
    """Scales each gradient by the running size of its steps over that of its gradients."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _check_param_group(self, group: Group) -> None:
        super()._check_param_group(group)
        if not 0 <= group["rho"] <= 1:
            raise ArgumentError(f"Adadelta: rho must be from 0 to 1, got {group['rho']}")

    def _first_element_state(self, group: Group) -> dict[str, float]:
        return {"square_avg": 0, "acc_delta": 0}

    def _descend_elements(self, x: Tensor, grad: Tensor, state: State, settings: Settings) -> None:
        spread = blend(state.square_avg, grad * grad, settings.rho) + settings.eps
        delta = (state.acc_delta + settings.eps).div_(spread).sqrt_().mul_(grad)
        blend(state.acc_delta, delta * delta, settings.rho)
        x.sub_(delta, alpha=settings.lr)


class Rprop(ElementwiseOptimizer):
    """Each element has a step size, which grows while its gradient keeps its sign, and else shrinks."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _check_param_group(self, group: Group) -> None:
        super()._check_param_group(group)
        if not 0 < group["etas"][0] < 1 < group["etas"][1]:
            raise ArgumentError(f"Rprop: etas must be one in (0, 1) and one above 1, got {group['etas']}")

    def _first_element_state(self, group: Group) -> dict[str, float]:
        return {"prev": 0, "step_size": group["lr"]}

    def _descend_elements(self, x: Tensor, grad: Tensor, state: State, settings: Settings) -> None:
        agreement, (shrink, grow) = grad * state.prev, settings.etas
        turned = agreement < 0
        factor = x.new_ones(x.shape).masked_fill_(turned, shrink).masked_fill_(agreement > 0, grow)
        state.step_size.mul_(factor).clamp_(*settings.step_sizes)
        x.sub_(state.prev.copy_(grad).masked_fill_(turned, 0).sign().mul_(state.step_size))


class ASGD(ElementwiseOptimizer):
    """SGD with a falling rate. From step `t0` on, the state's "ax" averages the parameter's values."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _first_element_state(self, group: Group) -> dict[str, float]:
        return {"ax": 0}

    def _first_scalar_state(self, group: Group) -> dict[str, float]:
        return {"eta": group["lr"], "mu": 1}

    def _descend_elements(self, x: Tensor, grad: Tensor, state: State, settings: Settings) -> None:
        rate = state.eta.item()
        state.ax.lerp_(x.mul_(1 - settings.lambd * rate).sub_(grad, alpha=rate), state.mu.item())
        state.eta.fill_(settings.lr / (1 + settings.lambd * settings.lr * state.step) ** settings.alpha)
        state.mu.fill_(1 / max(1, state.step - settings.t0))
