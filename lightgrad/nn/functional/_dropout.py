"""Dropout, of single elements and of whole channels."""

from __future__ import annotations

from collections.abc import Sequence

from lightgrad._core.kernels import dtypes
from lightgrad.errors import ShapeError
from lightgrad.nn.functional._checks import expect_probability
from lightgrad.ops.arguments import expect_floating
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.random import rand
from lightgrad.tensor import Tensor


def _drop(op: str, x: Tensor, shape: Sequence[int], p: float, training: bool, inplace: bool) -> Tensor:
    expect_probability(op, "p", p)
    if not training or p == 0:
        return x
    wide = dtypes.float64 if expect_floating(op, x).dtype is dtypes.float64 else dtypes.float32
    draws = rand(shape, dtype=dtypes.float32, device=x.device)
    factors = (draws >= p).to(wide).mul_(1 / (1 - p) if p < 1 else 0)
    return x.mul_(factors) if inplace else (x * factors).to(x.dtype)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """If `training`, zeroes each element with probability `p` and divides the rest by 1 - p."""
    return _drop("dropout", input, expect_tensor("dropout", input).shape, p, training, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of an input (batch, channels, height, width)."""
    if expect_tensor("dropout2d", input).ndim != 4:
        raise ShapeError(f"dropout2d: the input must have 4 axes, got shape {tuple(input.shape)}")
    return _drop("dropout2d", input, (*input.shape[:2], 1, 1), p, training, inplace)
