"""Small scientific programs under `compile`, beside `jax.jit` with `scan` and `vmap`.

Each program is written once, for a `Library` that has what the two spell differently.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace as Library
from typing import Any

import numpy as np

from benchmarks.records import OURS, Case, Row, Target, random_array

Program = tuple[Callable[..., Any], list[Any]]


def ours() -> Library:
    import lightgrad

    def repeat(step: Callable[[Any], Any], state: Any, times: int) -> Any:
        for _ in range(times):
            state = step(state)
        return state

    return Library(
        xp=lightgrad,
        array=lightgrad.tensor,
        grad=lightgrad.func.grad,
        vmap=lightgrad.vmap,
        softplus=lightgrad.nn.functional.softplus,
        pad=lambda grid: lightgrad.nn.functional.pad(grid, (1, 1, 1, 1)),
        repeat=repeat,
        compile=lightgrad.compile,
        wait=lambda result: result,
    )


def jax() -> Library:
    import jax

    return Library(
        xp=jax.numpy,
        array=jax.numpy.array,
        grad=jax.grad,
        vmap=jax.vmap,
        softplus=jax.nn.softplus,
        pad=lambda grid: jax.numpy.pad(grid, 1),
        repeat=lambda step, state, times: jax.lax.scan(lambda s, _: (step(s), None), state, length=times)[0],
        compile=jax.jit,
        wait=jax.block_until_ready,
    )


def network(lib: Library, sizes: list[int]) -> tuple[Callable[..., Any], list[Any]]:
    def loss(params: list[Any], x: Any, y: Any) -> Any:
        for layer in range(0, len(params), 2):
            x = (lib.xp.tanh(x) if layer else x) @ params[layer] + params[layer + 1]
        return ((x - y) ** 2).mean()

    params = []
    for seed in range(len(sizes) - 1):
        inputs, outputs = sizes[seed : seed + 2]
        params += [random_array(inputs, outputs, seed=seed) * inputs**-0.5, random_array(outputs) * 0.1]
    return loss, [lib.array(values) for values in params]


def per_sample_gradients(lib: Library) -> Program:
    loss, params = network(lib, [16, 32, 32, 1])
    x, y = lib.array(random_array(256, 16, seed=7)), lib.array(random_array(256, 1, seed=8))
    return lib.vmap(lib.grad(loss), (None, 0, 0)), [params, x, y]


def leapfrog(lib: Library) -> Program:
    x, y = lib.array(random_array(200, 10)), lib.array((random_array(200, seed=1) > 0).astype(np.float32))

    def energy(weights: Any) -> Any:
        logits = x @ weights
        return (lib.softplus(logits) - y * logits).sum() + 0.5 * (weights * weights).sum()

    def step(state: Any) -> Any:
        position, momentum = state
        position = position + 0.01 * momentum
        return position, momentum - 0.01 * lib.grad(energy)(position)

    start = [lib.array(random_array(10, seed=seed) * 0.1) for seed in (2, 3)]
    return lambda *state: lib.repeat(step, state, 50), start


def ode_gradient(lib: Library) -> Program:
    """Lotka and Volterra's equations for 20 species, by Runge and Kutta's method."""
    dt = 0.01

    def loss(rates: Any, coupling: Any, start: Any) -> Any:
        def slope(y: Any) -> Any:
            return y * (rates - coupling @ y)

        def step(y: Any) -> Any:
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            k4 = slope(y + dt * k3)
            return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

        return ((lib.repeat(step, start, 200) - 1) ** 2).sum()

    values = (
        1 + 0.1 * random_array(20),
        0.05 + 0.02 * random_array(20, 20),
        1 + 0.2 * random_array(20, seed=1),
    )
    return lib.grad(loss, (0, 1)), [lib.array(x) for x in values]


def mlp_gradient(lib: Library) -> Program:
    loss, params = network(lib, [32, 64, 64, 4])
    return lib.grad(loss), [
        params,
        lib.array(random_array(64, 32, seed=7)),
        lib.array(random_array(64, 4, seed=8)),
    ]


def likelihood_gradient(lib: Library) -> Program:
    """Student's t around a damped wave."""
    xp, t = lib.xp, lib.array(np.linspace(0, 5, 300_000, dtype=np.float32))

    def loss(p: Any, y: Any) -> Any:
        z = (y - p[0] * xp.exp(-p[1] * t) * xp.sin(p[2] * t)) / xp.exp(p[3])
        return (2.5 * xp.log1p(z * z / 4) + p[3]).mean()

    return lib.grad(loss), [lib.array(np.float32([1, 0.3, 2, 0.1])), lib.array(random_array(300_000))]


def stencil_gradient(lib: Library) -> Program:
    """Diffusion with a reaction."""

    def loss(start: Any, rate: Any) -> Any:
        def step(u: Any) -> Any:
            p = lib.pad(u)
            laplacian = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u
            return u + rate * laplacian + 0.05 * u * (1 - u)

        return (lib.repeat(step, start, 30) ** 2).mean()

    return lib.grad(loss, (0, 1)), [lib.array(0.5 + 0.1 * random_array(128, 128)), lib.array(np.float32(0.2))]


PROGRAMS = {
    "per-sample gradients": per_sample_gradients,
    "leapfrog": leapfrog,
    "ODE gradient": ode_gradient,
    "MLP gradient": mlp_gradient,
    "likelihood gradient": likelihood_gradient,
    "stencil gradient": stencil_gradient,
}
CALLS_TO_A_REPLAY = 4


def compiled(library: Callable[[], Library], name: str) -> Callable[[], Any]:
    lib = library()
    function, arguments = PROGRAMS[name](lib)
    function = lib.compile(function)
    return lambda: lib.wait(function(*arguments))


def from_scratch(library: Callable[[], Library], calls: int, name: str) -> Callable[[], Any]:
    lib = library()
    function, arguments = PROGRAMS[name](lib)

    def run() -> Any:
        if library is jax:
            __import__("jax").clear_caches()
        fresh = lib.compile(function)
        return [lib.wait(fresh(*arguments)) for _ in range(calls)][-1]

    return run


CASES = [Case(name, (name,)) for name in PROGRAMS]
ROWS = [
    Row(
        "science",
        "Scientific programs, compiled",
        CASES,
        {OURS: partial(compiled, ours), "jax.jit": partial(compiled, jax)},
        [Target(("jax.jit",), 1.2, "mean"), Target(("jax.jit",), 0.6)],
        checked_calls=CALLS_TO_A_REPLAY,
    ),
    Row(
        "science-first",
        "The same, until the first result",
        CASES,
        {OURS: partial(from_scratch, ours, 1), "jax.jit": partial(from_scratch, jax, 1)},
        [Target(("jax.jit",), 5)],
        rounds=5,
    ),
    Row(
        "science-replay",
        "The same, until the first replay",
        CASES,
        {OURS: partial(from_scratch, ours, CALLS_TO_A_REPLAY), "jax.jit": partial(from_scratch, jax, 1)},
        [],
        rounds=5,
    ),
]
