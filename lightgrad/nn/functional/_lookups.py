"""From integers to vectors."""

from __future__ import annotations

from lightgrad._core import dtypes
from lightgrad._core.ops import lookups
from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, UnsupportedError
from lightgrad.ops.arrays import expect_tensor
from lightgrad.ops.creation import arange
from lightgrad.tensor import Tensor


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of weight (count, dim) at the integers in `input`. The row `padding_idx` gets no gradient."""
    if max_norm is not None or scale_grad_by_freq or sparse:
        raise UnsupportedError("embedding: max_norm, scale_grad_by_freq and sparse are not supported")
    return lookups.embedding(input, weight, padding_idx)


def check_classes(op: str, indices: Tensor, classes: int) -> None:
    if indices.numel():
        for extreme in (indices.amin().item(), indices.amax().item()):
            if not 0 <= extreme < classes:
                raise OutOfRangeError(f"{op}: class {extreme} is out of range for {classes} classes")


def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """int64 (..., num_classes) with a 1 at each index. By default the largest index is the last class."""
    if expect_tensor("one_hot", input).dtype is not dtypes.int64:
        raise DTypeError(f"one_hot: the indices must be int64, not {input.dtype}")
    if num_classes == -1 and input.numel():
        num_classes = max(int(input.amax()), 0) + 1
    if num_classes < 1:
        raise ArgumentError(f"one_hot: num_classes must be positive, or inferable, got {num_classes}")
    check_classes("one_hot", input, num_classes)
    return (input.unsqueeze(-1) == arange(num_classes, device=input.device)).long()
