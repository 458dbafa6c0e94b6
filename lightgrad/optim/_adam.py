"""Adam and its variants."""

import math
from typing import Any

from lightgrad._core.ops.optimizer import adam_step
from lightgrad.optim._elementwise import ElementwiseOptimizer, Settings, State, blend
from lightgrad.optim._optimizer import Parameters
from lightgrad.optim._settings import Group, check_settings, settings_among
from lightgrad.tensor import Tensor

_MOMENTS: dict[str, float] = {"exp_avg": 0, "exp_avg_sq": 0}


def _update_moments(grad: Tensor, state: State, settings: Settings) -> tuple[float, float]:
    """Gives the total weight of the gradients in each moment, which is what divides out its bias."""
    beta1, beta2 = settings.betas
    blend(state.exp_avg, grad, beta1)
    blend(state.exp_avg_sq, grad * grad, beta2)
    return 1 - beta1**state.step, 1 - beta2**state.step


class Adam(ElementwiseOptimizer):
    """Adam. Unless `amsgrad` is set, one compiled call updates a group, in one pass over each parameter."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _descend_param_group(self, group: Group) -> None:
        if group["amsgrad"]:
            return super()._descend_param_group(group)
        beta1, beta2 = group["betas"]
        adam_step(
            group["params"],
            self.state,
            group["lr"],
            beta1,
            beta2,
            group["eps"],
            group["weight_decay"],
            group["decoupled_weight_decay"],
            group["maximize"],
        )

    def _first_element_state(self, group: Group) -> dict[str, float]:
        return {**_MOMENTS, "max_exp_avg_sq": 0} if group.get("amsgrad") else _MOMENTS

    def _descend_elements(self, x: Tensor, grad: Tensor, state: State, settings: Settings) -> None:
        first, second = _update_moments(grad, state, settings)
        largest = state.max_exp_avg_sq.copy_(state.max_exp_avg_sq.maximum(state.exp_avg_sq))
        x.sub_(state.exp_avg / (largest / second).sqrt_().add_(settings.eps), alpha=settings.lr / first)


class AdamW(Adam):
    """Adam with weight decay applied to the parameter itself instead of its gradient."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True  # also when Adam saved the settings, as in PyTorch


class Adamax(ElementwiseOptimizer):
    """Adam with a decaying maximum in place of the root mean square."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _first_element_state(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_inf": 0}

    def _descend_elements(self, x: Tensor, grad: Tensor, state: State, settings: Settings) -> None:
        beta1, beta2 = settings.betas
        largest = state.exp_inf.copy_((state.exp_inf * beta2).maximum(grad.abs().add_(settings.eps)))
        x.sub_(blend(state.exp_avg, grad, beta1) / largest, alpha=settings.lr / (1 - beta1**state.step))


class NAdam(ElementwiseOptimizer):
    """Adam with Nesterov's momentum, which rises towards the first of `betas`."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _check_param_group(self, group: Group) -> None:
        check_settings(self, group, "lr", "eps", "weight_decay", "momentum_decay")

    def _first_element_state(self, group: Group) -> dict[str, float]:
        return _MOMENTS

    def _first_scalar_state(self, group: Group) -> dict[str, float]:
        return {"mu_product": 1}

    def _descend_elements(self, x: Tensor, grad: Tensor, state: State, settings: Settings) -> None:
        _, second = _update_moments(grad, state, settings)
        ages = (step * settings.momentum_decay for step in (state.step, state.step + 1))
        now, soon = (settings.betas[0] * (1 - 0.96**age / 2) for age in ages)
        product = state.mu_product.mul_(now).item()
        ahead = (grad * ((1 - now) / (1 - product))).add_(state.exp_avg, alpha=soon / (1 - product * soon))
        x.sub_(ahead.div_((state.exp_avg_sq / second).sqrt_().add_(settings.eps)), alpha=settings.lr)


class RAdam(ElementwiseOptimizer):
    """Adam that trusts its second moment only as far as enough gradients have gone into it."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_among(locals()))

    def _first_element_state(self, group: Group) -> dict[str, float]:
        return _MOMENTS

    def _descend_elements(self, x: Tensor, grad: Tensor, state: State, settings: Settings) -> None:
        first, second = _update_moments(grad, state, settings)
        most = 2 / (1 - settings.betas[1]) - 1  # the length of the plain average that the moment resembles
        length = most - 2 * state.step * settings.betas[1] ** state.step / second
        direction, rate = state.exp_avg, settings.lr / first
        if length > 5:
            rate *= math.sqrt(
                second * (length - 4) * (length - 2) * most / ((most - 4) * (most - 2) * length)
            )
            direction = direction / state.exp_avg_sq.sqrt().add_(settings.eps)
        x.sub_(direction, alpha=rate)
