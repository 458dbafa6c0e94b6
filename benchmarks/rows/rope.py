"""Rotary embedding of a query and a key. The peers get their cosines and sines ready-made."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.records import OURS, Case, Row, Target, random_array

BATCH, SEQ, HEADS, KV_HEADS, HEAD_DIM = 8, 512, 9, 3, 64


def operands(backward: bool) -> tuple[Any, ...]:
    """q and k (or their gradients), and the table, which for the backward pass turns the other way."""
    angles = np.arange(SEQ)[:, None, None] * 10000.0 ** (-np.arange(0, HEAD_DIM, 2) / HEAD_DIM)
    return (
        random_array(BATCH, SEQ, HEADS, HEAD_DIM),
        random_array(BATCH, SEQ, KV_HEADS, HEAD_DIM, seed=1),
        np.cos(angles).astype(np.float32),
        np.sin(-angles if backward else angles).astype(np.float32),
    )


def formula(concatenate: Callable[..., Any]) -> Callable[..., Any]:
    def rotate(q: Any, k: Any, cos: Any, sin: Any) -> list[Any]:
        halves = [(x[..., : HEAD_DIM // 2], x[..., HEAD_DIM // 2 :]) for x in (q, k)]
        return [concatenate([a * cos - b * sin, b * cos + a * sin], -1) for a, b in halves]

    return rotate


def ours(backward: bool) -> Callable[[], Any]:
    import lightgrad

    q, k = map(lightgrad.tensor, operands(backward)[:2])
    if not backward:
        return lambda: lightgrad.rope(q, k)
    leaves = [x.clone().requires_grad_() for x in (q, k)]
    rotated = lightgrad.rope(*leaves)
    return lambda: lightgrad.autograd.grad(rotated, leaves, (q, k), retain_graph=True)


def in_numpy(backward: bool) -> Callable[[], Any]:
    rotate, arrays = formula(np.concatenate), operands(backward)
    return lambda: rotate(*arrays)


def compiled(backward: bool) -> Callable[[], Any]:
    import torch

    rotate, tensors = torch.compile(formula(torch.cat)), list(map(torch.tensor, operands(backward)))
    return lambda: rotate(*tensors)


def jitted(backward: bool) -> Callable[[], Any]:
    import jax

    rotate, arrays = jax.jit(formula(jax.numpy.concatenate)), list(map(jax.numpy.array, operands(backward)))
    return lambda: jax.block_until_ready(rotate(*arrays))


MOVED = 2 * 4 * BATCH * SEQ * (HEADS + KV_HEADS) * HEAD_DIM
ROWS = [
    Row(
        "rope",
        "RoPE",
        [Case("forward", (False,), bytes=MOVED), Case("backward", (True,), bytes=MOVED)],
        {OURS: ours, "NumPy": in_numpy, "torch.compile": compiled, "jax.jit": jitted},
        [Target(("NumPy",), 10), Target(("torch.compile", "jax.jit"), 1.3)],
    )
]
