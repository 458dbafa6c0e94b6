from lightgrad.tensor import Tensor

def run_steps(
    is_lstm: bool,
    reverse: bool,
    gates: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    hidden: Tensor,
    memory: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]: ...
def run_steps_backward(
    is_lstm: bool,
    reverse: bool,
    gates: Tensor,
    weight: Tensor,
    hidden: Tensor,
    memory: Tensor,
    grad_out: Tensor,
    grad_hidden: Tensor,
    grad_memory: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]: ...
