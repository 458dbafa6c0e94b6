"""From integers to vectors."""

from __future__ import annotations

import operator

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import index
from lightgrad.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from lightgrad.interop.exchange import array_view
from lightgrad.ops.arrays import check_indices
from lightgrad.ops.basics import expect_tensor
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
    if isinstance(weight, Tensor) and not weight.is_floating_point():
        return _integer_rows(input, weight)
    return index.embedding(input, weight, padding_idx)


def _integer_rows(indices: Tensor, table: Tensor) -> Tensor:
    if expect_tensor("embedding", indices).dtype not in (dtypes.int64, dtypes.int32):
        raise DTypeError(f"embedding: the input must be int64 or int32, not {indices.dtype}")
    if table.ndim != 2:
        raise ShapeError(f"embedding: the weight must be (count, dim), got shape {tuple(table.shape)}")
    check_indices("embedding", array_view(indices.long()), len(table))
    return table[indices.flatten()].reshape(*indices.shape, table.shape[1])


def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """int64 (..., num_classes) with a 1 at each index. By default the largest index is the last class."""
    if expect_tensor("one_hot", input).dtype is not dtypes.int64:
        raise DTypeError(f"one_hot: the indices must be int64, not {input.dtype}")
    num_classes = operator.index(num_classes)
    if num_classes == -1 and input.numel():
        num_classes = max(int(input.amax()), 0) + 1
    if num_classes < 1:
        raise ArgumentError(f"one_hot: num_classes must be positive, or inferable, got {num_classes}")
    check_indices("one_hot", array_view(input), num_classes)
    return (input.unsqueeze(-1) == arange(num_classes, device=input.device)).long()
