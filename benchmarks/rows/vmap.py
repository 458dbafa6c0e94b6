"""Per-sample gradients, Jacobians and Hessians by `func`'s transforms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any

from benchmarks.records import OURS, Case, Row, Target, random_array


def _network(m: Any, widths: tuple[int, ...]) -> tuple[Any, tuple[int, ...]]:
    layers = [layer for pair in pairwise(widths) for layer in (m.nn.Linear(*pair), m.nn.Tanh())]
    return m.nn.Sequential(*layers[:-1]), widths[:1]


def _convolutions(m: Any, channels: tuple[int, ...]) -> tuple[Any, tuple[int, ...]]:
    nn, (a, b, c) = m.nn, channels
    first, second = (
        [nn.Conv2d(*pair, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)] for pair in ((a, b), (b, c))
    )
    return nn.Sequential(*first, *second, nn.Flatten(0), nn.Linear(c * 7 * 7, 10)), (a, 28, 28)


def _transformer(m: Any, sizes: tuple[int, ...]) -> tuple[Any, tuple[int, ...]]:
    tokens, width = sizes
    layer = m.nn.TransformerEncoderLayer(width, 4, 2 * width, 0.0)
    return m.nn.Sequential(layer, m.nn.Flatten(0), m.nn.Linear(tokens * width, 10)), sizes


def transformed(library: str, kind: str, build: Any, sizes: tuple[int, ...], batch: int) -> Callable[[], Any]:
    m = import_module(library)
    func, (model, shape) = import_module(f"{library}.func"), build(m, sizes)
    values = {
        name: m.tensor(random_array(*x.shape, seed=k) * x[0].numel() ** -0.5)
        for k, (name, x) in enumerate(model.named_parameters())
    }
    model.load_state_dict(values)
    model.requires_grad_(False)
    inputs, labels = m.tensor(random_array(batch or 1, *shape)), m.arange(batch) % 10

    def loss(values: Any, x: Any, label: Any) -> Any:
        return m.nn.functional.cross_entropy(func.functional_call(model, values, (x,)), label)

    if kind == "gradients":
        gradients = func.vmap(func.grad(loss), (None, 0, 0))
        return lambda: next(iter(gradients(values, inputs, labels).values()))
    derivative = func.jacrev(model) if kind == "jacobian" else func.hessian(lambda x: model(x).logsumexp(0))
    return partial(func.vmap(derivative), inputs) if batch else partial(derivative, inputs[0])


ROWS = [
    Row(
        "vmap",
        "Per-sample gradients and Jacobians",
        [
            Case("gradients, MLP 16-32-32-10, 256 samples", ("gradients", _network, (16, 32, 32, 10), 256)),
            Case("gradients, MLP 256-256-10, 64 samples", ("gradients", _network, (256, 256, 10), 64)),
            Case("gradients, CNN, 64 samples", ("gradients", _convolutions, (1, 16, 32), 64)),
            Case("gradients, transformer layer, 32 samples", ("gradients", _transformer, (32, 64), 32)),
            Case("Jacobian, MLP 32-64-64-32", ("jacobian", _network, (32, 64, 64, 32), 0)),
            Case("Jacobian, MLP 256-512-256", ("jacobian", _network, (256, 512, 256), 0)),
            Case("Jacobians, MLP 8-64-64-8, 256 samples", ("jacobian", _network, (8, 64, 64, 8), 256)),
            Case("Hessian, MLP 64-128-10", ("hessian", _network, (64, 128, 10), 0)),
            Case("Hessians, MLP 4-32-32-4, 256 samples", ("hessian", _network, (4, 32, 32, 4), 256)),
        ],
        {OURS: partial(transformed, "lightgrad"), "PyTorch": partial(transformed, "torch")},
        [Target(("PyTorch",), 1.5)],
    )
]
