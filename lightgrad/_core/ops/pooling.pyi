from collections.abc import Sequence
from typing import Any, TypeAlias

from lightgrad.tensor import Tensor

Sizes: TypeAlias = int | Sequence[int]

def max_pool(
    op: str,
    axes: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    return_indices: bool,
) -> Any: ...
def avg_pool(
    op: str,
    axes: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor: ...
def adaptive_max_pool(
    op: str, axes: int, input: Tensor, output_size: int | Sequence[int | None], return_indices: bool
) -> Any: ...
def adaptive_avg_pool(
    op: str, axes: int, input: Tensor, output_size: int | Sequence[int | None]
) -> Tensor: ...
