"""Launches kernels/softmax.cu."""

from __future__ import annotations

from lightgrad.cuda._launch import PACKS_OR_ELEMENTS, Kernel, block_each
from lightgrad.cuda._views import View, pack_lanes

_softmax = Kernel("softmax.cu", "softmax", PACKS_OR_ELEMENTS)
_softmax_backward = Kernel("softmax.cu", "softmax_backward", PACKS_OR_ELEMENTS)


def _launch_on_rows(kernel: Kernel, log: bool, *matrices: View) -> None:
    (rows, columns), dtype = matrices[0].shape, matrices[0].dtype
    lanes = pack_lanes(dtype, columns, *matrices)
    kernel[dtype, lanes](block_each(rows, columns // lanes), *matrices, rows, columns, log)


def softmax(out: View, x: View, log: bool) -> None:
    _launch_on_rows(_softmax, log, out, x)


def softmax_backward(grad_x: View, grad_out: View, out: View, log: bool) -> None:
    _launch_on_rows(_softmax_backward, log, grad_x, grad_out, out)
