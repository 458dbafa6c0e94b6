"""Dropout, of single elements and of whole channels."""

from __future__ import annotations

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import random as core
from lightgrad._core.ops.writes import apply_in_place
from lightgrad.errors import ShapeError
from lightgrad.nn.functional._activations import SELU_FLOOR
from lightgrad.nn.functional._checks import expect_probability
from lightgrad.nn.functional._windows import as_batch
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


def _factors(op: str, x: Tensor, p: float, axes: int) -> Tensor:
    """0 or 1 / (1 - p), drawn along the first `axes` axes of `x`, and shared along the others."""
    if x.ndim < axes:
        raise ShapeError(f"{op}: the input must have at least {axes} axes, got shape {tuple(x.shape)}")
    wide = dtypes.computed_in(expect_floating(op, x).dtype)
    return dropout(x.new_ones((*x.shape[:axes], *[1] * (x.ndim - axes)), dtype=wide), p)


def _drop_channels(op: str, x: Tensor, p: float, training: bool, inplace: bool, batched: bool) -> Tensor:
    expect_probability(op, "p", p)
    if not training or p == 0:
        return x
    factors = _factors(op, x, p, 2 if batched else 1)
    return x.mul_(factors) if inplace else (x * factors).to(x.dtype)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (batch, channels, length) or (channels, length)."""
    return _drop_channels("dropout1d", input, p, training, inplace, as_batch("dropout1d", input, 1) is input)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (batch, channels, ...). The first axis is always the batch."""
    return _drop_channels("dropout2d", expect_tensor("dropout2d", input), p, training, inplace, True)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (batch, channels, depth, height, width), or else of (channels, ...)."""
    return _drop_channels(
        "dropout3d", input, p, training, inplace, expect_tensor("dropout3d", input).ndim == 5
    )


def _drop_to_floor(op: str, x: Tensor, p: float, training: bool, inplace: bool, axes: int) -> Tensor:
    expect_probability(op, "p", p)
    if not training or p == 0:
        return expect_tensor(op, x)
    kept = _factors(op, expect_tensor(op, x), p, axes).sign()
    scale = ((1 - p) * (1 + p * SELU_FLOOR**2)) ** -0.5 if p < 1 else 0.0
    result = x * (kept * scale) + (1 - p - kept) * (SELU_FLOOR * scale)
    return x.copy_(result) if inplace else result.to(x.dtype)


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Drops elements to `selu`'s floor, then scales and shifts all, to keep mean 0 and variance 1."""
    return _drop_to_floor(
        "alpha_dropout", input, p, training, inplace, expect_tensor("alpha_dropout", input).ndim
    )


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of (batch, channels, ...)."""
    return _drop_to_floor("feature_alpha_dropout", input, p, training, inplace, 2)
