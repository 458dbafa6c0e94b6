"""Launches kernels/norm.cu."""

from __future__ import annotations

from lightgrad.cuda._launch import FLOATS, PACKS_OR_ELEMENTS, Kernel, block_each
from lightgrad.cuda._reduce import SUM, reduce
from lightgrad.cuda._steps import empty
from lightgrad.cuda._views import View, pack_lanes, wide

# How many blocks share the rows when each keeps a sum for the weight's gradient: enough to fill a GPU, and
# few enough for their sums to stay in its second-level cache.
WEIGHT_SUMS = 512

_rms_norm = Kernel("norm.cu", "rms_norm", PACKS_OR_ELEMENTS)
_rms_norm_backward = Kernel("norm.cu", "rms_norm_backward", PACKS_OR_ELEMENTS)
_channel_norm = Kernel("norm.cu", "channel_norm", [(dtype,) for dtype in FLOATS])
_channel_norm_backward = Kernel("norm.cu", "channel_norm_backward", [(dtype,) for dtype in FLOATS])


def rms_norm(
    out: View,
    x_copy: View | None,
    inv_rms: View,
    means: View | None,
    x: View,
    weight: View | None,
    bias: View | None,
    eps: float,
) -> None:
    rows, columns = x.shape
    lanes = pack_lanes(x.dtype, columns, out, x_copy, x, weight, bias)
    grid = block_each(rows, columns // lanes)
    _rms_norm[x.dtype, lanes](grid, out, x_copy, inv_rms, means, x, weight, bias, rows, columns, eps)


def rms_norm_backward(
    grad_x: View | None,
    grad_weight: View | None,
    grad_bias: View | None,
    grad_out: View,
    x: View,
    weight: View | None,
    inv_rms: View,
    means: View | None,
) -> None:
    rows, columns = x.shape
    if grad_bias is not None:  # first, since grad_x may take grad_out's place
        reduce(SUM, grad_bias.reshaped(1, columns), grad_out)
    lanes = pack_lanes(x.dtype, columns, grad_x, grad_out, x, weight)
    blocks = rows if grad_weight is None else min(rows, WEIGHT_SUMS)
    sums = None if grad_weight is None else empty((blocks, columns), wide(x.dtype))
    grid = block_each(blocks, columns // lanes)
    _rms_norm_backward[x.dtype, lanes](grid, grad_x, sums, grad_out, x, weight, inv_rms, means, rows, columns)
    if grad_weight is not None and sums is not None:
        reduce(SUM, grad_weight.reshaped(1, columns), sums)


def channel_norm(
    out: View | None,
    statistics: View,
    running_mean: View | None,
    running_var: View | None,
    x: View,
    weight: View | None,
    bias: View | None,
    groups: int,
    frozen: bool,
    momentum: float,
    eps: float,
) -> None:
    sets = statistics.shape[1]
    arrays = out, statistics, running_mean, running_var, x, weight, bias
    _channel_norm[x.dtype](block_each(sets, x.size // sets), *arrays, *x.shape, groups, frozen, momentum, eps)


def channel_norm_backward(
    grad_x: View | None,
    grad_weight: View | None,
    grad_bias: View | None,
    grad_out: View,
    x: View,
    weight: View | None,
    statistics: View,
    groups: int,
    frozen: bool,
) -> None:
    batch, channels, _ = x.shape
    sets = statistics.shape[1]
    weight_sums, bias_sums = (empty((batch if groups else 1, channels), statistics.dtype) for _ in range(2))
    arrays = grad_x, weight_sums, bias_sums, grad_out, x, weight, statistics
    _channel_norm_backward[x.dtype](
        block_each(sets, x.size // weight_sums.size), *arrays, *x.shape, groups, frozen
    )
    for gradient, sums in ((grad_weight, weight_sums), (grad_bias, bias_sums)):
        if gradient is not None:
            reduce(SUM, gradient.reshaped(1, channels), sums)
