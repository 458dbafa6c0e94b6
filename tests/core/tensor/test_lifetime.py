"""Graphs are freed without recursion and without the collector, unless they are in a cycle."""

import gc
import subprocess
import sys
import tracemalloc
import weakref

import pytest

import lightgrad as lg
from lightgrad._core.kernels import allocator
from lightgrad.autograd import Function, current_graph, grad


@pytest.fixture(autouse=True)
def collector_off():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def used_bytes():
    return allocator.statistics()["used"]


def in_new_process(program):
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_forward_passes_without_backward_leak_nothing():
    x = lg.randn(8, 8, requires_grad=True)
    before = used_bytes(), len(current_graph()), sys.getrefcount(x)
    for _ in range(200):
        y = (x @ x).exp().softmax(1)[1:].max(0).values
        y[0] *= 2
    del y
    assert (used_bytes(), len(current_graph()), sys.getrefcount(x)) == before


def test_backward_frees_saved_tensors_while_the_output_lives():
    x = lg.randn(1000, requires_grad=True)
    before = used_bytes()
    loss = x.exp().sin().cos().sum()
    loss.backward()
    x.grad = None
    assert used_bytes() - before == 64


def test_plain_graphs_are_hidden_from_the_collector():
    program = """
import gc, lightgrad as lg
y = lg.ones(2, requires_grad=True) * 2
print(gc.is_tracked(y), gc.is_tracked(y.grad_fn))
y.register_hook(print)
print(gc.is_tracked(y), gc.is_tracked(y.grad_fn))
"""
    assert in_new_process(program) == ["False", "False", "True", "True"]


def hook_on_itself(x):
    y = x * x
    y.register_hook(lambda g: g * y)


def hook_on_an_earlier_descendant(x):
    descendant = (x * x).exp()[1:]
    x.register_hook(lambda g: g * descendant.sum())


def hook_on_a_later_descendant(x):
    kept = []
    x.register_hook(kept.append)
    kept.append((x * x).exp())


def gradient_with_a_graph(x):
    (x * x).sum().backward(create_graph=True)


def context_that_keeps_its_result(x):
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

    y = Square.apply(x)
    y.grad_fn.result = y.exp()


def parameter_that_keeps_its_view(x):
    parameter = lg.nn.Parameter(x)
    parameter.transposed = parameter.t()


@pytest.mark.parametrize(
    "make_cycle",
    [
        hook_on_itself,
        hook_on_an_earlier_descendant,
        hook_on_a_later_descendant,
        gradient_with_a_graph,
        context_that_keeps_its_result,
        parameter_that_keeps_its_view,
    ],
)
def test_a_cycle_is_collected(make_cycle):
    before = used_bytes()
    make_cycle(lg.ones(1000, requires_grad=True))
    assert used_bytes() >= before + 4000
    gc.collect()
    assert used_bytes() == before


def test_the_collector_leaves_a_live_graph_whole():
    x = lg.tensor([3.0], requires_grad=True)
    (slope,) = grad((x**3).sum(), x, create_graph=True)
    slope.register_hook(lambda g: g * 2)
    gc.collect()
    assert grad(slope.sum(), x)[0].item() == 36


def test_a_reused_tensor_object_starts_clean():
    x = lg.ones(2, requires_grad=True)
    x.grad = lg.ones(2)
    with lg.no_grad():
        view = x[:1]
    reference = weakref.ref(x * 2)
    del x, view
    fresh = [lg.zeros(2) for _ in range(8)]
    assert reference() is None
    assert not any(t.requires_grad or t.grad is not None for t in fresh)
    assert all(t.add_(lg.ones(2, requires_grad=True)).requires_grad for t in fresh)


def test_deep_graphs_need_no_stack():
    program = """
import threading, lightgrad as lg

class Same(lg.autograd.Function):
    forward = staticmethod(lambda ctx, x: (ctx.save_for_backward(x), x + 0)[1])
    backward = staticmethod(lambda ctx, g: g)

def chain(x, step, length):
    y = x
    for _ in range(length):
        y = step(y, x)
    return y

def work():
    x = lg.ones((), dtype=lg.float64, requires_grad=True)
    chain(x, lambda y, x: y + x, 1_000_000).backward()
    print(x.grad.item())
    chain(x, lambda y, x: y + x, 1_000_000)
    chain(x, lambda y, x: (y * y).view(()), 100_000)
    chain(x, lambda y, x: Same.apply(y), 30_000)
    print(len(lg.autograd.current_graph()))

threading.stack_size(128 << 10)
thread = threading.Thread(target=work)
thread.start()
thread.join()
left_at_exit = chain(lg.ones(1, requires_grad=True), lambda y, x: y * x, 100_000)
"""
    assert in_new_process(program) == ["1000001.0", "0"]


def test_a_full_collection_gives_back_the_objects_of_a_large_graph():
    x = y = lg.ones(1, requires_grad=True)
    tracemalloc.start()
    try:
        for _ in range(100_000):
            y = y * x
        y.backward()
        del y
        gc.collect()
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert x.grad.item() == 100_001
    assert left < peak / 10
