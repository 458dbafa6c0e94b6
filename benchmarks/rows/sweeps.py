"""Searches for cliffs: many shapes of products and of elementwise ops, and the ops that no target names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np

from benchmarks.records import OURS, Case, Row, Target, random_array
from benchmarks.rows import elementwise, matmul

SIDES = (1, 3, 17, 128, 1024)
PRODUCTS = [
    *((*sizes, flip) for sizes in product(SIDES, repeat=3) for flip in ("", "a", "b") if max(sizes) > 17),
    *((*sizes, flip) for long in (100_000,) for short in (1, 4, 33) for flip in ("", "a", "b")
      for sizes in ((long, short, short), (short, long, short), (short, short, long))),
]  # fmt: skip
MATRICES = [(1, 300_000), (300_000, 1), (100_000, 3), (3, 100_000), (17_001, 17), (4096, 64), (512, 512)]

# x is a matrix, `index` has an entry for each of its rows, and `image` is (8, 32, 32, 32).
OTHER_OPS: dict[str, Callable[..., Any]] = {
    "cumsum axis 1": lambda f, x, index, image: x.cumsum(1),
    "cumsum axis 0": lambda f, x, index, image: x.cumsum(0),
    "cumprod": lambda f, x, index, image: x.cumprod(1),
    "prod": lambda f, x, index, image: x.prod(1),
    "sort": lambda f, x, index, image: x.sort(1).values,
    "topk": lambda f, x, index, image: x.topk(8, 1).values,
    "argmax axis 1": lambda f, x, index, image: x.argmax(1),
    "argmax axis 0": lambda f, x, index, image: x.argmax(0),
    "max with indices": lambda f, x, index, image: x.max(1).values,
    "index_add": lambda f, x, index, image: x.index_add(0, index, x),
    "index_select": lambda f, x, index, image: x.index_select(0, index),
    "leaky_relu": lambda f, x, index, image: f.nn.functional.leaky_relu(x),
    "softplus": lambda f, x, index, image: f.nn.functional.softplus(x),
    "clamp": lambda f, x, index, image: x.clamp(0.99, 1.01),
    "var": lambda f, x, index, image: x.var(1),
    "layer_norm": lambda f, x, index, image: f.nn.functional.layer_norm(x, x.shape[1:], x[0], x[1]),
    "mse_loss": lambda f, x, index, image: f.nn.functional.mse_loss(x[1:], x[:-1]),
    "conv2d": lambda f, x, index, image: f.nn.functional.conv2d(image, x[:32, :288].reshape(32, 32, 3, 3)),
    "depthwise conv2d": lambda f, x, index, image: f.nn.functional.conv2d(
        image, x[:32, :9].reshape(32, 1, 3, 3), groups=32
    ),
    "max_pool2d": lambda f, x, index, image: f.nn.functional.max_pool2d(image, 2),
}


def other_op(library: str, op: str) -> Callable[[], Any]:
    module = import_module(library)
    index = np.random.default_rng(0).integers(500, size=500)
    arrays = 1 + 0.03 * random_array(500, 1000), index, random_array(8, 32, 32, 32)
    return partial(OTHER_OPS[op], module, *map(module.tensor, arrays))


def sweep(name: str, title: str, cases: list[Case], contenders: dict[str, Any]) -> Row:
    peers = tuple(contender for contender in contenders if contender != OURS)
    return Row(name, title, cases, contenders, [Target(peers, 1, "mean"), Target(peers, 0.9)], rounds=7)


ROWS = [
    sweep(
        "matmul-sweep",
        "Matmul, many shapes",
        [replace(matmul.case("float32", (), *shape), cell=None) for shape in PRODUCTS],
        matmul.WIDE.contenders,
    ),
    sweep(
        "elementwise-sweep",
        "Elementwise, many shapes",
        [
            Case(f"{op} {rows}x{columns}", (op, rows, columns))
            for op in elementwise.OPS
            for rows, columns in MATRICES
        ],
        elementwise.ROW.contenders,
    ),
    sweep(
        "other-ops",
        "Other ops",
        [Case(op, (op,)) for op in OTHER_OPS],
        {OURS: partial(other_op, "lightgrad"), "PyTorch": partial(other_op, "torch")},
    ),
]
