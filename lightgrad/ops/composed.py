"""Higher derivatives of an op whose own backward leaves no graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lightgrad._core.tape.engine import run_backward
from lightgrad.tensor import Tensor


def composed_gradients(
    composed: Callable[..., Sequence[Tensor]],
    arguments: Sequence[Any],
    wanted: Sequence[bool],
    grads: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The recorded gradient of `composed(*arguments)` for each wanted argument, and None for the others."""
    # Fresh views tell the arguments apart, even if they are one tensor or depend on each other.
    fresh = [x.view(x.shape) if needed else x for x, needed in zip(arguments, wanted, strict=True)]
    results = [result for result, grad in zip(composed(*fresh), grads, strict=True) if grad is not None]
    seeds: list[Tensor | None] = [grad for grad in grads if grad is not None]
    inputs = [x for x, needed in zip(fresh, wanted, strict=True) if needed]
    found = iter(run_backward(results, seeds, inputs, True, True, False))
    return [next(found) if needed else None for needed in wanted]
