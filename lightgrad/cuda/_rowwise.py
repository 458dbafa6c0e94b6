"""Launches the kernels for RMSNorm, LayerNorm, SwiGLU and softmax."""

from __future__ import annotations

from lightgrad.cuda._launch import PACKS_OR_ELEMENTS, Kernel, block_each, thread_each
from lightgrad.cuda._memory import empty
from lightgrad.cuda._reduce import SUM, reduce
from lightgrad.cuda._views import View, pack_lanes, wide

# How many blocks share the rows when each keeps a sum for the weight's gradient: enough to fill a GPU, and
# few enough for their sums to stay in its second-level cache.
WEIGHT_SUMS = 512

_rms_norm = Kernel("norms.cu", "rms_norm", PACKS_OR_ELEMENTS)
_rms_norm_backward = Kernel("norms.cu", "rms_norm_backward", PACKS_OR_ELEMENTS)
_swiglu = Kernel("swiglu.cu", "swiglu", PACKS_OR_ELEMENTS)
_swiglu_backward = Kernel("swiglu.cu", "swiglu_backward", PACKS_OR_ELEMENTS)
_softmax = Kernel("softmax.cu", "softmax", PACKS_OR_ELEMENTS)
_softmax_backward = Kernel("softmax.cu", "softmax_backward", PACKS_OR_ELEMENTS)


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


def _launch_on_packs(kernel: Kernel, *matrices: View) -> None:
    (rows, columns), dtype = matrices[0].shape, matrices[0].dtype
    lanes = pack_lanes(dtype, columns, *matrices)
    kernel[dtype, lanes](thread_each(rows * columns // lanes), *matrices, rows, columns // lanes)


def swiglu(out: View, gate: View, up: View) -> None:
    _launch_on_packs(_swiglu, out, gate, up)


def swiglu_backward(grad_gate: View, grad_up: View, grad_out: View, gate: View, up: View) -> None:
    _launch_on_packs(_swiglu_backward, grad_gate, grad_up, grad_out, gate, up)


def _launch_on_rows(kernel: Kernel, log: bool, *matrices: View) -> None:
    (rows, columns), dtype = matrices[0].shape, matrices[0].dtype
    lanes = pack_lanes(dtype, columns, *matrices)
    kernel[dtype, lanes](block_each(rows, columns // lanes), *matrices, rows, columns, log)


def softmax(out: View, x: View, log: bool) -> None:
    _launch_on_rows(_softmax, log, out, x)


def softmax_backward(grad_x: View, grad_out: View, out: View, log: bool) -> None:
    _launch_on_rows(_softmax_backward, log, grad_x, grad_out, out)
