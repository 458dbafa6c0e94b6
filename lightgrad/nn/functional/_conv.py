"""Convolutions and their transposes."""

from __future__ import annotations

import math
from typing import Any, cast

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.conv import convolve
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.nn.functional._windows import Sizes, as_batch, per_axis
from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Tensor


def padding_pairs(
    op: str, padding: Sizes | str, kernel: tuple[int, ...], stride: tuple[int, ...], dilation: tuple[int, ...]
) -> list[tuple[int, int]]:
    """The padding before and after each spatial axis."""
    if not isinstance(padding, str):
        return [(width, width) for width in per_axis(op, "padding", padding, len(kernel), 0)]
    if padding == "valid":
        return [(0, 0)] * len(kernel)
    if padding != "same":
        raise ArgumentError(f"{op}: padding must be 'valid', 'same' or integers, got {padding!r}")
    if max(stride) > 1:
        raise ArgumentError(f"{op}: padding='same' needs a stride of 1, got {stride}")
    totals = [step * (size - 1) for size, step in zip(kernel, dilation, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def _digits(x: Tensor, base: int, count: int) -> list[Tensor]:
    """The lowest digits of integers, in float64."""
    digits, rest = [], x.long()
    for _ in range(count):
        digits.append((rest % base).double())
        rest = rest // base
    return digits


def _convolve_any_type(op: str, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """Integers are multiplied digit by digit, in a base whose sums float64 holds exactly, and so wrap."""
    if x.dtype.is_floating_point or x.dtype is dtypes.bool_:
        return convolve(op, x, weight, bias, *settings)
    for role, operand in (("weight", weight), ("bias", bias)):
        if operand is not None and expect_tensor(op, operand).dtype is not x.dtype:
            raise DTypeError(f"{op}: the {role} is {operand.dtype}, but the input is {x.dtype}")
    bits = (52 - expect_tensor(op, weight).numel().bit_length()) // 2
    base, count = 1 << bits, math.ceil(8 * x.dtype.itemsize / bits)
    pixels, filters = _digits(x, base, count), _digits(weight, base, count)
    addends = [None] * count if bias is None else _digits(bias, base, count)
    total: Any = 0
    for place in reversed(range(count)):
        total = total * base
        for low in range(place + 1):
            addend = None if low else addends[place]
            total = total + convolve(op, pixels[low], filters[place - low], addend, *settings).long()
    return cast(Tensor, total).to(x.dtype)


def _convolve(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    op = f"conv{axes}d"
    x = as_batch(op, input, axes)
    if expect_tensor(op, weight).ndim != axes + 2:
        raise ShapeError(f"{op}: the weight must be (out, in / groups, *kernel), got {tuple(weight.shape)}")
    strides, dilations = per_axis(op, "stride", stride, axes, 1), per_axis(op, "dilation", dilation, axes, 1)
    pairs = padding_pairs(op, padding, weight.shape[2:], strides, dilations)
    out = _convolve_any_type(op, x, weight, bias, strides, tuple(pairs), dilations, groups, False)
    return out if x is input else out.squeeze(0)


def _convolve_transposed(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    op = f"conv_transpose{axes}d"
    x = as_batch(op, input, axes)
    strides, dilations = per_axis(op, "stride", stride, axes, 1), per_axis(op, "dilation", dilation, axes, 1)
    extras = per_axis(op, "output_padding", output_padding, axes, 0)
    if any(extra >= max(steps) for extra, *steps in zip(extras, strides, dilations, strict=True)):
        raise ArgumentError(
            f"{op}: output_padding {extras} must be smaller than stride {strides} or dilation {dilations}"
        )
    widths = per_axis(op, "padding", padding, axes, 0)
    pairs = tuple([(width, width - extra) for width, extra in zip(widths, extras, strict=True)])
    out = _convolve_any_type(op, x, weight, bias, strides, pairs, dilations, groups, True)
    return out if x is input else out.squeeze(0)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates input (batch, in, length) with weight (out, in / groups, kernel). See `conv2d`."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates input (batch, in, height, width) with weight (out, in / groups, *kernel).

    The batch axis may be left out. `padding` is a number of zeros for each side, "valid" or "same".
    """
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates input (batch, in, depth, height, width) with its weight. See `conv2d`."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The adjoint of `conv1d`, with weight (in, out / groups, kernel). See `conv_transpose2d`."""
    return _convolve_transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The adjoint of `conv2d`, with weight (in, out / groups, *kernel).

    An axis of n pixels gives (n - 1) * stride + dilation * (kernel - 1) + 1 - 2 * padding + output_padding.
    """
    return _convolve_transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The adjoint of `conv3d`, with weight (in, out / groups, *kernel). See `conv_transpose2d`."""
    return _convolve_transposed(3, input, weight, bias, stride, padding, output_padding, groups, dilation)
