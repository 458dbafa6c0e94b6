"""Puts an operation's `forward` and `backward` on the tape, as one entry."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lightgrad._core import factories
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad.autograd.function import Function, once_differentiable
from lightgrad.errors import AutogradError
from lightgrad.operations._base import Operation, Shape
from lightgrad.operations._overlap import share_memory
from lightgrad.ops.creation import zeros_like
from lightgrad.tensor import Tensor


@dataclass
class _Call:
    op: Operation
    output_shapes: Sequence[Shape]
    options: dict[str, Any]
    recorded: bool


def record(
    op: Operation, inputs: Sequence[Tensor], output_shapes: Sequence[Shape], options: dict[str, Any]
) -> tuple[Tensor, ...]:
    """Runs `op.forward` into new outputs, each with the dtype of the input at its position."""
    # Bound gradients must fill even if nothing else here needs a gradient.
    has_bound = op.weight_grad is not None or op.bias_grad is not None
    anchor = factories.empty(0, requires_grad=True) if has_bound else None
    tensors = anchor, op.weight, op.bias, *inputs
    recorded = is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)
    call = _Call(op, output_shapes, options, recorded)
    return _entry_named(op.name).apply(call, *tensors)  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=256)
def _entry_named(name: str) -> type[Function]:
    return type(name, (_Entry,), {})


class _Entry(Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, anchor: Any, weight: Any, bias: Any, *inputs: Tensor) -> Any:
        op = call.op
        outputs = [x.new_empty(shape) for x, shape in zip(inputs, call.output_shapes, strict=True)]
        # Aliases, so that an input that the operation keeps is safe from a later assignment to `.data`.
        op.forward(*[x.data for x in inputs], *outputs, **call.options)
        if not call.recorded:
            return tuple(outputs)
        ctx.op, ctx.parameters, ctx.ran_in_eval_mode = op, (weight, bias), op.is_eval_mode
        ctx.input_forms = [(x.shape, x.dtype) for x in inputs]
        if not op.keeps_activations:
            ctx.save_for_backward(None, weight, bias)
            return tuple(outputs)
        # The call is known by a saved tensor, so that a checkpoint, which runs forward again, renews it.
        marker = factories.empty(0)
        op._recorded_state = op._state_number, marker._buffer.serial
        # The operation may have kept its inputs, which are thus watched, or its outputs, which are copied.
        ctx.save_for_backward(marker, weight, bias, *inputs)
        return tuple(output.clone() for output in outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grad_outputs: Tensor) -> Any:
        op = ctx.op
        _check_state(ctx, op)
        grad_inputs = [
            factories.empty(shape, dtype=dtype, device=op.device) for shape, dtype in ctx.input_forms
        ]
        bound = op.weight_grad, op.bias_grad
        # A parameter that is on the tape gets its gradient through the tape, like any other input.
        fresh = [zeros_like(x) if x is not None and x.requires_grad else None for x in ctx.parameters]
        op.weight_grad, op.bias_grad = (
            old if new is None else new for old, new in zip(bound, fresh, strict=True)
        )
        try:
            op.backward(*grad_outputs, *grad_inputs)
        finally:
            op.weight_grad, op.bias_grad = bound
        for parameter, total, gradient in zip(ctx.parameters, bound, fresh, strict=True):
            if total is not None and gradient is not None and not _is_grad_of(total, parameter):
                total.add_(gradient)
        return None, None, *fresh, *(x if x.dtype.to_real().is_floating_point else None for x in grad_inputs)


def _is_grad_of(total: Tensor, parameter: Tensor) -> bool:
    return parameter.grad is not None and share_memory(total, parameter.grad)


def _check_state(ctx: Any, op: Operation) -> None:
    marker, *saved = ctx.saved_tensors[:3]
    for now, then, values in zip((op.weight, op.bias), ctx.parameters, saved, strict=True):
        if now is not then or (now is not None and now.data_ptr() != values.data_ptr()):
            raise AutogradError(f"backward: {op.name} was given other parameters after this call")
    if marker is None:
        return
    if ctx.ran_in_eval_mode:
        cause = "ran in EVAL mode, in which it need not keep its activations"
    elif op._recorded_state != (op._state_number, marker._buffer.serial):
        cause = "has run or been built again since this call, so its activations are gone; use one per call"
    else:
        return
    raise AutogradError(f"backward: {op.name} {cause}. If it keeps none, set keeps_activations = False")
