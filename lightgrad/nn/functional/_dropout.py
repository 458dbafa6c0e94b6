"""Dropout, of single elements and of whole channels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lightgrad._core import dtypes
from lightgrad.errors import ShapeError
from lightgrad.nn.functional._checks import expect_probability
from lightgrad.ops.arguments import expect_floating
from lightgrad.ops.arrays import array_module, expect_tensor, from_array
from lightgrad.ops.random import rand, stream_of
from lightgrad.tensor import Tensor


def _hashed_draws(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Uniform draws made on x's device, by SplitMix64. Only its seed comes from the host's stream."""
    seed = stream_of(None).integers(2**64, dtype=np.uint64)
    bits = array_module(x).arange(math.prod(shape), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + seed
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return from_array((bits >> np.uint64(40)).astype(np.float32)).mul_(2.0**-24).reshape(shape)


def _drop(op: str, x: Tensor, shape: Sequence[int], p: float, training: bool, inplace: bool) -> Tensor:
    expect_probability(op, "p", p)
    if not training or p == 0:
        return x
    wide = dtypes.float64 if expect_floating(op, x).dtype is dtypes.float64 else dtypes.float32
    draws = rand(shape, dtype=dtypes.float32) if x.device.type == "cpu" else _hashed_draws(x, shape)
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
