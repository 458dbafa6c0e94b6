"""One direction of one LSTM or GRU layer, as one op and in ordinary ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lightgrad._core.ops.matmul import linear
from lightgrad._core.ops.recurrent import run_steps, run_steps_backward
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad.ops.arguments import check_alike, expect_floating
from lightgrad.ops.basics import BuiltinOp, widened
from lightgrad.ops.composed import composed_gradients
from lightgrad.ops.shapes import stack
from lightgrad.tensor import Tensor


class Weights(NamedTuple):
    """The fields are the stems of the parameters' names."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None
    weight_hr: Tensor | None = None


def _lstm_step(weights: Weights, from_input: Tensor, hidden: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
    n = memory.shape[-1]
    scores = from_input + linear(hidden, weights.weight_hh, weights.bias_hh)
    gates = scores.sigmoid()  # one call for three gates is cheaper than leaving out the candidate
    admit, keep, emit = gates[:, :n], gates[:, n : 2 * n], gates[:, 3 * n :]
    memory = keep * memory + admit * scores[:, 2 * n : 3 * n].tanh()
    hidden = emit * memory.tanh()
    return hidden if weights.weight_hr is None else linear(hidden, weights.weight_hr), memory


def _gru_step(weights: Weights, from_input: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
    n = hidden.shape[-1]
    scores = linear(hidden, weights.weight_hh, weights.bias_hh)
    gates = (from_input[:, : 2 * n] + scores[:, : 2 * n]).sigmoid()
    reset, keep = gates[:, :n], gates[:, n:]
    candidate = (from_input[:, 2 * n :] + reset * scores[:, 2 * n :]).tanh()
    return (candidate + keep * (hidden - candidate),)


def _composed(
    reverse: bool, x: Tensor, hidden: Tensor, memory: Tensor | None, *parts: Any
) -> Sequence[Tensor]:
    weights, order = Weights(*parts), slice(None, None, -1 if reverse else 1)
    state: tuple[Tensor, ...] = (hidden,) if memory is None else (hidden, memory)
    step: Any = _gru_step if memory is None else _lstm_step
    outputs = []
    for from_input in linear(x, weights.weight_ih, weights.bias_ih).unbind()[order]:
        state = step(weights, from_input, *state)
        outputs.append(state[0])
    return stack(outputs[order]), *state


class Recurrent(BuiltinOp):
    """`_composed` without a projection. Only the products with the hidden state stay inside the time loop."""

    @staticmethod
    def forward(
        ctx: Any, reverse: bool, x: Tensor, hidden: Tensor, memory: Tensor | None, *parts: Any
    ) -> Any:
        weights, is_lstm = Weights(*parts), memory is not None
        from_input = linear(x, weights.weight_ih, weights.bias_ih)
        gates, hiddens, memories = run_steps(
            is_lstm, reverse, from_input, weights.weight_hh, weights.bias_hh, hidden, memory
        )
        ctx.reverse = reverse
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(gates, hiddens, memories, x, hidden, memory, *parts)
        outputs, last = (hiddens[:-1], 0) if reverse else (hiddens[1:], -1)
        results = (outputs, hiddens[last], memories[last]) if is_lstm else (outputs, hiddens[last])
        return tuple(result.clone() for result in results)  # the caller may write to them

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Sequence[Tensor | None]:
        gates, hiddens, memories, *operands = ctx.saved_tensors
        if is_grad_enabled():
            return composed_gradients(_composed, (ctx.reverse, *operands), ctx.needs_input_grad, grads)
        x, hidden, memory, *parts = operands
        weights, is_lstm = Weights(*parts), memory is not None
        before = hiddens[1:] if ctx.reverse else hiddens[:-1]
        zeros = hidden.new_zeros(hidden.shape)
        grad_out, grad_hidden, grad_memory = (zeros if grad is None else grad for grad in (*grads, None)[:3])
        grad_gates, grad_scores, grad_hidden, carried = run_steps_backward(
            is_lstm, ctx.reverse, gates, weights.weight_hh, hiddens, memories, grad_out.expand(before.shape),
            grad_hidden, grad_memory,
        )  # fmt: skip
        _, wants_x, _, _, wants_ih, wants_hh, wants_bias_ih, wants_bias_hh, _ = ctx.needs_input_grad
        of_gates, of_scores = grad_gates.flatten(0, 1), grad_scores.flatten(0, 1)
        grad_bias_ih = of_gates.sum(0) if wants_bias_ih or wants_bias_hh else None
        grad_bias_hh = grad_bias_ih if is_lstm or not wants_bias_hh else of_scores.sum(0)
        return (
            None,
            grad_gates @ weights.weight_ih if wants_x else None,
            grad_hidden if is_lstm else grad_hidden + carried,
            carried if is_lstm else None,
            of_gates.T @ x.flatten(0, 1) if wants_ih else None,
            of_scores.T @ before.flatten(0, 1) if wants_hh else None,
            grad_bias_ih if wants_bias_ih else None,
            grad_bias_hh if wants_bias_hh else None,
            None,
        )


def recurrent(op: str, x: Tensor, state: Sequence[Tensor], weights: Weights, reverse: bool) -> list[Tensor]:
    """All outputs, then the last state, for x (steps, batch, features).

    The state is an LSTM's (hidden, memory) or a GRU's (hidden,), each (batch, units).
    """
    given = (expect_floating(op, x), *(*state, None)[:2], *weights)
    for part in given[1:]:
        if part is not None:
            check_alike(op, x, part)
    operands = [part if part is None else widened(part) for part in given]
    is_fused = weights.weight_hr is None and len(x) > 1  # a single step does not repay packing the weight
    run: Any = Recurrent.apply if is_fused else _composed
    return [result.to(x.dtype) for result in run(reverse, *operands)]
