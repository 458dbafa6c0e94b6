"""Convolutions, as a matrix product of the weight with the input's windows."""

from __future__ import annotations

import math

from lightgrad._core.ops.slicing import cat
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.nn.functional._checks import expect_shape
from lightgrad.nn.functional._windows import (
    Im2Col,
    Sizes,
    Slide,
    Windows,
    as_batch,
    batch_first,
    per_axis,
    plan_windows,
)
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.tensor import Tensor

# The most elements of columns that are made at once. On the CPU they are to stay in the last-level cache.
_CPU_COLUMNS, _GPU_COLUMNS = 1 << 22, 1 << 28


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


def _check_operands(op: str, axes: int, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> None:
    if expect_tensor(op, weight).ndim != axes + 2 or 0 in weight.shape[2:]:
        raise ShapeError(f"{op}: the weight must be (out, in / groups, *kernel), got {tuple(weight.shape)}")
    if groups < 1 or len(weight) % groups:
        raise ShapeError(f"{op}: {len(weight)} output channels do not divide into {groups} groups")
    if x.shape[1] != weight.shape[1] * groups:
        raise ShapeError(
            f"{op}: weight {tuple(weight.shape)} with groups={groups} needs {weight.shape[1] * groups} input "
            f"channels, got {x.shape[1]}"
        )
    expect_shape(op, "the bias", bias, weight.shape[:1])
    for role, operand in (("weight", weight), ("bias", bias)):
        if operand is not None and operand.dtype is not x.dtype:
            raise DTypeError(f"{op}: the input is {x.dtype}, but the {role} is {operand.dtype}")


def _correlate(x: Tensor, filters: Tensor, bias: Tensor | None, windows: Windows) -> Tensor:
    """`filters` is (out, in * taps), or with groups (groups, out / groups, in / groups * taps)."""
    *groups, outputs, inner = filters.shape
    columns = Im2Col.apply(x, windows, 0).reshape(*groups, inner, math.prod(windows.positions) * len(x))
    out = filters @ columns
    if bias is not None:
        out.add_(bias.reshape(*groups, outputs, 1))
    return batch_first(out.reshape(math.prod(groups) * outputs, *windows.positions, len(x)))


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
    _check_operands(op, axes, x, weight, bias, groups)
    kernel = tuple(weight.shape[2:])
    strides, dilations = per_axis(op, "stride", stride, axes, 1), per_axis(op, "dilation", dilation, axes, 1)
    before, after = zip(*padding_pairs(op, padding, kernel, strides, dilations), strict=True)
    windows = plan_windows(op, tuple(map(Slide, x.shape[2:], kernel, strides, dilations, before, after)))

    x, weight, bias = widened(x), widened(weight), None if bias is None else widened(bias)
    filters = weight.flatten(1) if groups == 1 else weight.flatten(1).unflatten(0, (groups, -1))
    per_sample = x.shape[1] * windows.tap_count * math.prod(windows.positions)
    samples = max((_CPU_COLUMNS if x.device.type == "cpu" else _GPU_COLUMNS) // max(per_sample, 1), 1)
    if len(x) <= samples or per_sample == 0:
        out = _correlate(x, filters, bias, windows)
    else:
        out = cat([_correlate(part, filters, bias, windows) for part in x.split(samples)])
    return (out if out.ndim == input.ndim else out.squeeze(0)).to(input.dtype)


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
