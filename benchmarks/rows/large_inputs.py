"""Calls in which a simple method takes far more time or memory than the job needs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.records import OURS, Case, Row, Target, random_array

Run = Callable[[], Any]


def normal(torch: Any, *shape: int, seed: int = 0) -> Any:
    """Without a copy, whose peak would hide some of the call's."""
    return torch.from_numpy(random_array(*shape, seed=seed))


def broadcast_backward(torch: Any) -> Run:
    w, x = normal(torch, 512, 512).requires_grad_(), normal(torch, 4000, 512, 1, seed=1)
    upstream = normal(torch, 4000, 512, 1, seed=2)
    return lambda: torch.autograd.grad(w @ x, w, upstream)


def long_window(torch: Any, signal: tuple[int, ...], window: tuple[int, ...]) -> Run:
    convolve = getattr(torch.nn.functional, f"conv{len(window)}d")
    return partial(convolve, normal(torch, 1, 1, *signal), normal(torch, 1, 1, *window, seed=1))


def wide_pooling(torch: Any) -> Run:
    return partial(torch.nn.functional.max_pool2d, normal(torch, 1, 1, 1024, 1024), 31, 1)


def two_rows(torch: Any, method: str) -> Run:
    table, rows, index = normal(torch, 100_000, 64), normal(torch, 2, 64, seed=1), torch.tensor([7, 9])
    index = index if method == "index_add_" else index[:, None].expand(2, 64)
    add, touched = getattr(table, method), table[6:11]

    def run() -> Any:
        add(0, index, rows)
        return touched

    return run


def dominant(torch: Any, size: int) -> Any:
    """A matrix that is well conditioned, as are its triangles."""
    values = random_array(size, size)
    values.flat[:: size + 1] += size**0.5 * 4
    return torch.from_numpy(values)


def triangular_solve(torch: Any) -> Run:
    return partial(torch.linalg.solve_triangular, dominant(torch, 2500), normal(torch, 2500, 1), upper=False)


def broadcast_solve(torch: Any) -> Run:
    return partial(torch.linalg.solve, dominant(torch, 100), normal(torch, 2000, 100, 1, seed=1))


def det_twice(torch: Any) -> Run:
    """Along one direction, at a condition number of 1e9."""
    u, v = (np.linalg.qr(random_array(100, 100, seed=seed, dtype="float64")).Q for seed in (0, 1))
    a = torch.tensor(u * np.logspace(4.5, -4.5, 100) @ v, requires_grad=True)
    direction = normal(torch, 100, 100, seed=2).double()

    def run() -> Any:
        (slope,) = torch.autograd.grad(torch.linalg.det(a), a, create_graph=True)
        return torch.autograd.grad(slope, a, direction)

    return run


def nested_checkpoints(torch: Any) -> Run:
    checkpoint = import_module(f"{torch.__name__}.utils.checkpoint").checkpoint
    x = normal(torch, 16).requires_grad_()

    def nested(y: Any, depth: int) -> Any:
        return checkpoint(nested, y.sin(), depth - 1, use_reentrant=False) if depth else y.sin()

    def run(depth: int = 80) -> Any:
        return torch.autograd.grad(nested(x, depth).sum(), x)

    run(1)  # PyTorch's first checkpoint imports its compiler, whose memory is not the call's
    return run


CALLS: dict[str, Callable[[Any], Run]] = {
    "backward of 512x512 @ 4000x512x1": broadcast_backward,
    "conv2d of 2048x2048, window 21x21": partial(long_window, signal=(2048, 2048), window=(21, 21)),
    "conv1d of 441,000, window 4,001": partial(long_window, signal=(441_000,), window=(4001,)),
    "max_pool2d of 1024x1024, window 31, stride 1": wide_pooling,
    "index_add_ of 2 rows to 100,000x64": partial(two_rows, method="index_add_"),
    "scatter_add_ of 2 rows to 100,000x64": partial(two_rows, method="scatter_add_"),
    "solve_triangular of 2500x2500, one column": triangular_solve,
    "solve of 100x100, a batch of 2,000 columns": broadcast_solve,
    "second derivative of det, 100x100, ill-conditioned": det_twice,
    "checkpoints nested 80 deep": nested_checkpoints,
}


def call(library: str, name: str) -> Run:
    return CALLS[name](import_module(library))


ROWS = [
    Row(
        "large-inputs",
        "Large inputs",
        [Case(name, (name,)) for name in CALLS],
        {OURS: partial(call, "lightgrad"), "PyTorch": partial(call, "torch")},
        [Target(("PyTorch",), 1 / 2), Target(("PyTorch",), 1 / 2, measure="memory")],
        rounds=5,
        memory="growth",
    )
]
