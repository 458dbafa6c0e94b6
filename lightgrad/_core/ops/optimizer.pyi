from typing import Any

def clear_grads(params: list[Any]) -> None: ...
def adam_step(
    params: list[Any],
    state: Any,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
    maximize: bool,
) -> None: ...
