"""One direction of one recurrent layer, as one op and in ordinary ops.

The input is a matrix with the rows of each step in turn. A packed batch shrinks as its sequences end, so the
steps come in stretches of one batch size. Each stretch moves on only the first rows of the state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from lightgrad._core.dispatch import running_maps
from lightgrad._core.kernels.devices import current_modes
from lightgrad._core.kernels.dtypes import NARROW_FLOATS
from lightgrad._core.ops.matmul import linear
from lightgrad._core.ops.recurrent import run_steps, run_steps_backward
from lightgrad._core.ops.slicing import cat
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad.ops.arguments import check_alike, expect_floating
from lightgrad.ops.basics import BuiltinOp, widened
from lightgrad.ops.composed import composed_gradients
from lightgrad.tensor import Tensor

Stretches: TypeAlias = Sequence[tuple[int, int]]  # (steps, batch)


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


def _elman_step(
    activation: Callable[[Tensor], Tensor], weights: Weights, from_input: Tensor, hidden: Tensor
) -> tuple[Tensor, ...]:
    return (activation(from_input + linear(hidden, weights.weight_hh, weights.bias_hh)),)


STEPS: dict[str, Callable[..., tuple[Tensor, ...]]] = {
    "LSTM": _lstm_step,
    "GRU": _gru_step,
    "RNN_TANH": partial(_elman_step, lambda x: x.tanh()),
    "RNN_RELU": partial(_elman_step, lambda x: x.relu()),
}


def _cut(rows: Tensor, stretches: Stretches, reverse: bool) -> list[Tensor]:
    """Views (steps, batch, features), in the order in which they are visited."""
    parts = rows.split([steps * batch for steps, batch in stretches]) if len(stretches) > 1 else [rows]
    views = [part.unflatten(0, stretch) for part, stretch in zip(parts, stretches, strict=True)]
    return views[::-1] if reverse else views


def _joined(parts: Sequence[Tensor], reverse: bool) -> Tensor:
    """The inverse of `_cut`."""
    rows = [part.flatten(0, -2) for part in (parts[::-1] if reverse else parts)]
    return cat(rows) if len(rows) > 1 else rows[0]


def _moved_on(state: Sequence[Tensor], first_rows: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(state, first_rows, strict=True)
    return [new if len(new) == len(old) else cat([new, old[len(new) :]]) for old, new in pairs]


def _composed(
    mode: str,
    stretches: Stretches,
    reverse: bool,
    x: Tensor,
    hidden: Tensor,
    memory: Tensor | None,
    *parts: Any,
) -> Sequence[Tensor]:
    weights, state, outputs = Weights(*parts), [hidden] if memory is None else [hidden, memory], []
    for stretch in _cut(linear(x, weights.weight_ih, weights.bias_ih), stretches, reverse):
        live: Sequence[Tensor] = [part[: stretch.shape[1]] for part in state]
        for from_input in stretch.unbind()[:: -1 if reverse else 1]:
            live = STEPS[mode](weights, from_input, *live)
            outputs.append(live[0])
        state = _moved_on(state, live)
    return cat(outputs[::-1] if reverse else outputs), *state


class Recurrent(BuiltinOp):
    """`_composed` of an LSTM or a GRU. Only the products with the hidden state stay inside the time loop."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        mode, stretches, reverse, x, hidden, memory, *parts = arguments
        weights, is_lstm = Weights(*parts), mode == "LSTM"
        state, runs, outputs = [hidden, memory] if is_lstm else [hidden], list[Tensor](), []
        for stretch in _cut(linear(x, weights.weight_ih, weights.bias_ih), stretches, reverse):
            live: Any = (*(part[: stretch.shape[1]] for part in state), None)
            run = run_steps(is_lstm, reverse, stretch, weights.weight_hh, weights.bias_hh, *live[:2])
            state = _moved_on(state, [states[0 if reverse else -1] for states in run[1 : 1 + len(state)]])
            outputs.append(run[1][:-1] if reverse else run[1][1:])
            runs += run
        ctx.settings = mode, stretches, reverse
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, hidden, memory, *parts, *runs)
        output = _joined(outputs, reverse)  # copies, since the caller may write to the results
        return output if len(outputs) > 1 else output.clone(), *(part.clone() for part in state)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Sequence[Tensor | None]:
        saved, count = ctx.saved_tensors, 3 + len(Weights._fields)
        operands, runs = saved[:count], [saved[start : start + 3] for start in range(count, len(saved), 3)]
        if is_grad_enabled():
            return composed_gradients(_composed, (*ctx.settings, *operands), ctx.needs_input_grad, grads)
        (mode, stretches, reverse), (x, hidden, _, *parts) = ctx.settings, operands
        weights, is_lstm, zeros = Weights(*parts), mode == "LSTM", hidden.new_zeros(hidden.shape)
        grad_out = zeros.new_zeros(zeros.shape[1]).expand(len(x), -1) if grads[0] is None else grads[0]
        grad_state = [zeros if grad is None else grad for grad in grads[1:]]
        grad_gates, grad_scores, before = [], [], []
        for (gates, hiddens, memories), incoming in zip(
            runs[::-1], _cut(grad_out, stretches, not reverse), strict=True
        ):
            live = [part[: gates.shape[1]] for part in (*grad_state, zeros)[:2]]
            of_gates, of_scores, of_hidden, carried = run_steps_backward(
                is_lstm, reverse, gates, weights.weight_hh, hiddens, memories, incoming, *live
            )
            grad_state = _moved_on(grad_state, (of_hidden, carried) if is_lstm else (of_hidden + carried,))
            grad_gates.append(of_gates)
            grad_scores.append(of_scores)
            before.append(hiddens[1:] if reverse else hiddens[:-1])
        wants_x, _, _, wants_ih, wants_hh, wants_bias_ih, wants_bias_hh, _ = ctx.needs_input_grad[3:]
        of_gates = _joined(grad_gates, not reverse)
        of_scores = of_gates if is_lstm else _joined(grad_scores, not reverse)
        grad_bias_ih = of_gates.sum(0) if wants_bias_ih or wants_bias_hh else None
        grad_bias_hh = grad_bias_ih if is_lstm or not wants_bias_hh else of_scores.sum(0)
        return (
            *(None,) * 3,
            of_gates @ weights.weight_ih if wants_x else None,
            *(*grad_state, None)[:2],
            of_gates.T @ x if wants_ih else None,
            of_scores.T @ _joined(before, not reverse) if wants_hh else None,
            grad_bias_ih if wants_bias_ih else None,
            grad_bias_hh if wants_bias_hh else None,
            None,
        )


