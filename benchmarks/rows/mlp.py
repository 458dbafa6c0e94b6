"""One training step of a ReLU classifier, with cross-entropy and AdamW."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import cycle, pairwise
from typing import Any

import numpy as np

from benchmarks.records import OURS, Case, Row, Target, random_array

LR, BETA1, BETA2, EPS, DECAY = 1e-3, 0.9, 0.999, 1e-8, 0.01
BATCHES = 64  # with random labels; on one batch the loss would vanish, and the gradients turn denormal


def digit_batches(batch: int) -> list[tuple[Any, Any]]:
    """Under a third of the activations are zero on these: too few to skip, unlike on random labels."""
    x, labels = import_module("sklearn.datasets").load_digits(return_X_y=True)
    x = (x / 16).astype(np.float32)
    return [(x[end - batch : end], labels[end - batch : end]) for end in range(batch, len(x), batch)]


def problem(sizes: tuple[int, ...], batch: int, digits: bool = False) -> tuple[list[Any], list[Any]]:
    """Weights (out, in) and biases in turn, and the batches."""
    params = []
    for seed, (inputs, outputs) in enumerate(pairwise(sizes)):
        params += [random_array(outputs, inputs, seed=seed) * inputs**-0.5, np.zeros(outputs, np.float32)]
    if digits:
        return params, digit_batches(batch)
    x = random_array(batch, sizes[0], seed=9)
    labels = np.random.default_rng(0).integers(sizes[-1], size=(BATCHES, batch))
    return params, [(x, row) for row in labels]


def modules(
    library: str, sizes: tuple[int, ...], batch: int, *, compiled: bool = False, digits: bool = False
) -> Callable[[], Any]:
    torch = import_module(library)
    params, batches = problem(sizes, batch, digits)
    layers = [layer for pair in pairwise(sizes) for layer in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers[:-1])
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, params), strict=True)))
    optimizer = torch.optim.AdamW(model.parameters(), LR, (BETA1, BETA2), EPS, DECAY, fused=True)
    stream = cycle([(torch.from_numpy(x), torch.from_numpy(labels)) for x, labels in batches])
    cross_entropy = torch.nn.functional.cross_entropy

    def update(x: Any, labels: Any) -> Any:
        optimizer.zero_grad()
        loss = cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    step = torch.compile(update, fullgraph=True) if compiled else update
    return lambda: step(*next(stream))


def jitted(sizes: tuple[int, ...], batch: int, *, digits: bool = False) -> Callable[[], Any]:
    import jax
    import jax.numpy as jnp

    def loss_of(params: list[Any], x: Any, labels: Any) -> Any:
        for layer in range(0, len(params), 2):
            x = (jax.nn.relu(x) if layer else x) @ params[layer] + params[layer + 1]
        return -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: Any, labels: Any) -> Any:
        params, means, squares, count = state
        loss, grads = jax.value_and_grad(loss_of)(params, x, labels)
        count += 1
        means = [BETA1 * m + (1 - BETA1) * g for m, g in zip(means, grads, strict=True)]
        squares = [BETA2 * v + (1 - BETA2) * g * g for v, g in zip(squares, grads, strict=True)]
        params = [
            p * (1 - LR * DECAY) - LR / (1 - BETA1**count) * m / (jnp.sqrt(v / (1 - BETA2**count)) + EPS)
            for p, m, v in zip(params, means, squares, strict=True)
        ]
        return (params, means, squares, count), loss

    weights, batches = problem(sizes, batch, digits)
    params = [jnp.array(weight.T) for weight in weights]
    state = params, list(map(jnp.zeros_like, params)), list(map(jnp.zeros_like, params)), jnp.float32(0)
    stream = cycle([(jnp.array(x), jnp.array(labels)) for x, labels in batches])

    def step() -> Any:
        nonlocal state
        state, loss = update(state, *next(stream))
        return loss.block_until_ready()

    return step


def by_hand(sizes: tuple[int, ...], batch: int) -> Callable[[], Any]:
    params, batches = problem(sizes, batch)
    means, squares = list(map(np.zeros_like, params)), list(map(np.zeros_like, params))
    stream, rows = enumerate(cycle(batches), start=1), np.arange(batch)

    def step() -> Any:
        count, (x, labels) = next(stream)
        inputs = []
        for layer in range(0, len(params), 2):
            inputs.append(np.maximum(x, 0) if layer else x)
            x = inputs[-1] @ params[layer].T + params[layer + 1]
        grad = np.exp(x - x.max(1, keepdims=True))
        grad /= grad.sum(1, keepdims=True)
        loss = -np.log(grad[rows, labels]).mean()
        grad[rows, labels] -= 1
        grad /= batch
        grads: list[Any] = []
        for layer, x in reversed(list(enumerate(inputs))):
            grads[:0] = grad.T @ x, grad.sum(0)
            if layer:
                grad = grad @ params[2 * layer] * (x > 0)
        for p, g, m, v in zip(params, grads, means, squares, strict=True):
            m += (1 - BETA1) * (g - m)
            v += (1 - BETA2) * (g * g - v)
            p *= 1 - LR * DECAY
            p -= LR / (1 - BETA1**count) * m / (np.sqrt(v / (1 - BETA2**count)) + EPS)
        return loss

    return step


def row(name: str, title: str, sizes: tuple[int, ...], batch: int, targets: list[Target]) -> Row:
    products = 3 * sum(a * b for a, b in pairwise(sizes)) - sizes[0] * sizes[1]
    case = Case(f"{'-'.join(map(str, sizes))}, batch {batch}", (sizes, batch), flops=2 * batch * products)
    contenders: dict[str, Any] = {
        OURS: partial(modules, "lightgrad"),
        "PyTorch": partial(modules, "torch"),
        "jax.jit": jitted,
        "NumPy": by_hand,
    }
    return Row(name, title, [case], contenders, targets, checked_calls=5, rounds=31)


SMALL = row(
    "small-mlp", "Small MLP step", (64, 64, 64, 10), 32, [Target(("PyTorch",), 8), Target(("jax.jit",), 2.5)]
)
MEDIUM = row("medium-mlp", "Medium MLP step", (784, 256, 128, 10), 128, [Target(("PyTorch", "jax.jit"), 1.7)])
ROWS = [
    SMALL,
    Row(
        "small-mlp-compiled",
        "Small MLP step, compiled",
        SMALL.cases,
        {OURS: partial(modules, "lightgrad", compiled=True), "jax.jit": jitted},
        [Target(("jax.jit",), 3.5)],
        checked_calls=8,
        rounds=31,
    ),
    Row(
        "digits-compiled",
        "The same on handwritten digits",
        SMALL.cases,
        {
            OURS: partial(modules, "lightgrad", compiled=True, digits=True),
            "jax.jit": partial(jitted, digits=True),
        },
        [],
        checked_calls=8,
        rounds=31,
    ),
    MEDIUM,
]
