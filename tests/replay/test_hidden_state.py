"""State that a call touches only in passing, or that only the tape knows of."""

import dataclasses
import gc
import math
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lightgrad
from lightgrad import optim
from lightgrad.errors import AutogradError, UnsupportedError
from lightgrad.nn import functional as F

from .twins import CALLS, compare, replays

TURNS = range(CALLS + 3)


def with_another_rate(optimizer, weight):
    optimizer.param_groups[0]["lr"] = 0.5
    optimizer.step()
    optimizer.param_groups[0]["lr"] = 0.1


def without_a_memory(optimizer, weight):
    optimizer.step()
    optimizer.state.clear()


def on_other_memory(optimizer, weight):
    old, weight.data = weight.data, weight.data.clone()
    optimizer.step()
    weight.data = old


def by_a_new_optimizer(optimizer, weight):
    twin = weight.detach().clone()
    twin.grad = weight.grad
    optim.SGD([twin], 0.1).step()
    weight.data.copy_(twin)


@pytest.mark.parametrize("update", [with_another_rate, without_a_memory, on_other_memory, by_a_new_optimizer])
def test_a_change_to_an_optimizer_counts_though_it_is_undone(update):
    def program(compile):
        weight = lightgrad.rand(3, requires_grad=True)
        optimizer = optim.Adam([weight], 0.1)

        @compile
        def step(x):
            optimizer.zero_grad()
            (weight * x).sum().backward()
            update(optimizer, weight)

        for _ in TURNS:
            yield step(lightgrad.randn(3)), weight

    (function,) = compare(program)
    assert "optimizer" in lightgrad.compile.explain(function)


def test_a_write_counts_for_the_storage_that_it_goes_to():
    def program(compile):
        function = compile(lambda a, b: b.add_(a))
        for turn in TURNS:
            x, y = lightgrad.rand(6), lightgrad.rand(6)
            yield function(x[:3], (x if turn < CALLS else y)[3:]), x._version, y._version

    assert replays(*compare(program))


def test_generators_that_start_alike_may_part():
    def program(compile):
        generators = [lightgrad.Generator().manual_seed(1) for _ in range(2)]
        function = compile(lambda: [lightgrad.rand(3, generator=generator) for generator in generators])
        for turn in TURNS:
            if turn == CALLS:
                generators[1].manual_seed(2)
            yield function()

    compare(program)


@pytest.mark.parametrize("inside", [False, True])
def test_a_write_through_data_spoils_backward_only_if_it_changes_values(inside):
    def program(compile):
        weight = lightgrad.ones(2, requires_grad=True)

        def step(limit, loss_of):
            loss = loss_of()
            weight.data.clamp_(max=limit)
            loss.backward()

        functions = [step, lambda: (weight * weight).sum()]
        functions[not inside] = compile(functions[not inside])
        for turn in range(CALLS + 1):
            try:
                yield functions[0](lightgrad.tensor(2.0 if turn < CALLS else 0.5), functions[1]), weight
            except AutogradError:
                yield "spoilt"

    assert bool(replays(*compare(program))) != inside


def test_a_graph_that_grad_has_freed_in_part_keeps_the_rest():
    def program(compile):
        weight = lightgrad.ones(2, requires_grad=True)

        @compile
        def function(x):
            y = (x * x).sum() + (weight * weight).sum()
            return y, lightgrad.autograd.grad(y, x)

        for _ in TURNS:
            y, slope = function(lightgrad.rand(2, requires_grad=True))
            yield slope, lightgrad.autograd.grad(y, weight)

    compare(program)


def test_the_base_of_an_array_and_the_defaults_of_a_function_are_seen():
    def program(compile):
        def unused(factor=1):
            pass

        part = np.ones(4)[:2]
        functions = compile(lambda x: x * part.base.sum()), compile(lambda x: x * unused.__defaults__[0])
        for turn in TURNS:
            if turn == CALLS:
                part.base[3], unused.__defaults__ = 5, (2,)
            yield [function(lightgrad.ones(1)) for function in functions]

    compare(program)


@pytest.mark.parametrize("is_handed_over", [False, True])
def test_computed_names_matter_only_for_a_module_that_is_handed_over(is_handed_over):
    def program(compile):
        settings = type(math)("settings")
        settings.factor = 2
        world = {"__name__": "made_up", "settings": settings}
        factor = "getattr(settings, 'rotcaf'[::-1])" if is_handed_over else "settings.factor"
        function = compile(eval(f"lambda x: getattr(x, 'nis'[::-1])() * {factor}", world))
        for turn in TURNS:
            settings.factor += turn == CALLS
            yield function(lightgrad.rand(2))

    assert bool(replays(*compare(program))) != is_handed_over


def test_a_new_dataclass_of_tensors_needs_no_new_plan():
    batch = dataclasses.make_dataclass("Batch", ["inputs", "scale"])

    def program(compile):
        function = compile(lambda batch: batch.inputs * batch.scale)
        for turn in TURNS:
            yield function(batch(lightgrad.rand(2), 2 + (turn == CALLS)))

    assert replays(*compare(program)) >= 3


def test_threads_share_a_backward_pass():
    function, failures = lightgrad.compile(lambda x, y: x * (y[0].exp() @ y).sin()), []

    def work(seed):
        y = lightgrad.full((300, 300), seed * 1e-3)
        for _ in range(30):
            x = lightgrad.ones(300, 300, requires_grad=True)
            function(x, y).sum().backward()
            failures.extend([seed] * (not x.grad.allclose((y[0].exp() @ y).sin())))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert not failures
    assert replays(function)


def test_interpolation_replays():
    def program(compile):
        function = compile(lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"))
        for turn in TURNS:
            yield function(lightgrad.rand(1, 1, 3, 3) / (turn != CALLS))

    assert replays(*compare(program))


def test_explain_names_a_number_that_keeps_changing():
    function = lightgrad.compile(lambda x, *, rate: x * rate)
    for turn in range(12):
        function(lightgrad.ones(1), rate=turn / 10)
    assert "the number kwargs['rate'] keeps changing" in lightgrad.compile.explain(function)


def test_fullgraph_allows_branches_but_no_value_that_keeps_changing():
    branching = lightgrad.compile(lambda x: x * 2 if x.sum() > 0 else x, fullgraph=True)
    for size in range(1, 20):
        for sign in (1, 1, 1, -1, -1, -1):
            branching(lightgrad.full((size,), sign))
    reading = lightgrad.compile(lambda x: x * x.sum().item(), fullgraph=True)
    with pytest.raises(UnsupportedError, match="keeps changing"):
        list(map(reading, lightgrad.rand(20, 2)))


def test_recording_leaves_nothing_for_the_collector():
    function = lightgrad.compile(lambda x: F.relu(x) if x.sum() > 0 else x)
    gc.disable()
    try:
        for _ in range(CALLS):
            function(x := lightgrad.ones(2))
            reference = weakref.ref(x)
            del x
            assert reference() is None
    finally:
        gc.enable()


def test_what_the_garbage_collector_runs_is_no_part_of_a_call():
    def double(x):
        lists = [[] for _ in range(50)]  # enough for a collection
        return x * (len(lists) // 25)

    def note_time(phase, details):
        times.append(time.perf_counter())

    times, threshold = [], gc.get_threshold()
    compiled = lightgrad.compile(double, fullgraph=True)
    gc.callbacks.append(note_time)
    gc.set_threshold(10, 1000, 1000)
    try:
        results = [compiled(lightgrad.full((2,), float(i))).tolist() for i in range(6)]
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(note_time)
    assert times
    assert results == [[2 * i] * 2 for i in range(6)]