def recurrent(
    op: str,
    mode: str,
    x: Tensor,
    state: Sequence[Tensor],
    weights: Weights,
    stretches: Stretches | None = None,
    reverse: bool = False,
) -> list[Tensor]:
    """All outputs and then the last state. Without `stretches`, the state after the one step `x`.

    The state is an LSTM's (hidden, memory) or else (hidden,), each (batch, units).
    """
    given = (expect_floating(op, x), *(*state, None)[:2], *weights)
    operands: Any = given
    is_autocast = bool(current_modes()[1])  # it mixes dtypes; a recurrence is still best done in float32
    if is_autocast or x.dtype in NARROW_FLOATS:
        operands = [part if part is None else widened(part) for part in given]
    checked: Any = operands if is_autocast else given
    for part in checked[1:]:
        if part is not None:
            check_alike(op, checked[0], part)
    if stretches is None:
        weights = Weights(*operands[3:])
        from_input = linear(operands[0], weights.weight_ih, weights.bias_ih)
        results: Any = STEPS[mode](weights, from_input, *operands[1 : 1 + len(state)])
    else:
        # A single step does not repay packing the weight.
        is_fused = mode in ("LSTM", "GRU") and weights.weight_hr is None and len(x) != len(state[0])
        is_fused = is_fused and not running_maps.get()  # `vmap` can batch the parts
        results = (Recurrent.apply if is_fused else _composed)(mode, stretches, reverse, *operands)
    return [result.to(x.dtype) for result in results]
