from lightgrad.tensor import Tensor

def rms_norm(
    input: Tensor, weight: Tensor | None, eps: float, bias: Tensor | None = None, centred: bool = False
) -> Tensor: ...
