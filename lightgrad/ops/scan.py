"""Running sums, products and differences. The products have every derivative at zeros too."""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import scan, slicing
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._core.tensor.shapes import axis_index
from lightgrad._declaring import op
from lightgrad.errors import ArgumentError
from lightgrad.ops.arguments import at_least_vector, existing_axis, expect_floating
from lightgrad.ops.basics import BuiltinOp, expect_tensor, widened
from lightgrad.ops.creation import arange
from lightgrad.ops.host import host_call
from lightgrad.ops.sort import ValuesAndIndices
from lightgrad.tensor import Tensor


def _reversed(x: Tensor, axis: int = -1) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), slice(None, None, -1))]


def _one_step_later(products: Tensor) -> Tensor:
    """Running products up to each element, from those that include it."""
    return slicing.cat([products.new_ones(products[..., :1].shape), products[..., :-1]], -1)


def products_of_others(x: Tensor) -> Tensor:
    """For each element, the product of the others along the last axis."""
    before = _one_step_later(Cumprod.apply(x, -1))
    after = _reversed(_one_step_later(Cumprod.apply(_reversed(x), -1)))
    return before * after


def _weighted_tails(terms: Tensor, x: Tensor) -> Tensor:
    """Solves tails[i] = terms[i] + x[i + 1] * tails[i + 1], doubling the distance covered at each step."""
    tails, links, reach = terms, x[..., 1:], 1  # links[i] is the product of x[i + 1 : i + 1 + reach]
    while reach < x.shape[-1]:
        tails = slicing.cat([tails[..., :-reach] + links * tails[..., reach:], tails[..., -reach:]], -1)
        links = links[..., :-reach] * links[..., reach:]
        reach *= 2
    return tails


def _sums_from_the_end(x: Tensor, axis: int) -> Tensor:
    return _reversed(Cumsum.apply(_reversed(x, axis), axis), axis)


class Cumsum(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, x: Tensor, axis: int) -> Tensor:
        ctx.axis = axis
        return scan.cumsum(x, axis)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _sums_from_the_end(grad, ctx.axis), None


class Cumprod(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, x: Tensor, axis: int) -> Tensor:
        ctx.axis = axis
        ctx.save_for_backward(x)
        return scan.cumprod(x, axis)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        if not is_grad_enabled():
            return scan.product_gradient(x, grad, ctx.axis), None
        # In float64, since a product of later elements can overflow where no result did.
        x, grad = (each.double().transpose(ctx.axis, -1) for each in (x, grad))
        return (_one_step_later(Cumprod.apply(x, -1)) * _weighted_tails(grad, x)).transpose(
            ctx.axis, -1
        ), None


class Prod(BuiltinOp):
    @staticmethod
    def forward(ctx: Any, x: Tensor, axis: int) -> Tensor:
        ctx.axis = axis
        ctx.save_for_backward(x)
        return scan.prod(x, axis)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        if not is_grad_enabled():
            return scan.product_gradient(x, grad, ctx.axis), None
        others = products_of_others(widened(x).movedim(ctx.axis, -1)).movedim(-1, ctx.axis)
        return grad.unsqueeze(ctx.axis) * others, None


