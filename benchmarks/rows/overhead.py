"""The cost of an op itself: `y = y * x + x` again and again on tiny operands, then backward."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.records import OURS, Case, Row, Target

STEPS = 500
START = np.linspace(0.1, 0.9, 16, dtype=np.float32)


def tensors(library: str, steps: int = STEPS) -> Callable[[], Any]:
    x = import_module(library).tensor(START, requires_grad=True)

    def run() -> Any:
        x.grad = None
        y = x
        for _ in range(steps):
            y = y * x + x
        y.sum().backward()
        return x.grad

    return run


def compiled() -> Callable[[], Any]:
    import lightgrad

    function: Callable[[], Any] = lightgrad.compile(tensors("lightgrad"), fullgraph=True)
    return function


def by_hand() -> Callable[[], Any]:
    def run() -> Any:
        x = y = START
        earlier = []
        for _ in range(STEPS):
            earlier.append(y)
            y = y * x + x
        grad_y, grad_x = np.ones_like(x), np.zeros_like(x)
        for y in reversed(earlier):
            grad_x += grad_y
            grad_x += grad_y * y
            grad_y = grad_y * x
        return grad_x + grad_y

    return run


def scalar_graph() -> Callable[[], Any]:
    from lightgrad.scalar import AutogradGraph

    def run() -> Any:
        graph = AutogradGraph()
        x = y = graph.input(0.5)
        for _ in range(STEPS):
            y = graph.add(graph.mul(y, x), x)
        graph.backward(y)
        return graph.grad(x)

    return run


def micrograd() -> Callable[[], Any]:
    from micrograd.engine import Value

    sys.setrecursionlimit(10 * STEPS)

    def run() -> Any:
        x = y = Value(0.5)
        for _ in range(STEPS):
            y = y * x + x
        y.backward()
        return x.grad

    return run


ROWS = [
    Row(
        "overhead",
        "Op overhead",
        [Case("per op, 16 floats", items=2 * STEPS)],
        {OURS: partial(tensors, "lightgrad"), "PyTorch": partial(tensors, "torch"), "NumPy": by_hand},
        [Target(("PyTorch",), 20)],
        rounds=31,
    ),
    Row(
        "overhead-compiled",
        "Op overhead, compiled",
        [Case("per op, 16 floats", items=2 * STEPS)],
        {OURS: compiled, "PyTorch": partial(tensors, "torch")},
        [Target(("PyTorch",), 150)],
        checked_calls=5,
        rounds=31,
    ),
    Row(
        "scalar",
        "Scalar graph",
        [Case("per op", items=2 * STEPS)],
        {OURS: scalar_graph, "micrograd": micrograd},
        [Target(("micrograd",), 30)],
        rounds=31,
    ),
]
