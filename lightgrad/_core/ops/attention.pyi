from lightgrad.tensor import Tensor

def attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, scale: float, causal: bool
) -> Tensor: ...
