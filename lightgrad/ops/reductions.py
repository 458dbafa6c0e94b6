"""Reductions that are built from the compiled ones, or that return indices or truth values."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lightgrad._core import dtypes
from lightgrad._core.ops import elementwise, reductions
from lightgrad._core.shapes import axis_index
from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, UnsupportedError
from lightgrad.ops.arrays import Axes, expect_tensor, floating, from_array, to_array, widened
from lightgrad.ops.creation import is_tensor
from lightgrad.ops.indexing import gather
from lightgrad.ops.pointwise import isinf, promoted_pair

if TYPE_CHECKING:
    from lightgrad.tensor import Tensor


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _position(op: str, find: Callable[..., Any], x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    axis = None if dim is None else axis_index(op, dim, expect_tensor(op, x).ndim)
    if expect_tensor(op, x).ndim == 0:
        axis = None
    if (x.numel() if axis is None else x.shape[axis]) == 0:
        raise OutOfRangeError(f"{op}: there is nothing to choose from in shape {tuple(x.shape)}")
    return from_array(find(to_array(x), axis=axis, keepdims=keepdim), dtypes.int64)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest value along `dim`, or in the flattened tensor."""
    return _position("argmax", np.argmax, input, dim, keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest value along `dim`, or in the flattened tensor."""
    return _position("argmin", np.argmin, input, dim, keepdim)


def _pick(op: str, find: Callable[..., Any], x: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    indices = _position(op, find, x, dim, keepdim=True)
    values = gather(x, dim, indices)
    return ValuesAndIndices(*((values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))))


def _check_no_keepdim(op: str, keepdim: bool) -> None:
    if keepdim:
        raise ArgumentError(f"{op}: keepdim needs a dim")


def max(input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """The largest value; with a `dim`, `(values, indices)` along it; with a tensor, `maximum`."""
    if dim is not None and not is_tensor(dim):
        return _pick("max", np.argmax, input, dim, keepdim)
    _check_no_keepdim("max", keepdim)
    return reductions.amax(input) if dim is None else elementwise.maximum(input, dim)


def min(input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """The smallest value; with a `dim`, `(values, indices)` along it; with a tensor, `minimum`."""
    if dim is not None and not is_tensor(dim):
        return _pick("min", np.argmin, input, dim, keepdim)
    _check_no_keepdim("min", keepdim)
    return reductions.amin(input) if dim is None else elementwise.minimum(input, dim)


def _deviations(op: str, x: Tensor, dim: Any, unbiased: bool | None, correction: float | None) -> Any:
    """The deviations from the mean, the axes, and the degrees of freedom."""
    if not expect_tensor(op, x).is_floating_point():
        raise DTypeError(f"{op}: needs a floating-point tensor, got {x.dtype}")
    if isinstance(dim, bool):  # PyTorch's var(input, unbiased)
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise ArgumentError(f"{op}: give unbiased or correction, not both")
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    wide = widened(x)
    mean = wide.mean(dim, keepdim=True)
    return wide - mean, dim, builtins.max(x.numel() // builtins.max(mean.numel(), 1) - correction, 0)


def var(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance over `dim`, divided by the count minus `correction` (1 by default)."""
    deviations, dim, freedom = _deviations("var", input, dim, unbiased, correction)
    return (reductions.sum(deviations * deviations, dim, keepdim) / freedom).to(input.dtype)


def std(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`. Its gradient is 0 where all values are equal."""
    deviations, dim, freedom = _deviations("std", input, dim, unbiased, correction)
    return (reductions.euclidean_norm(deviations, dim, keepdim) / math.sqrt(freedom)).to(input.dtype)


def logsumexp(input: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    """log(sum(exp(input))) over `dim`, without the overflow."""
    x = floating(expect_tensor("logsumexp", input))
    if x.numel() == 0:
        return x.sum(dim, keepdim).log()
    shift = widened(x.detach()).amax(dim, keepdim=True)
    shift = shift.masked_fill(isinf(shift), 0)
    logs = (widened(x) - shift).exp().sum(dim, keepdim).log()
    return (logs + shift.reshape(logs.shape)).to(x.dtype)


def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The vector p-norm over `dim`; "fro" means 2. Its gradient at the origin is 0."""
    x = expect_tensor("norm", input).to(dtype=dtype)
    if p is None or p in ("fro", 2) or not x.is_floating_point():
        return reductions.euclidean_norm(x, dim, keepdim)
    if isinstance(p, str):
        raise UnsupportedError(f"norm: p={p!r} is not supported")
    if p == 0:
        return (x != 0).sum(dim, keepdim).to(x.dtype)
    if p == 1 or (p == math.inf and x.numel() == 0):
        return x.abs().sum(dim, keepdim)
    if math.isinf(p):
        return x.abs().amax(dim, keepdim) if p > 0 else x.abs().amin(dim, keepdim)
    # Zeros go round both powers, whose slopes there can be infinite.
    is_zero = x == 0
    powers = (widened(x).abs().masked_fill(is_zero, 1) ** p).masked_fill(is_zero, 0 if p > 0 else math.inf)
    total = powers.sum(dim, keepdim)
    return (total.masked_fill(total == 0, 1) ** (1 / p)).masked_fill(total == 0, 0).to(x.dtype)


def _truth_type(x: Tensor) -> dtypes.dtype:
    return dtypes.uint8 if x.dtype is dtypes.uint8 else dtypes.bool_  # as in PyTorch


def all(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether every value over `dim` is non-zero."""
    return ((expect_tensor("all", input) == 0).sum(dim, keepdim) == 0).to(_truth_type(input))


def any(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether some value over `dim` is non-zero."""
    return ((expect_tensor("any", input) != 0).sum(dim, keepdim) != 0).to(_truth_type(input))


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all values are equal."""
    same_shape = expect_tensor("equal", input).shape == expect_tensor("equal", other).shape
    return same_shape and bool(all(input == other))


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether |input - other| <= atol + rtol * |other| everywhere."""
    a, b = promoted_pair("allclose", expect_tensor("allclose", input), expect_tensor("allclose", other))
    return bool(np.allclose(to_array(a), to_array(b), rtol, atol, equal_nan))
