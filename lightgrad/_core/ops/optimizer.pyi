from typing import Any

from lightgrad.tensor import Tensor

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
def joint_norm(op: str, tensors: tuple[Tensor, ...]) -> Tensor: ...
def clip(op: str, tensors: tuple[Tensor, ...], norm: Tensor, limit: float) -> None: ...
