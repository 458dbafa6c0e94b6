from collections.abc import Mapping
from typing import Any

from lightgrad._core.ops.optimizer import adam_step
from lightgrad.errors import ArgumentError
from lightgrad.optim._optimizer import Optimizer, Parameters
from lightgrad.optim._settings import Group, check_settings
from lightgrad.tensor import Tensor


class Adam(Optimizer):
    """Adam. One compiled call updates a whole group, with one pass over each parameter."""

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
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _check_param_group(self, group: Group) -> None:
        name = type(self).__name__
        check_settings(self, group, "lr", "eps", "weight_decay")
        if "betas" in group and (
            len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"])
        ):
            raise ArgumentError(f"{name}: betas must be two numbers in [0, 1), got {group['betas']}")

    def _descend_param_group(self, group: Group) -> None:
        if group["amsgrad"]:  # set since the group was checked
            check_settings(self, group)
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

    def _param_state_keys(self, group: Group, state: Mapping[str, Any]) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq"]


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
