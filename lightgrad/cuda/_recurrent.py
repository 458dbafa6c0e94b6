"""The time loops of LSTM and GRU layers: a product and a kernel of kernels/recurrent.cu for each step."""

from __future__ import annotations

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._launch import Kernel, thread_each
from lightgrad.cuda._matmul import gemm
from lightgrad.cuda._steps import empty
from lightgrad.cuda._views import View

_cell = Kernel("recurrent.cu", "cell", [(dtypes.float32,), (dtypes.float64,)])
_cell_backward = Kernel("recurrent.cu", "cell_backward", [(dtypes.float32,), (dtypes.float64,)])


def _at(sequence: View, step: int) -> View:
    one = sequence.narrowed(0, step, step + 1)
    return one._replace(shape=one.shape[1:], strides=one.strides[1:])


def recurrent(
    is_lstm: bool, weight: View, bias: View | None, gates: View, hidden: View, memory: View
) -> None:
    _, batch, units = hidden.shape
    scores = empty(gates.shape[1:], gates.dtype)
    for step in range(gates.shape[0]):
        gemm(scores, _at(hidden, step), weight.transposed(), bias=bias)
        _cell[gates.dtype](
            thread_each(batch * units), is_lstm, _at(gates, step), _at(hidden, step + 1),
            _at(memory, step + 1), scores, _at(memory if is_lstm else hidden, step), batch, units,
        )  # fmt: skip


def recurrent_backward(
    grad_out: View,
    grad_gates: View,
    grad_scores: View,
    grad_hidden: View,
    carried: View,
    is_lstm: bool,
    *problem: View,
) -> None:
    weight, gates, hidden, memory = problem
    _, batch, units = hidden.shape
    for step in reversed(range(gates.shape[0])):
        _cell_backward[gates.dtype](
            thread_each(batch * units), is_lstm, _at(grad_gates, step), _at(grad_scores, step), carried,
            _at(grad_out, step), grad_hidden, _at(gates, step), _at(memory, step + 1),
            _at(memory if is_lstm else hidden, step), batch, units,
        )  # fmt: skip
        gemm(grad_hidden, _at(grad_scores, step), weight)
