from lightgrad.tensor import Axes, Tensor

def rms_norm(input: Tensor, weight: Tensor | None, eps: float) -> Tensor: ...
def layer_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor: ...
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor: ...
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor: ...
def squared_deviations(input: Tensor, dim: Axes) -> Tensor: ...
