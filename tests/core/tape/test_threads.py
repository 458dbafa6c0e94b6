import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lightgrad
import lightgrad.nn.functional as F
from lightgrad import optim
from lightgrad.autograd import ComputationGraph, current_graph, detect_anomaly, grad
from lightgrad.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def at_once(function, count):
    """`function(0)` to `function(count - 1)`, each in a thread of its own."""
    start = threading.Barrier(count, timeout=60)

    def run(number):
        start.wait()
        return function(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def in_another_thread(function):
    return at_once(lambda _: function(), 1)[0]


def train(seed):
    """A small transformer's losses and final weights. Its products are large enough to release the GIL."""
    generator = lightgrad.Generator().manual_seed(seed)
    shapes = (32, 64), (64,), (192, 64), (256, 64), (64, 128)
    parameters = [(0.1 * lightgrad.randn(shape, generator=generator)).requires_grad_() for shape in shapes]
    table, gain, projection, up, down = parameters
    tokens = lightgrad.randint(32, (4, 33), generator=generator)

    def block(x):
        q, k, v = F.linear(F.rms_norm(x, (64,), gain), projection).view(4, 32, 12, 16).chunk(3, 2)
        heads = (part.transpose(1, 2) for part in (*lightgrad.rope(q, k), v))
        x = x + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        return x + F.linear(F.swiglu(*F.linear(x, up).chunk(2, -1)), down)

    optimizer, losses = optim.AdamW(parameters, lr=1e-2), []
    for _ in range(12):
        x = F.embedding(tokens[:, :-1], table)
        x = checkpoint(block, x) if seed % 2 else block(x)
        loss = F.cross_entropy(F.linear(x, table).flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.9 * losses[0]
    return losses, [parameter.detach().numpy().tobytes() for parameter in parameters]


def test_eight_threads_train_with_the_bits_of_running_alone():
    assert at_once(train, 8) == [train(seed) for seed in range(8)]


@pytest.mark.parametrize("call", [lambda function, x: function(x), checkpoint])
def test_graph_of_a_finished_thread_is_differentiated_in_another(call):
    x = lightgrad.linspace(-1, 1, 5).requires_grad_()
    loss = in_another_thread(lambda: call(lambda x: x.sin().exp(), x).sum())
    in_another_thread(loss.backward)
    values = x.detach().numpy()
    np.testing.assert_allclose(x.grad.numpy(), np.exp(np.sin(values)) * np.cos(values), rtol=1e-6)


@pytest.mark.parametrize(("size", "passes"), [(4, 1000), (1 << 18, 40)])
def test_two_threads_accumulate_into_one_leaf(size, passes):
    x = lightgrad.ones(size, requires_grad=True)

    def add_up(number):
        for _ in range(passes):
            (x * (number + 1)).sum().backward()

    at_once(add_up, 2)
    assert (x.grad == 3 * passes).all()


@pytest.mark.parametrize("call", [lambda function, x: function(x), checkpoint])
def test_threads_go_through_one_retained_graph(call):
    def doubled_ten_times(y):
        for _ in range(10):
            y = y.relu() + y
        return y

    x = lightgrad.ones(1 << 16, requires_grad=True)
    y = call(doubled_ten_times, x)

    def gradient(number):
        seed = lightgrad.full_like(y, number)
        return all((grad(y, x, seed, retain_graph=True)[0] == 1024 * number).all() for _ in range(5))

    assert all(at_once(gradient, 4))


def test_tapes_and_modes_belong_to_one_thread():
    x = lightgrad.tensor([-1.0], requires_grad=True)
    with ComputationGraph() as graph, lightgrad.no_grad(), detect_anomaly(), lightgrad.profile() as measured:
        y, other_graph = in_another_thread(lambda: (x.log(), current_graph()))
    assert list(other_graph) == [y.grad_fn] and graph.is_empty() and measured.rows() == []


def test_ids_are_unique_across_threads():
    ids = at_once(lambda _: [lightgrad.zeros(1).id for _ in range(1000)], 4)
    assert len(set().union(*ids)) == 4000
