"""Maxima and means over windows. The batch axis may be left out."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops import index
from lightgrad._core.ops.pooling import adaptive_avg_pool, adaptive_max_pool, avg_pool, max_pool
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.functional._checks import expect_shape
from lightgrad.nn.functional._windows import as_batch, per_axis
from lightgrad.ops.arguments import expect_floating
from lightgrad.ops.basics import BuiltinOp, expect_tensor, widened
from lightgrad.tensor import Tensor

Sizes: TypeAlias = "int | Sequence[int]"  # one for all spatial axes, or one for each
Bins: TypeAlias = "int | Sequence[int | None]"  # None keeps a size


def _max_pool(op: str, axes: int, input: Tensor, *settings: Any) -> Any:
    if expect_tensor(op, input).dtype not in dtypes.INTEGERS:
        return max_pool(op, axes, input, *settings)
    *geometry, return_indices = settings
    ranks = (
        input.unique(return_inverse=True)[1] if input.dtype is dtypes.int64 else input
    )  # float64 holds these
    _, places = _max_pool(op, axes, ranks.double(), *geometry, True)
    maxima = input.flatten(-axes).gather(-1, places.flatten(-axes)).reshape(places.shape)
    return (maxima, places) if return_indices else maxima


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of (batch, channels, length). See `max_pool2d`."""
    return _max_pool(
        "max_pool1d", 1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of (batch, channels, height, width); the batch axis may be left out.

    `stride` defaults to `kernel_size`. With `ceil_mode`, a last window may hang over the edge. With
    `return_indices`, the result is also where each maximum lies in its flattened channel.
    """
    return _max_pool(
        "max_pool2d", 2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of (batch, channels, depth, height, width). See `max_pool2d`."""
    return _max_pool(
        "max_pool3d", 3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of (batch, channels, length), placed as in `max_pool2d`."""
    return avg_pool("avg_pool1d", 1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of (batch, channels, height, width), placed as in `max_pool2d`."""
    return avg_pool(
        "avg_pool2d", 2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of (batch, channels, depth, height, width), placed as in `max_pool2d`."""
    return avg_pool(
        "avg_pool3d", 3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def adaptive_max_pool1d(input: Tensor, output_size: Bins, return_indices: bool = False) -> Any:
    """The maxima over `output_size` bins of (batch, channels, length)."""
    return adaptive_max_pool("adaptive_max_pool1d", 1, input, output_size, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: Bins, return_indices: bool = False) -> Any:
    """The maxima over `output_size` bins of (batch, channels, height, width). None keeps a size."""
    return adaptive_max_pool("adaptive_max_pool2d", 2, input, output_size, return_indices)


def adaptive_max_pool3d(input: Tensor, output_size: Bins, return_indices: bool = False) -> Any:
    """The maxima over `output_size` bins of (batch, channels, depth, height, width). None keeps a size."""
    return adaptive_max_pool("adaptive_max_pool3d", 3, input, output_size, return_indices)


def adaptive_avg_pool1d(input: Tensor, output_size: Bins) -> Tensor:
    """The means over `output_size` bins of (batch, channels, length)."""
    return adaptive_avg_pool("adaptive_avg_pool1d", 1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: Bins) -> Tensor:
    """The means over `output_size` bins of (batch, channels, height, width). None keeps a size."""
    return adaptive_avg_pool("adaptive_avg_pool2d", 2, input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: Bins) -> Tensor:
    """The means over `output_size` bins of (batch, channels, depth, height, width). None keeps a size."""
    return adaptive_avg_pool("adaptive_avg_pool3d", 3, input, output_size)


def _lp_pool(axes: int) -> Callable[..., Tensor]:
    op = f"lp_pool{axes}d"

    def pool(
        input: Tensor,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        """The sum of input ** norm_type over each window, to the power 1 / norm_type."""
        x = widened(expect_floating(op, input))
        if norm_type == 0:
            raise ArgumentError(f"{op}: norm_type must not be 0")
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            norms: Tensor = sign * max_pool(
                op, axes, sign * x.abs(), kernel_size, stride, 0, 1, ceil_mode, False
            )
        else:
            means = avg_pool(op, axes, x**norm_type, kernel_size, stride, 0, ceil_mode, True, None)
            sums = means * math.prod(per_axis(op, "kernel_size", kernel_size, axes, 1))
            norms = sums.masked_fill(sums == 0, 0) ** (1 / norm_type)  # which stops the infinite slope at 0
        return norms.to(input.dtype)

    pool.__name__ = pool.__qualname__ = op
    return pool


class _Unpool(BuiltinOp):
    """Unlike a scatter, it gives a gradient to each of several values for one place, as PyTorch does."""

    @staticmethod
    def forward(ctx: Any, op: str, values: Tensor, places: Tensor, count: int) -> Tensor:
        planes = values.new_zeros((*values.shape[:-1], count))
        ctx.selection = index.elements(op, planes, -1, places)
        return index.put(op, planes, ctx.selection, values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None, None]:
        return None, index.take(grad, ctx.selection), None, None


def _max_unpool(axes: int) -> Callable[..., Tensor]:
    op = f"max_unpool{axes}d"

    def unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Zeros, with the maxima back at the indices that pooling gave."""
        lengths = as_batch(op, input, axes).shape[2:]
        expect_shape(op, "indices", expect_tensor(op, indices), input.shape)
        kernel, hops = (
            per_axis(op, "kernel_size", kernel_size, axes, 1),
            per_axis(op, "stride", stride or kernel_size, axes, 1),
        )
        geometry = zip(lengths, kernel, hops, per_axis(op, "padding", padding, axes, 0), strict=True)
        size = [(n - 1) * hop + k - 2 * width for n, k, hop, width in geometry]
        wanted = (
            size
            if output_size is None
            else list(output_size[2:] if len(output_size) == axes + 2 else output_size)
        )
        if len(wanted) != axes or any(
            abs(a - b) >= hop or a < 0 for a, b, hop in zip(wanted, size, hops, strict=True)
        ):
            raise ShapeError(f"{op}: the output's size must be within a stride of {size}, got {wanted}")
        return _Unpool.apply(op, input.flatten(-axes), indices.flatten(-axes), math.prod(wanted)).unflatten(
            -1, wanted
        )

    unpool.__name__ = unpool.__qualname__ = op
    return unpool


lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
