"""Dropout, of single elements and of whole channels."""

from __future__ import annotations

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import random as core
from lightgrad._core.ops.writes import apply_in_place
from lightgrad.errors import ShapeError
from lightgrad.nn.functional._checks import expect_probability
from lightgrad.ops.arguments import expect_floating
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.random import next_stream
from lightgrad.tensor import Tensor


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """If `training`, zeroes each element with probability `p` and divides the rest by 1 - p."""
    expect_probability("dropout", "p", p)
    if not training or p == 0:
        return expect_tensor("dropout", input)
    if inplace:
        return apply_in_place("dropout", input, core.dropout, next_stream(None), p)
    return core.dropout(input, next_stream(None), p)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of an input (batch, channels, height, width)."""
    op = "dropout2d"
    if expect_tensor(op, input).ndim != 4:
        raise ShapeError(f"{op}: the input must have 4 axes, got shape {tuple(input.shape)}")
    expect_probability(op, "p", p)
    if not training or p == 0:
        return input
    wide = dtypes.computed_in(expect_floating(op, input).dtype)
    factors = dropout(input.new_ones((*input.shape[:2], 1, 1), dtype=wide), p)
    return input.mul_(factors) if inplace else (input * factors).to(input.dtype)
