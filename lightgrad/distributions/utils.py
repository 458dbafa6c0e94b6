"""Helpers for writing distributions."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.kernels.dtypes import dtype as DType
from lightgrad._core.kernels.dtypes import get_default_dtype
from lightgrad.autograd.grad_mode import enable_grad
from lightgrad.distributions import _draws
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.interop.data import tensor
from lightgrad.ops.arguments import broadcast_shape
from lightgrad.ops.creation import full
from lightgrad.ops.limits import finfo
from lightgrad.tensor import Tensor

euler_constant = 0.5772156649015329


class lazy_property:
    """An attribute computed on first use. That is recorded even under `no_grad`, for later users' sake."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped = wrapped
        functools.update_wrapper(self, wrapped)  # type: ignore[arg-type]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        with enable_grad():
            value = self.wrapped(instance)
        setattr(instance, self.wrapped.__name__, value)
        return value


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) < len(values):
        dtype, device = (tensors[0].dtype, tensors[0].device) if tensors else (get_default_dtype(), None)
        if not all(isinstance(value, Tensor | numbers.Number) for value in values):
            kinds = ", ".join(type(value).__name__ for value in values)
            raise ArgumentError(f"broadcast_all: expected tensors and numbers, got {kinds}")
        tensors = [x if isinstance(x, Tensor) else tensor(x, dtype=dtype, device=device) for x in values]
    shape = broadcast_shape("broadcast_all", *[x.shape for x in tensors])
    return tuple([x if x.shape == shape else x.expand(shape) for x in tensors])


def _standard_normal(shape: Sequence[int], dtype: DType, device: Device) -> Tensor:
    return _draws.randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def clamp_probs(probs: Tensor) -> Tensor:
    """Keeps probabilities one rounding step away from 0 and 1."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def _lower_triangle(size: int, diag: int, like: Tensor) -> Tensor:
    return full((size, size), True, device=like.device).tril(diag)


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The entries on and below a diagonal, row by row."""
    return mat[..., _lower_triangle(mat.shape[-1], diag, mat)]


def _triangle_side(entries: int) -> int:
    side = math.isqrt(2 * entries)
    if side * (side + 1) != 2 * entries:
        raise ShapeError(f"{entries} entries do not fill a triangle")
    return side


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """Undoes `tril_matrix_to_vec`."""
    above = max(diag, 0)
    size = _triangle_side(vec.shape[-1] + above * (above + 1)) - diag
    matrix = vec.new_zeros(*vec.shape[:-1], size, size)
    matrix[..., _lower_triangle(size, diag, vec)] = vec
    return matrix
