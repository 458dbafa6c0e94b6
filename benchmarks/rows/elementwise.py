"""Elementwise ops, reductions, softmax and RMSNorm, from a hundred elements to ten million."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.records import OURS, Case, Row, Target, random_array

SHAPES = [(10, 10), (100, 100), (250, 400), (1000, 1000), (10_000, 1000)]

# name: (expression, arrays that pass through memory). x and y are matrices; `row` and `column` broadcast.
OPS: dict[str, tuple[Callable[..., Any], int]] = {
    "add": (lambda f, x, y, row, column: x + y, 3),
    "add row": (lambda f, x, y, row, column: x + row, 2),
    "mul column": (lambda f, x, y, row, column: x * column, 2),
    "mul number": (lambda f, x, y, row, column: x * 1.5, 2),
    "relu": (lambda f, x, y, row, column: f.relu(x), 2),
    "exp": (lambda f, x, y, row, column: f.exp(x), 2),
    "tanh": (lambda f, x, y, row, column: f.tanh(x), 2),
    "sum": (lambda f, x, y, row, column: y.sum(), 1),
    "sum axis 0": (lambda f, x, y, row, column: x.sum(0), 1),
    "sum axis 1": (lambda f, x, y, row, column: x.sum(1), 1),
    "max axis 1": (lambda f, x, y, row, column: f.amax(x, 1), 1),
    "softmax": (lambda f, x, y, row, column: f.softmax(x, 1), 2),
    "rms_norm": (lambda f, x, y, row, column: f.rms_norm(x, row.shape, row, 1e-6), 2),
}


def numpy_softmax(x: Any, axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    powers /= powers.sum(axis, keepdims=True)
    return powers


NUMPY = SimpleNamespace(
    tensor=np.array,
    relu=lambda x: np.maximum(x, 0),
    exp=np.exp,
    tanh=np.tanh,
    amax=np.maximum.reduce,
    softmax=numpy_softmax,
    rms_norm=lambda x, shape, weight, eps: x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight,
)


def operation(library: str, op: str, rows: int, columns: int) -> Callable[[], Any]:
    functions = NUMPY
    if library != "numpy":
        module = import_module(library)
        functions = SimpleNamespace(
            **{name: getattr(module, name) for name in vars(NUMPY) if name != "rms_norm"}
        )
        functions.rms_norm = module.nn.functional.rms_norm
    x, y = random_array(rows, columns), np.abs(random_array(rows, columns, seed=1))
    arrays = x, y, random_array(columns, seed=2), random_array(rows, 1, seed=3)
    return partial(OPS[op][0], functions, *map(functions.tensor, arrays))


ROW = Row(
    "elementwise",
    "Elementwise, reductions, norms",
    [
        Case(
            f"{op} {rows}x{columns}",
            (op, rows, columns),
            bytes=4 * rows * columns * arrays,
            cell=(op, f"{rows}x{columns}"),
        )
        for op, (_, arrays) in OPS.items()
        for rows, columns in SHAPES
    ],
    {
        OURS: partial(operation, "lightgrad"),
        "NumPy": partial(operation, "numpy"),
        "PyTorch": partial(operation, "torch"),
    },
    [Target(("NumPy", "PyTorch"), 0.9)],
    rounds=7,
)
ROWS = [ROW]
