"""Convolutions, as products of the weight with the windows of a bounded number of pixels at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._elementwise import copied, copy, fill
from lightgrad.cuda._launch import Kernel, Variant, struct, thread_each
from lightgrad.cuda._matmul import gemm
from lightgrad.cuda._reduce import SUM, reduce
from lightgrad.cuda._steps import empty
from lightgrad.cuda._views import Sizes, View, wide

MOST_COLUMN_ELEMENTS = 1 << 26

_WIDE: list[Variant] = [(dtypes.float32,), (dtypes.float64,)]
_SLIDE = struct(integers="size positions taps stride dilation padding")
_unfold = Kernel("conv.cu", "unfold", _WIDE, Slide=_SLIDE)
_place_pixels = Kernel("conv.cu", "place_pixels", _WIDE)


class ConvSettings(NamedTuple):
    slides: Sequence[Sequence[int]]  # the stride, dilation and padding of each spatial axis
    groups: int


def _settings(*fields: Any) -> ConvSettings:
    return ConvSettings([*zip(*fields[:3], strict=True)], fields[3])


def _pixel_ranges(target: View, rows: int) -> Iterator[range]:
    """Runs of the pixels of all images, for matrices of so many rows."""
    pixels, most = target.size // target.shape[1], max(MOST_COLUMN_ELEMENTS // max(rows, target.shape[1]), 1)
    return (range(first, min(first + most, pixels)) for first in range(0, pixels, most))


def _windows(
    source: View, target: View, kernel: Sizes, settings: ConvSettings, pixels: range, backward: bool = False
) -> View:
    """(groups, a group's channels * taps, pixels), in the wide type."""
    axes = zip(source.shape[2:], target.shape[2:], kernel, settings.slides, strict=True)
    slides = [(1, 1, 1, 1, 1, 0)] * (3 - len(kernel)) + [(*sizes, *slide) for *sizes, slide in axes]
    channels, groups = source.shape[1], settings.groups
    columns = empty((groups, channels // groups * math.prod(kernel), len(pixels)), wide(source.dtype))
    launch = _unfold[columns.dtype]
    launch(thread_each(columns.size), columns, source, channels, *slides, backward, pixels.start, len(pixels))
    return columns


def _correlate(
    target: View, source: View, weight: View, bias: View | None, settings: ConvSettings, backward: bool
) -> None:
    if target.size == 0:
        return
    groups, kernel, dtype = settings.groups, weight.shape[2:], wide(target.dtype)
    channels, plane, taps = target.shape[1], math.prod(target.shape[2:]), math.prod(kernel)
    filters = weight.reshaped(groups, weight.shape[0] // groups, weight.shape[1], taps)
    if backward:
        shape, strides = ((g, b, a, t) for g, a, b, t in (filters.shape, filters.strides))
        filters = filters._replace(shape=shape, strides=strides)
    filters = copied(filters, dtype).reshaped(groups, channels // groups, source.shape[1] // groups * taps)
    for pixels in _pixel_ranges(target, source.shape[1] * taps):
        sums = empty((groups, channels // groups, len(pixels)), dtype)
        gemm(sums, filters, _windows(source, target, kernel, settings, pixels, backward))
        _place_pixels[dtype](
            thread_each(sums.size), target, sums, bias, channels, plane, pixels.start, len(pixels)
        )


def conv(out: View, x: View, weight: View, bias: View | None, *fields: Any) -> None:
    _correlate(out, x, weight, bias, _settings(*fields), False)


def conv_input_gradient(grad_x: View, grad_out: View, weight: View, bias: View | None, *fields: Any) -> None:
    _correlate(grad_x, grad_out, weight, bias, _settings(*fields), True)


def conv_weight_gradient(
    grad_weight: View, grad_out: View, x: View, grad_bias: View | None, *fields: Any
) -> None:
    settings = _settings(*fields)
    if x.size == 0 or grad_out.size == 0:
        fill(grad_weight, 0)
        return
    groups, channels, kernel = settings.groups, grad_out.shape[1], grad_weight.shape[2:]
    sums = empty((groups, channels // groups, grad_weight.size // channels), wide(x.dtype))
    pointwise = ConvSettings([(1, 1, 0)] * len(kernel), groups)
    for pixels in _pixel_ranges(grad_out, x.shape[1] * math.prod(kernel)):
        grads = _windows(grad_out, grad_out, (1,) * len(kernel), pointwise, pixels)
        windows = _windows(x, grad_out, kernel, settings, pixels)
        gemm(sums, grads, windows.transposed(), beta=float(pixels.start > 0))
    copy(grad_weight, sums.reshaped(*grad_weight.shape))
    if grad_bias is not None:
        reduce(SUM, grad_bias.reshaped(1, channels, *(1,) * len(kernel)), grad_out)
