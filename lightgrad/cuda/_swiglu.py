"""Launches kernels/swiglu.cu."""

from __future__ import annotations

from lightgrad.cuda._launch import PACKS_OR_ELEMENTS, Kernel, thread_each
from lightgrad.cuda._views import View, pack_lanes

_swiglu = Kernel("swiglu.cu", "swiglu", PACKS_OR_ELEMENTS)
_swiglu_backward = Kernel("swiglu.cu", "swiglu_backward", PACKS_OR_ELEMENTS)


def _launch_on_packs(kernel: Kernel, *matrices: View) -> None:
    (rows, columns), dtype = matrices[0].shape, matrices[0].dtype
    lanes = pack_lanes(dtype, columns, *matrices)
    kernel[dtype, lanes](thread_each(rows * columns // lanes), *matrices, rows, columns // lanes)


def swiglu(out: View, gate: View, up: View) -> None:
    _launch_on_packs(_swiglu, out, gate, up)


def swiglu_backward(grad_gate: View, grad_up: View, grad_out: View, gate: View, up: View) -> None:
    _launch_on_packs(_swiglu_backward, grad_gate, grad_up, grad_out, gate, up)
