from collections.abc import Sequence

from lightgrad.tensor import Tensor

def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    scale: float,
    causal: bool,
    dropout_p: float = 0,
    stream: Sequence[int] = (0, 0),
) -> Tensor: ...