def _in_result_type(op: str, x: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    if dtype is None:
        return x if expect_tensor(op, x).is_floating_point() else x.long()
    return expect_tensor(op, x).to(dtype=dtype)


@op(in_place=True)
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running sum along `dim`. Integers and bools are summed as int64."""
    x = at_least_vector("cumsum", _in_result_type("cumsum", input, dtype))
    sums = (Cumsum.apply if x.requires_grad else scan.cumsum)(x, axis_index("cumsum", dim, x.ndim))
    return sums if input.ndim else sums.squeeze(0)


@op(in_place=True)
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running product along `dim`. Integers and bools are multiplied as int64."""
    x = at_least_vector("cumprod", _in_result_type("cumprod", input, dtype))
    products = (Cumprod.apply if x.requires_grad else scan.cumprod)(x, axis_index("cumprod", dim, x.ndim))
    return products if input.ndim else products.squeeze(0)


@op
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The product along `dim`, or of all elements. Integers and bools are multiplied as int64."""
    x = _in_result_type("prod", input, dtype)
    axis = None if dim is None else axis_index("prod", dim, x.ndim)
    if axis is None or x.ndim == 0:
        product = Prod.apply(x.flatten(), 0)
        return product.reshape((1,) * x.ndim) if keepdim else product
    product = (Prod.apply if x.requires_grad else scan.prod)(x, axis)
    return product.unsqueeze(axis) if keepdim else product


@op
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The differences of neighbours along `dim`, `n` times over, after joining on `prepend` and `append`."""
    axis = existing_axis("diff", input, dim)
    if operator.index(n) < 0:
        raise ArgumentError(f"diff: n must not be negative, got {n}")
    parts = [expect_tensor("diff", part) for part in (prepend, input, append) if part is not None]
    x = slicing.cat(parts, axis) if len(parts) > 1 and n else input
    steps = min(n, x.shape[axis])
    if x.numel() == 0:
        return x.narrow(axis, 0, x.shape[axis] - steps).clone()
    for _ in range(steps):
        later, earlier = (x.narrow(axis, start, x.shape[axis] - 1) for start in (1, 0))
        x = later != earlier if x.dtype is dtypes.bool_ else later - earlier
    return x if steps else x.clone()


def _running(ufunc: str, x: Tensor, axis: int) -> Tensor:
    def accumulate(xp: Any, values: Any) -> Any:
        combine = getattr(xp, ufunc)
        if xp is np:
            return combine.accumulate(values, axis)
        # CuPy accumulates only sums and products, so the distance covered is doubled at each step.
        values, reach = values.swapaxes(0, axis), 1
        while reach < len(values):
            values = xp.concatenate([values[:reach], combine(values[:-reach], values[reach:])])
            reach *= 2
        return values.swapaxes(0, axis)

    return host_call(accumulate, x, dtype=x.dtype)


def _running_extreme(op: str, input: Tensor, dim: int, ufunc: str) -> ValuesAndIndices:
    x = at_least_vector(op, input)
    axis = axis_index(op, dim, x.ndim)
    positions = arange(x.shape[axis], device=x.device).view(x.shape[axis], *[1] * (x.ndim - 1 - axis))
    is_record = (x == _running(ufunc, x, axis)) | (x != x)
    indices = _running("maximum", positions * is_record, axis).view(input.shape)
    return ValuesAndIndices(input.gather(axis, indices), indices)


@op
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """`(values, indices)` of the largest so far along `dim`: the latest of several. NaN spreads."""
    return _running_extreme("cummax", input, dim, "maximum")


@op
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """`(values, indices)` of the smallest so far along `dim`: the latest of several. NaN spreads."""
    return _running_extreme("cummin", input, dim, "minimum")


class Logcumsumexp(BuiltinOp):
    """Along the last axis."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        logs = _running("logaddexp", x, -1)
        ctx.save_for_backward(x, logs)
        return logs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        x, logs = ctx.saved_tensors
        logs = logs.clamp(min=-sys.float_info.max)  # or a start of -inf would give inf - inf
        shrinkage = (-diff(logs, prepend=logs[..., :1])).exp()
        shares: Tensor = (x - logs).exp()
        return shares * _weighted_tails(grad, shrinkage)


@op
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(input))) along `dim`, without the overflow."""
    x = at_least_vector("logcumsumexp", expect_floating("logcumsumexp", input))
    axis = axis_index("logcumsumexp", dim, x.ndim)
    logs = Logcumsumexp.apply(x.double().transpose(axis, -1)).transpose(axis, -1)
    return logs.to(input.dtype, copy=True).view(input.shape)
