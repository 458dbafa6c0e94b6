"""The engine, its gradient slots, saved tensors, thread state and observers, called directly."""

import signal
import threading

import pytest

import lightgrad as lg
from lightgrad._core.kernels import allocator
from lightgrad._core.tape import actions, observers, threads
from lightgrad._core.tape.engine import run_backward
from lightgrad._core.tape.function import Function
from lightgrad._core.tape.gradients import Gradients
from lightgrad._core.tape.graph import ComputationGraph
from lightgrad.errors import AutogradError


def leaf(*values):
    return lg.tensor(values, dtype=lg.float64, requires_grad=True)


def gradients_of(output, *inputs, create_graph=False):
    return run_backward([output], [None], list(inputs), True, create_graph, False)


class Log:
    """The (name, is_backward) of each op that runs."""

    def __enter__(self):
        self.seen = []
        observers.add_observer(self)
        return self.seen

    def __call__(self, name, action, seconds, results, operands):
        self.seen.append((name, action is not None))

    def __exit__(self, *exception):
        observers.remove_observer(self)


def test_entries_run_once_and_latest_first():
    x = leaf(0.5)
    early, middle, unused = x.exp(), x.sin(), x.tanh()
    total = middle.cos() * early + early
    with Log() as seen:
        total.backward()
    assert seen == [(name, True) for name in ("Add", "Mul", "Cos", "Sin", "Exp")]
    assert unused.grad_fn is not None


def test_only_the_paths_to_the_inputs_run():
    x, w = leaf(1.0), leaf(2.0)
    total = x.exp() * w.sin()
    with Log() as seen:
        gradients_of(total, w)
    assert [name for name, _ in seen] == ["Mul", "Sin"]
    assert x.grad is None and w.grad is None


def test_second_and_third_derivatives():
    x = leaf(2.0)
    (first,) = gradients_of(x**4 + x * x, x, create_graph=True)
    (second,) = gradients_of(first, x, create_graph=True)
    (third,) = gradients_of(second, x)
    assert (first.item(), second.item(), third.item()) == (36, 50, 48)


def test_a_write_through_a_view_reaches_the_base_and_older_views():
    x, w = leaf(1, 2, 3), leaf(10)
    y = x * 2
    older = y[1:]
    y[:2].mul_(w)
    assert older.tolist() == [40, 6]
    (older * lg.tensor([1.0, 100.0])).sum().backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([0, 20, 200], [4])


def test_a_write_gives_a_plain_tensor_and_its_views_a_graph():
    w, canvas = leaf(5), lg.zeros(2, 2, dtype=lg.float64)
    column = canvas[:, 1]
    canvas[0] = w
    column.sum().backward()
    assert w.grad.tolist() == [1]


def test_a_changed_saved_tensor_is_refused_under_any_alias():
    for alias in (lambda t: t, lambda t: t[:1], lambda t: t.data, lambda t: t.detach()):
        x = lg.ones(2, dtype=lg.float64)
        y = (leaf(1, 1) * x).sum()
        alias(x).zero_()
        with pytest.raises(AutogradError, match="modified in place"):
            y.backward()


def test_an_entry_saves_only_what_its_gradients_need():
    x, constant = leaf(1, 2), lg.ones(2, dtype=lg.float64)
    assert [actions.describe(y.grad_fn)[3] for y in (x + x, x * constant, x * x.exp())] == [0, 16, 32]


def test_sums_grow_in_place_after_the_second_contribution():
    x = leaf(*range(4))
    total = x
    for _ in range(50):
        total = total + x
    seed = lg.ones_like(x)
    before = allocator.statistics()["allocations"]
    total.backward(seed)
    assert allocator.statistics()["allocations"] - before == 1
    assert x.grad.tolist() == [51] * 4 and seed.tolist() == [1] * 4


def test_a_loop_over_rows_allocates_one_whole_gradient():
    x = lg.ones(200, 500, requires_grad=True)
    total = sum(row.sum() for row in x)
    allocator.empty_cache()
    before = allocator.statistics()["used"]
    total.backward()
    assert allocator.statistics()["peak"] - before < 1.5 * x.nbytes
    assert x.grad.equal(lg.ones(200, 500))


def test_a_pass_inside_a_pass_shares_entries_with_it():
    x = leaf(3.0)
    shared = x * x
    inner = []
    outer = shared * 1
    sibling = shared * 5
    outer.register_hook(lambda g: inner.extend(gradients_of(sibling, x)))
    (outer + shared).backward()
    assert (inner[0].item(), x.grad.item()) == (30, 12)


def test_a_failed_pass_leaves_the_mode_and_the_graph_usable():
    x = leaf(3.0)
    y = x * x
    handle = y.register_hook(lambda g: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (y + x).backward()
    handle.remove()
    assert threads.is_grad_enabled() and x.grad is None
    y.backward()
    assert x.grad.item() == 6


def test_a_signal_interrupts_a_pass():
    class Interrupt(Exception):
        pass

    def interrupt(*_):
        raise Interrupt

    x = lg.ones(100_000, requires_grad=True)
    y = x
    for _ in range(2000):
        y = -y
    previous = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        with pytest.raises(Interrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 1e-6)
            while True:
                x.grad = None
                y.sum().backward(retain_graph=True)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert x.grad is None


def test_actions_can_be_driven_by_hand_through_in_place_writes():
    x = leaf(1, 2, 3)
    with ComputationGraph() as graph:
        y = x * 2
        y.mul_(x)
        y[0] = 0
        total = y.sum()
    grads = Gradients()
    grads.accumulate(total.id, lg.ones_like(total))
    for action in reversed(graph):
        action.backward(grads)
    assert grads[x.id].tolist() == [0, 8, 12]


def test_a_result_that_aliases_an_input_is_separated_from_it():
    class Reverse(Function):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, grad: -grad)

    x = leaf(1, 2)
    y = x * 1
    reversed_y = Reverse.apply(y)
    y.mul_(10)
    reversed_y.sum().backward()
    assert (reversed_y.tolist(), x.grad.tolist()) == ([1, 2], [-1, -1])


def test_a_packer_takes_charge_of_saved_values():
    x = leaf(3.0)
    previous = threads.swap_packer(lambda saved: lambda: saved * 2)
    y = x * x
    threads.swap_packer(previous)
    y.backward()
    assert x.grad.item() == 12


def test_modes_and_observers_belong_to_one_thread():
    results = []
    thread = threading.Thread(target=lambda: results.append((leaf(1) * 2).requires_grad))
    with lg.no_grad(), Log() as seen:
        thread.start()
        thread.join()
    assert results == [True] and seen == []


def test_replacing_data_keeps_the_leaf_and_refuses_a_stale_graph():
    x = leaf(1, 2)
    y = x.sum()
    x.data = lg.zeros(2, dtype=lg.float64)
    y.backward(retain_graph=True)
    x.data = x.data.float()
    assert (x.grad.dtype, x.grad.tolist()) == (lg.float32, [1, 1])
    with pytest.raises(AutogradError, match="another shape, dtype or device"):
        y.backward()


def test_replacing_data_waits_for_kernels_in_other_threads():
    x, done, sums = lg.ones(2_000_000), threading.Event(), set()

    def read():
        while not done.is_set():
            sums.add(x.abs().sum().item())

    readers = [threading.Thread(target=read) for _ in range(3)]
    for reader in readers:
        reader.start()
    for size in [1, 2_000_000] * 30:
        x.data = lg.ones(size)
        allocator.empty_cache()
    done.set()
    for reader in readers:
        reader.join()
    assert sums and sums <= {1, 2_000_000}
