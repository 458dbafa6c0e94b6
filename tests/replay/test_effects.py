"""A call with effects that a replay would miss runs in Python."""

import contextvars
import itertools
import random
import threading
import warnings

import numpy as np
import pytest

import lightgrad

from .test_surroundings import Plain
from .twins import CALLS, compare, replays


def effect(make):
    EFFECTS[make.__name__] = make


EFFECTS = {}  # each gives a function that must not be replayed, and a way to see what it has done


@effect
def counter():
    thing = Plain()

    def function(x):
        thing.factor += 1
        return x

    return function, lambda: thing.factor


@effect
def appended_result():
    log = []
    return lambda x: log.append(x * 2), lambda: list(log)


@effect
def carried_state():
    state = lightgrad.zeros(4)

    def function(x):
        nonlocal state
        state = state + x

    return function, lambda: state


@effect
def counter_of_class():
    kind = type("Kind", (), {"count": 0})

    def function(x):
        kind.count += 1

    return function, lambda: kind.count


@effect
def written_ndarray():
    array = np.zeros(4, np.float32)
    return lambda x: lightgrad.from_numpy(array).add_(x * 0).sum(), array.copy


@effect
def iterator():
    numbers = itertools.count()
    return lambda x: x * next(numbers), list


@effect
def generator():
    numbers = (n for n in range(99))
    return lambda x: x * next(numbers), list


@effect
def pythons_draws():
    return lambda x: x * (random.random() < 2), random.random


@effect
def numpys_draws():
    return lambda x: x * float(np.random.rand() < 2), np.random.rand


@effect
def permutation():
    return lambda x: x[lightgrad.randperm(4)], list


@effect
def seeding():
    return lambda x: x + (lightgrad.manual_seed(3) and lightgrad.rand(4)), list


@effect
def thread_local():
    local = threading.local()
    local.factor = 2
    return lambda x: x * local.factor, list


@effect
def context_variable():
    variable = contextvars.ContextVar("factor", default=2)
    return lambda x: x * variable.get(), list


@effect
def values_in_numpy():
    return lambda x: x * float(np.asarray(x).sum()), list


@effect
def values_in_a_list():
    return lambda x: x * max(x.tolist()), list


@effect
def hook_on_tensor():
    weight, log = lightgrad.ones(4, requires_grad=True), []
    weight.register_hook(lambda grad: log.append(1))
    return lambda x: (x * weight).sum().backward(), log.copy


@effect
def reshaped_argument():
    return lambda x: x.unsqueeze_(0).sum(), list


@effect
def warning():
    return lambda x: warnings.warn("again", stacklevel=1), list


@pytest.mark.filterwarnings("ignore:again")
@pytest.mark.parametrize("name", EFFECTS)
def test_what_a_replay_would_miss_runs_in_python(name):
    def program(compile):
        plain, look = EFFECTS[name]()
        function = compile(plain)
        for _ in range(CALLS + 1):
            x = lightgrad.rand(4)
            yield function(x), x, look()

    (function,) = compare(program)
    assert replays(function) == 0
    assert "not replayed: " in lightgrad.compile.explain(function)


def test_a_compiled_function_may_count_in_its_own_attribute():
    @lightgrad.compile
    def function():
        function.calls += 1

    function.calls = 0
    for _ in range(CALLS):
        function()
    assert function.calls == CALLS


def test_every_call_prints_and_explain_has_the_line(capsys):
    @lightgrad.compile
    def function(x, verbose):
        if verbose:
            print("hello")
        return x + 1

    for verbose in (False, True):
        for _ in range(CALLS):
            function(lightgrad.ones(1), verbose)
    assert capsys.readouterr().out == "hello\n" * CALLS
    assert replays(function) > 0
    assert (
        f"{__file__}:{function.__wrapped__.__code__.co_firstlineno + 3}: it uses print"
        in lightgrad.compile.explain(function)
    )
