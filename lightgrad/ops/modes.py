"""`inference_mode`, which in lightgrad is a spelling of `no_grad`."""

from __future__ import annotations

from typing import Any

from lightgrad.autograd.grad_mode import enable_grad, no_grad


def inference_mode(mode: Any = True) -> Any:
    """`no_grad`, or with False `enable_grad`: a context manager or a decorator."""
    if callable(mode):
        return no_grad(mode)
    return no_grad() if mode else enable_grad()
