"""Runs a program twice, plain and compiled, in two worlds that start alike."""

import random

import numpy as np

import lightgrad

CALLS = 5  # the fourth is replayed at the latest


def replays(compiled):
    return int(lightgrad.compile.explain(compiled).partition(": ")[2].split()[0])


def frozen(value):
    """A copy of all that can be seen of a result."""
    if isinstance(value, lightgrad.Tensor):
        grad = value.grad if value.is_leaf else None
        return "tensor", value.dtype, value.requires_grad, value.detach().cpu().numpy().copy(), frozen(grad)
    if isinstance(value, dict):
        return type(value), [(key, frozen(item)) for key, item in value.items()]
    return (type(value), list(map(frozen, value))) if isinstance(value, list | tuple) else value


def assert_alike(ours, plain):
    assert type(ours) is type(plain)
    if isinstance(plain, list | tuple):
        assert len(ours) == len(plain)
        for pair in zip(ours, plain, strict=True):
            assert_alike(*pair)
    elif isinstance(plain, np.ndarray | float):
        assert np.shape(ours) == np.shape(plain)
        np.testing.assert_allclose(ours, plain, rtol=2e-5, atol=1e-6)
    else:
        assert ours == plain


def compare(program):
    """`program(compile)` yields what it sees. Gives the functions that it compiled.

    Each value is compared as it is yielded, and again at the end, by when a later call may have spoilt it.
    """
    made = []

    def compile(function):
        made.append(lightgrad.compile(function))
        return made[-1]

    def seen(compile):
        lightgrad.manual_seed(0)
        random.seed(0)
        np.random.seed(0)
        values = [(value, frozen(value)) for value in program(compile)]
        assert values
        return [(then, frozen(value)) for value, then in values], lightgrad.rand(1).item()

    plain = seen(lambda function: function)
    assert_alike(seen(compile), plain)
    return made
