from lightgrad._core.ops.optimizer import adam_step
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.optim._optimizer import Group, Optimizer, Parameters


class Adam(Optimizer):
    """Adam. One compiled call updates a whole group, with one pass over each parameter."""

    _counts_steps = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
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
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        name = type(self).__name__
        self._check_not_negative(group, "lr", "eps", "weight_decay")
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ArgumentError(f"{name}: betas must be two numbers in [0, 1), got {group['betas']}")
        if group["amsgrad"]:
            raise UnsupportedError(f"{name}: amsgrad is not supported")

    def _update(self, group: Group) -> None:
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

    def _elementwise_state(self, group: Group) -> list[str]:
        return ["exp_avg", "exp_avg_sq"]


class AdamW(Adam):
    """Adam with weight decay applied to the parameter itself instead of its gradient."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True
        )

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        group["decoupled_weight_decay"] = True  # also when the settings were saved by Adam, as in PyTorch
