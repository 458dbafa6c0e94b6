"""From integers to vectors."""

from __future__ import annotations

import operator

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import index
from lightgrad.errors import ArgumentError, DTypeError, UnsupportedError
from lightgrad.ops.basics import expect_tensor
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
    return index.embedding(input, weight, padding_idx)


def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """int64 (..., num_classes) with a 1 at each index. By default the largest index is the last class."""
    if expect_tensor("one_hot", input).dtype is not dtypes.int64:
        raise DTypeError(f"one_hot: the indices must be int64, not {input.dtype}")
    num_classes = operator.index(num_classes)
    if num_classes == -1 and input.numel():
        num_classes = max(int(input.amax()), 0) + 1
    if num_classes < 1:
        raise ArgumentError(f"one_hot: num_classes must be positive, or inferable, got {num_classes}")
    rows = input.new_zeros((*input.shape, num_classes))
    hot = index.elements("one_hot", rows, -1, input[..., None])
    return index.put("one_hot", rows, hot, rows.new_ones(()))
