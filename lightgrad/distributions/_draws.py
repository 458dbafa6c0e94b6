"""Draws that no kernel makes, and the derivative of a gamma draw. They are made in float64."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lightgrad import special
from lightgrad._core.kernels.dtypes import float64
from lightgrad._declaring import batchable
from lightgrad.autograd.function import once_differentiable
from lightgrad.ops import random
from lightgrad.ops.basics import BuiltinOp
from lightgrad.ops.host import host_call
from lightgrad.ops.limits import finfo
from lightgrad.tensor import Tensor

rand, randn = batchable(random.rand), batchable(random.randn)
_seen_by_vmap = functools.partial(batchable, name="host_draws")


def uniform(shape: Sequence[int], like: Tensor) -> Tensor:
    """Fine enough for the far tails of what is computed from it."""
    return rand(shape, dtype=float64, device=like.device)


def exponential(shape: Sequence[int], like: Tensor) -> Tensor:
    return -(-uniform(shape, like)).log1p()


@_seen_by_vmap
def from_numpy(family: str, shape: Sequence[int], *parameters: Tensor) -> Tensor:
    """Draws by a method of NumPy's generator. They are made on the host, so all devices get the same."""
    method = getattr(random.numpy_generator(None), family)
    wide = [x.cpu().double() if x.is_floating_point() else x.cpu() for x in parameters]
    return host_call(lambda _, *arrays: method(*arrays, size=tuple(shape)), *wide).to(parameters[0].device)


# With y = log(x), a draw x of concentration a moves so as to keep its quantile:
# dy/da = -(d cdf / da) / (x pdf). Both forms of it below are good to about 1e-8.
_LARGE, _ORDERS, _DEGREE = 20, 6, 16


def _slope_by_series(a: Tensor, y: Tensor) -> Tensor:
    """The power series of the incomplete gamma function, differentiated term by term."""
    x, term, gap = y.exp(), 1 / a, special.digamma(a + 1) - y
    total, largest = term * gap, x.nan_to_num(0, 0).max().item()
    for n in range(1, int(largest + 7 * largest**0.5) + 12):
        step = (a + n).reciprocal_()
        total += term.mul_(x).mul_(step) * gap.add_(step)
    return total


@functools.cache
def _expansion() -> Any:
    """Taylor coefficients of h[k], where dy/da = sum of h[k](u) / a ** (k + 1) and u = log(x / a).

    The density's equation gives h[0] = u / expm1(u), and h[k + 1] = (h[k]' - h[k]'(0)) / expm1(u).
    """
    size = _DEGREE + 2 * _ORDERS
    inverse_factorials, first = 1 / np.cumprod(np.arange(1.0, size + 1)), [1.0]
    for n in range(1, size):
        first.append(-np.dot(first, inverse_factorials[n:0:-1]))
    orders: list[Any] = [np.array(first)]
    while len(orders) < _ORDERS:
        orders.append(np.convolve((orders[-1] * np.arange(size))[2:], first)[:size])
    return np.array(orders)[:, :_DEGREE].tolist()


def _slope_by_expansion(a: Tensor, y: Tensor) -> Tensor:
    u, total = y - a.log(), a.new_zeros(a.shape)
    for coefficients in reversed(_expansion()):
        order = a.new_zeros(a.shape)
        for coefficient in reversed(coefficients):
            order.mul_(u).add_(coefficient)
        total.add_(order).div_(a)
    return total


class LogGammaDraw(BuiltinOp):
    """The logarithm of a standard gamma draw, which for a small concentration would itself underflow."""

    @staticmethod
    def forward(ctx: Any, a: Tensor) -> Tensor:
        y = from_numpy("standard_gamma", a.shape, a + 1).log() - exponential(a.shape, a) / a
        ctx.save_for_backward(a, y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, y = (x.flatten() for x in ctx.saved_tensors)
        slope, is_large = a.new_empty(a.shape), a >= _LARGE
        for part, form in ((is_large, _slope_by_expansion), (~is_large, _slope_by_series)):
            if part.any():
                slope[part] = form(a[part], y[part])
        return grad * slope.view(grad.shape)


@_seen_by_vmap
def log_gamma(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    return LogGammaDraw.apply(concentration.double().expand(shape))


def above_zero(draws: Tensor, like: Tensor) -> Tensor:
    """In the dtype of `like`, and no smaller than its least normal number, so that logarithms are finite."""
    return draws.to(like.dtype).clamp(min=finfo(like.dtype).tiny)
