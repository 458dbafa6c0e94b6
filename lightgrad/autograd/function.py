"""Ops with a derivative of your own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from lightgrad._core.operators import TensorOperators
from lightgrad._core.tape.function import Function, FunctionCtx, NotDifferentiable
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad.autograd.grad_mode import no_grad

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a Function's `backward` that is not written in tensor ops.

    A second derivative through it then raises, where it would otherwise be silently wrong.
    """

    @functools.wraps(backward)
    def guarded(ctx: FunctionCtx, *grad_outputs: Any) -> Any:
        with no_grad():
            returned = backward(ctx, *grad_outputs)
        if not is_grad_enabled():
            return returned
        sources = (*grad_outputs, *ctx._input_stand_ins())
        return tuple(
            NotDifferentiable.apply(ctx._function.__name__, x, *sources)
            if isinstance(x, TensorOperators)
            else x
            for x in (returned if isinstance(returned, tuple | list) else (returned,))
        )

    return guarded
