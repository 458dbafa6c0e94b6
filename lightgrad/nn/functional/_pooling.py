"""Maxima and means over windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.elementwise import where
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.interop.data import tensor
from lightgrad.nn.functional._windows import (
    Col2Im,
    Im2Col,
    Sizes,
    Slide,
    Windows,
    as_batch,
    batch_first,
    batch_last,
    per_axis,
    plan_windows,
)
from lightgrad.ops.arguments import expect_floating
from lightgrad.ops.basics import BuiltinOp, widened
from lightgrad.ops.creation import arange
from lightgrad.ops.shapes import stack
from lightgrad.tensor import Tensor


def _rounded_up(slide: Slide) -> Slide:
    """Makes room for one more window, if something is left over and the window would meet the input."""
    left_over = (slide.padded_length - slide.span) % slide.stride
    if left_over and slide.positions * slide.stride < slide.before + slide.length:
        return slide._replace(after=slide.after + slide.stride - left_over)
    return slide


def _slides(
    op: str, x: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil: bool
) -> tuple[Slide, ...]:
    size = expect_floating(op, x).shape[2:]
    if 0 in size:
        raise ShapeError(f"{op}: there is nothing to pool in size {tuple(size)}")
    kernel = per_axis(op, "kernel_size", kernel_size, len(size), 1)
    strides = kernel if stride in (None, (), []) else per_axis(op, "stride", stride, len(size), 1)
    widths = per_axis(op, "padding", padding, len(size), 0)
    if any(2 * width > taps for width, taps in zip(widths, kernel, strict=True)):
        raise ArgumentError(f"{op}: padding {widths} must be at most half of kernel_size {kernel}")
    slides = map(
        Slide, size, kernel, strides, per_axis(op, "dilation", dilation, len(size), 1), widths, widths
    )
    return tuple(map(_rounded_up, slides) if ceil else slides)


def _first_maxima(
    columns: Tensor, maxima: Tensor, size: Sequence[int], windows: Windows
) -> tuple[Tensor, Tensor]:
    """Where in the flattened image each tap lies, and where each window's first maximum (or NaN) does."""
    count = math.prod(size)
    dtype = dtypes.float32 if count <= 2**24 else dtypes.float64  # floats have the vectorised minimum
    image = arange(count, dtype=dtype, device=columns.device).reshape(1, 1, *size)
    places = Im2Col.apply(image, windows, math.inf)
    is_maximum = (columns == maxima) | columns.isnan()
    return places, where(is_maximum, places, math.inf).amin(1, keepdim=True)


class MaxPool(BuiltinOp):
    """The gradient of a window goes to its first maximum, which is sought only once it is needed."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, windows: Windows, with_indices: bool) -> Any:
        columns = Im2Col.apply(x, windows, -math.inf)
        maxima = columns.amax(1, keepdim=True)
        ctx.size, ctx.windows = x.shape[2:], windows
        ctx.save_for_backward(columns, maxima)
        values = maxima.squeeze(1).permute(-1, *range(x.ndim - 1)).clone()  # never a view of what is saved
        if not with_indices:
            return values
        _, winners = _first_maxima(columns, maxima, ctx.size, windows)
        return values, batch_first(winners.squeeze(1)).long()

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *indices_grad: Tensor) -> tuple[Tensor, None, None]:
        columns, maxima = ctx.saved_tensors
        places, winners = _first_maxima(columns, maxima, ctx.size, ctx.windows)
        routed = where(places == winners, batch_last(grad).contiguous().unsqueeze(1), 0)
        return Col2Im.apply(routed, ctx.windows), None, None


def _max_pool(op: str, axes: int, input: Tensor, return_indices: bool, *geometry: Any) -> Any:
    x = as_batch(op, input, axes)
    pooled = MaxPool.apply(x, plan_windows(op, _slides(op, x, *geometry)), return_indices)
    if x is input:
        return pooled
    return tuple(part.squeeze(0) for part in pooled) if return_indices else pooled.squeeze(0)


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
        "max_pool1d", 1, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode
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
        "max_pool2d", 2, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode
    )


def _window_lengths(slide: Slide, count_padding: bool) -> list[int]:
    """How many elements count in each window. The room that `ceil_mode` adds never does."""
    margin = slide.before if count_padding else 0
    starts = (position * slide.stride - slide.before for position in range(slide.positions))
    return [min(start + slide.kernel, slide.length + margin) - max(start, -margin) for start in starts]


def _avg_pool(
    op: str, axes: int, input: Tensor, count_padding: bool, divisor: int | None, *geometry: Any
) -> Tensor:
    x = as_batch(op, input, axes)
    slides = _slides(op, x, *geometry)
    if divisor == 0:
        raise ArgumentError(f"{op}: divisor_override must not be 0")
    sums = batch_first(Im2Col.apply(widened(x), plan_windows(op, slides), 0).sum(1))
    if sums.numel() == 0:  # no lengths to list, however many windows there are
        return (sums if x is input else sums.squeeze(0)).to(x.dtype)
    lengths = np.ix_(*(_window_lengths(slide, count_padding) for slide in slides))
    means = sums / (divisor or tensor(math.prod(lengths), sums.dtype, device=x.device))
    return (means if x is input else means.squeeze(0)).to(x.dtype)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of (batch, channels, length). See `avg_pool2d`."""
    return _avg_pool(
        "avg_pool1d", 1, input, count_include_pad, None, kernel_size, stride, padding, 1, ceil_mode
    )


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
    geometry = (kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool("avg_pool2d", 2, input, count_include_pad, divisor_override, *geometry)


def _bin_means(x: Tensor, axis: int, bins: int) -> Tensor:
    length = x.shape[axis]
    if bins == 0:
        return x.narrow(axis, 0, 0).clone()
    if length % bins == 0:
        return x.unflatten(axis, (bins, length // bins)).mean(axis + 1)
    edges = arange(bins + 1) * length
    firsts, lasts = edges[:-1] // bins, (edges[1:] - 1) // bins
    if bins > length:  # each holds one element or two, and there may be too many for a loop
        return x.index_select(axis, firsts) / 2 + x.index_select(axis, lasts) / 2
    bounds = zip(firsts.tolist(), lasts.tolist(), strict=True)
    return stack([x.narrow(axis, first, last + 1 - first).mean(axis) for first, last in bounds], axis)


def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """The means over a grid of `output_size` bins of (batch, channels, height, width). None keeps a size."""
    op = "adaptive_avg_pool2d"
    size = as_batch(op, expect_floating(op, input), 2).shape[2:]
    if 0 in size:
        raise ShapeError(f"{op}: there is nothing to pool in size {tuple(size)}")
    if isinstance(output_size, Sequence) and len(output_size) == 2:
        output_size = [kept if bins is None else bins for bins, kept in zip(output_size, size, strict=True)]
    rows, columns = per_axis(op, "output_size", cast("Sizes", output_size), 2, 0)
    out = input.new_empty(*input.shape[:-2], rows, columns)  # first, so that an absurd size fails at once
    return out.copy_(_bin_means(_bin_means(widened(input), input.ndim - 1, columns), input.ndim - 2, rows))
