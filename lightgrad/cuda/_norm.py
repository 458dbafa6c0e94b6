"""Launches kernels/norm.cu."""

from __future__ import annotations

from lightgrad.cuda._launch import PACKS_OR_ELEMENTS, Kernel, block_each
from lightgrad.cuda._memory import empty
from lightgrad.cuda._reduce import SUM, reduce
from lightgrad.cuda._views import View, pack_lanes, wide

# How many blocks share the rows when each keeps a sum for the weight's gradient: enough to fill a GPU, and
# few enough for their sums to stay in its second-level cache.
WEIGHT_SUMS = 512

_rms_norm = Kernel("norm.cu", "rms_norm", PACKS_OR_ELEMENTS)
_rms_norm_backward = Kernel("norm.cu", "rms_norm_backward", PACKS_OR_ELEMENTS)


def rms_norm(
    out: View, inv_rms: View, means: View | None, x: View, weight: View | None, bias: View | None, eps: float
) -> None:
    rows, columns = x.shape
    lanes = pack_lanes(x.dtype, columns, out, x, weight, bias)
    grid = block_each(rows, columns // lanes)
    _rms_norm[x.dtype, lanes](grid, out, inv_rms, means, x, weight, bias, rows, columns, eps)


def rms_norm_backward(
    grad_x: View | None,
    grad_weight: View | None,
    grad_out: View,
    x: View,
    weight: View | None,
    inv_rms: View,
    means: View | None,
) -> None:
    rows, columns = x.shape
    lanes = pack_lanes(x.dtype, columns, grad_x, grad_out, x, weight)
    blocks = rows if grad_weight is None else min(rows, WEIGHT_SUMS)
    sums = None if grad_weight is None else empty((blocks, columns), wide(x.dtype))
    grid = block_each(blocks, columns // lanes)
    _rms_norm_backward[x.dtype, lanes](grid, grad_x, sums, grad_out, x, weight, inv_rms, means, rows, columns)
    if grad_weight is not None and sums is not None:
        reduce(SUM, grad_weight.reshaped(1, columns), sums)
